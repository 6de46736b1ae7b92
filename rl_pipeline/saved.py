"""Using a saved run: its config, its policy, and acting on raw observations."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rl_pipeline.assembly import Stream, build_policy, build_views, generator_for, load_weights
from rl_pipeline.config.env_schema import EnvSettings
from rl_pipeline.config.errors import UntrustedRunError, UserError
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config, settings_type
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.trust import importable_folders, require_no_foreign_code
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.contract import Actions, Agents, Decisions, EnvSpec, Observations
from rl_pipeline.envs.gym.batch import MASK_KEY, flat_mask
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.checkpoint import find_checkpoint, load_checkpoint
from rl_pipeline.training.driver import Driver

POLICY_KEYS = ("env.features.", "model.")
ONE_AGENT = np.zeros(1, np.int64)

RunPath = str | os.PathLike[str]


@dataclass(frozen=True)
class SavedRun:
    path: Path  # of the checkpoint
    config: Config
    spec: EnvSpec  # the env's own
    policy: Policy
    env_steps: int


def open_run(
    run: RunPath,
    changes: Mapping[str, Any],
    trust: bool,
    code_folders: Sequence[Path] = (),
    needed: tuple[str, ...] = ("env.", "model."),
) -> SavedRun:
    """The run's policy, with `changes` laid over its config. `needed` are the keys to be built."""
    path = find_checkpoint(Path(run).expanduser())
    checkpoint = load_checkpoint(path)
    config = validate(_changed(checkpoint.config, changes))
    if not trust:
        require_no_foreign_code(config, changes, path, needed)
    make_importable(importable_folders(code_folders, checkpoint.code_folders, changes, trust))

    with torch.random.fork_rng(devices=[]):  # building a network draws random weights
        policy = build_policy(config, checkpoint.spec).eval()
    load_weights(policy, checkpoint.policy, str(path))
    return SavedRun(path, config, checkpoint.spec, policy, checkpoint.env_steps)


def open_policy(run: RunPath, trust: bool, code_folders: Sequence[Path] = ()) -> SavedRun:
    """On the CPU, for when the run's env will not be started."""
    return open_run(run, {"device": "cpu"}, trust, code_folders, POLICY_KEYS)


def _changed(saved: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    schema, env_changes = settings_type("env", saved["env"]), changes.get("env", {})
    assert issubclass(schema, EnvSettings)
    env = schema.still_valid(schema.defaults() | saved["env"], env_changes)
    # The device that it was trained on may not be here.
    return merge(saved | {"env": env, "device": "auto"}, changes)


class SavedDriver:
    """A saved policy with its features and frame stack, acting for any number of agents."""

    def __init__(self, saved: SavedRun) -> None:
        self.spec = saved.spec
        self._saved = saved
        views = build_views(saved.config, saved.spec)
        self._driver = Driver(saved.policy, saved.config.env.horizon_steps, views)
        self._generator = generator_for(saved.config, Stream.ACTIONS)

    def __call__(self, decisions: Decisions, deterministic: bool | None = None) -> Actions:
        if deterministic is None:
            deterministic = self._saved.config.eval.deterministic
        return self._driver.act(decisions, None if deterministic else self._generator)

    def forget(self, agents: Agents | None = None) -> None:
        self._driver.forget(agents)


class LoadedPolicy:
    """A trained policy that plays one agent, in the env's own terms."""

    def __init__(self, saved: SavedRun) -> None:
        self._driver = SavedDriver(saved)
        self._spec = saved.spec
        self._spaces = Spaces(saved.spec.spaces) if saved.spec.spaces else None

    def reset(self) -> None:
        """Call at the start of each episode, to forget the last one."""
        self._driver.forget()

    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The action for one raw observation. `mask` is true for the choices that are allowed.

        A Gymnasium policy takes and gives values of the env's spaces. Any other takes a dict of
        named fields and gives (continuous, discrete) arrays.
        """
        if mask is None and isinstance(observation, Mapping) and self._spec.action.branches:
            mask = observation.get(MASK_KEY)
        parts = self._spaces.encode([observation]) if self._spaces else self._batch(observation)
        allowed = None if mask is None else flat_mask(mask)[np.newaxis]
        decisions = Decisions(ONE_AGENT, parts, np.zeros(1, np.float32), allowed)
        actions = self._driver(decisions, deterministic)
        if self._spaces:
            return self._spaces.decode(actions)[0]
        return actions.continuous[0], actions.discrete[0]

    def _batch(self, fields: Mapping[str, Any]) -> Observations:
        parts = {name: np.asarray(value)[np.newaxis] for name, value in fields.items()}
        for name, part in self._spec.observations.items():
            if part.dtype == "uint8" and parts[name].dtype.kind == "f":  # in [0, 1], as Unity's are
                parts[name] = (255 * parts[name]).round()
        return parts


def load_policy(run: RunPath, *, trust: bool = False) -> LoadedPolicy:
    """The best policy of a run folder, or the one in a checkpoint file, on the CPU.

    A run that uses your own features or encoder needs `trust=True`, since loading imports them.
    """
    try:
        return LoadedPolicy(open_policy(run, trust))
    except UntrustedRunError as error:
        raise UserError(f"{error} If you trust the run, pass trust=True.") from None
