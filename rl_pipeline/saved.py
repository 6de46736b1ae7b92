"""Using a saved run: its config, its policy, and acting on raw observations."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten, merge
from rl_pipeline.config.schema import BUILT_IN_SETTINGS, Config
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.gym.batch import MASK_KEY, flat_mask
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.experiment import Stream, build_policy, build_views, generator_for
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.checkpoint import find_checkpoint, load_checkpoint

BUILT_IN_TARGETS = {"rl_pipeline.RaceFeatures"}.union(*BUILT_IN_SETTINGS.values())
ONE_AGENT = np.zeros(1, np.int64)


class UntrustedRunError(UserError):
    """Opening the run would import code that its config names."""


@dataclass(frozen=True)
class SavedRun:
    path: Path  # of the checkpoint
    config: Config
    spec: EnvSpec  # the env's own
    policy: Policy


def open_run(
    run: str | os.PathLike[str],
    changes: Mapping[str, Any],
    trust: bool,
    code_folders: Sequence[Path] = (),
    needed: tuple[str, ...] = ("env.", "model."),
) -> SavedRun:
    """The run's policy, with `changes` laid over its config. `needed` are the keys to be built."""
    path = find_checkpoint(Path(run).expanduser())
    checkpoint = load_checkpoint(path)
    # The device that it was trained on may not be here.
    config = validate(merge(checkpoint.config | {"device": "auto"}, changes))
    given = set(map(str, flatten(changes).values()))
    foreign = [
        f"{key}={value}"
        for key, value in _code_named_in(config)
        if key.startswith(needed) and value not in given
    ]
    if foreign and not trust:
        raise UntrustedRunError(
            f"{path} names code that is not part of rl_pipeline: {', '.join(foreign)}."
        )
    make_importable([*code_folders, *(checkpoint.code_folders if trust else ())])

    policy = build_policy(config, checkpoint.spec).eval()
    try:
        policy.load_state_dict(checkpoint.policy)
    except RuntimeError as error:
        raise UserError(f"The saved weights do not fit these settings. {error}") from error
    return SavedRun(path, config, checkpoint.spec, policy)


def _code_named_in(config: Config) -> Iterator[tuple[str, str]]:
    for key, value in flatten(config.to_dict()).items():
        is_own_target = key.endswith("._target_") and value not in BUILT_IN_TARGETS
        if is_own_target or (key == "env.env_id" and ":" in str(value)):
            yield key, str(value)


class LoadedPolicy:
    """A trained policy that plays one agent, in the env's own terms."""

    def __init__(self, saved: SavedRun) -> None:
        self._policy = saved.policy
        self._spaces = Spaces(saved.spec.spaces) if saved.spec.spaces else None
        self._views = build_views(saved.config, saved.spec)
        self._generator = generator_for(saved.config, Stream.ACTIONS)

    def reset(self) -> None:
        """Call at the start of each episode, to forget the last one."""
        for view in self._views:
            view.forget()

    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The action for one raw observation. `mask` is true for the choices that are allowed.

        A Gymnasium policy takes and gives values of the env's spaces. Any other takes a dict of
        named fields and gives (continuous, discrete) arrays.
        """
        if self._spaces:
            parts = self._spaces.encode([observation])
            if (
                mask is None
                and isinstance(observation, Mapping)
                and self._spaces.spec.action.branches
            ):
                mask = observation.get(MASK_KEY)
        else:
            parts = {name: np.asarray(value)[np.newaxis] for name, value in observation.items()}
        for view in self._views:
            parts = view(ONE_AGENT, parts)
        allowed = None if mask is None else flat_mask(mask)[np.newaxis]
        generator = None if deterministic else self._generator
        actions = self._policy.act(parts, allowed, generator).for_env()
        if self._spaces:
            return self._spaces.decode(actions)[0]
        return actions.continuous[0], actions.discrete[0]


def load_policy(run: str | os.PathLike[str], *, trust: bool = False) -> LoadedPolicy:
    """The best policy of a run folder, or the one in a checkpoint file, on the CPU.

    A run that uses your own features or encoder needs `trust=True`, since loading imports them.
    """
    try:
        with torch.random.fork_rng(devices=[]):  # building a network draws random weights
            saved = open_run(run, {"device": "cpu"}, trust, needed=("env.features.", "model."))
    except UntrustedRunError as error:
        raise UserError(f"{error} If you trust the run, pass trust=True.") from None
    return LoadedPolicy(saved)
