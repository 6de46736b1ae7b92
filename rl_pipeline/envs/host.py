"""What the pipeline lends to an env that runs outside this thread."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rl_pipeline.envs.contract import Actions, Agents, Decisions, EnvSpec


class Driver(Protocol):
    """A saved policy that plays agents which are not being trained."""

    spec: EnvSpec

    def __call__(self, decisions: Decisions) -> Actions: ...

    def forget(self, agents: Agents | None = None) -> None: ...


class EnvStopped(KeyboardInterrupt):
    """The user stopped the game itself, which ends a run just as Ctrl-C does."""


@dataclass(frozen=True)
class Host:
    seed: int = 0  # a game takes its seed once, when it starts
    threads: int = 1  # that it may keep busy
    log_prefix: Path | None = None  # of the players' log files; None: keep none
    wants_to_stop: Callable[[], bool] = lambda: False  # asked during long waits
    is_watched: bool = False  # if so, closing the game's window means stop, not restart
    load_driver: Callable[[str], Driver] | None = None


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # which a cluster's share of a machine shows in
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
