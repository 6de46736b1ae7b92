"""What the pipeline lends to an env that runs outside this thread."""

import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rl_pipeline.config.parameters import Value
from rl_pipeline.envs.contract import EnvSpec

# SIGUSR2 is Slurm's warning, SIGHUP a closed terminal and SIGBREAK Windows' Ctrl-Break.
_NAMES = ("SIGINT", "SIGTERM", "SIGUSR2", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]

# The name of a statistic: time within a step that was spent waiting for the Editor to come back.
PAUSED_SECONDS = "env/paused_seconds"
RESTARTS = "env/restarts"  # that of another: how many games have had to be started again


class EnvStopped(KeyboardInterrupt):
    """The user stopped the game itself, which ends a run just as Ctrl-C does."""


@dataclass(frozen=True)
class Host:
    """What an env may need to know of the run that opens it."""

    seed: int = 0  # a game takes its seed once, when it starts
    threads: int = 1  # that it may keep busy
    parameters: Mapping[str, Value] | None = None  # the present lessons'; None: the last ones'
    log_prefix: Path | None = None  # of the players' log files; None: keep none
    wants_to_stop: Callable[[], bool] = lambda: False  # asked during long waits
    on_pause: Callable[[], None] = lambda: None  # before a wait for the Editor to come back
    is_watched: bool = False  # if so, closing the game's window means stop, not restart
    trained: EnvSpec | None = None  # what the policy was trained on, unless it is new
    behaviors: Sequence[str] = ()  # of the run's `policies`
    trust: bool = False  # whether the runs in env.others may load their own code
    has_run_before: bool = False  # if so, a build that does not start is unlucky, not set up wrong
    info_keys: Sequence[str] = ()  # that the reward reads, and so `info` should have in each step
