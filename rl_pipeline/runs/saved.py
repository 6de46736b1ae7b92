"""Using a saved run: its config, its policy, and acting on raw observations."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from rl_pipeline.config.env_schema import EnvSettings
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config, settings_type
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.trust import admit
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.contract import Actions, Agents, Decisions
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from rl_pipeline.runs.inputs import find_inputs, warn_of_changes
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.training.assembly import Stream, build_policy, build_views, generator_for
from rl_pipeline.training.driver import Driver
from rl_pipeline.training.trained import SavedRun

POLICY_KEYS = ("env.features.", "model.")

RunPath = str | os.PathLike[str]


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
    saved, plays = checkpoint.config, "env." in needed
    saved = find_inputs(saved, path, checkpoint.inputs) if plays else saved
    config = validate(_changed(saved, changes))
    saved_folders = checkpoint.code_folders
    make_importable(admit(config, changes, path, trust, code_folders, saved_folders, needed))
    if plays:
        warn_of_changes(config, saved, checkpoint.inputs)
    return restore(config, checkpoint, path)


def open_policy(
    run: RunPath,
    trust: bool,
    code_folders: Sequence[Path] = (),
    changes: Mapping[str, Any] | None = None,
) -> SavedRun:
    """On the CPU, for when the run's env will not be started."""
    return open_run(run, {**(changes or {}), "device": "cpu"}, trust, code_folders, POLICY_KEYS)


def restore(config: Config, checkpoint: Checkpoint, path: Path) -> SavedRun:
    """A checkpoint's weights, in the policy of a config that has been admitted."""
    with torch.random.fork_rng(devices=[]):  # building a network draws random weights
        policy = build_policy(config, checkpoint.spec).eval()
    load_weights(policy, checkpoint.policy, str(path))
    return SavedRun(path, config, checkpoint.spec, policy, checkpoint.env_steps)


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
