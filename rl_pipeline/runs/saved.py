"""Opening a saved run: its config, and its policy with the saved weights."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from rl_pipeline.config.env_schema import EnvSettings
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config, settings_type
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.trust import check_trust
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from rl_pipeline.runs.inputs import find_inputs, warn_of_changes
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.training.assembly import build_policy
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
    plays = "env." in needed
    saved = find_inputs(checkpoint.config, path, checkpoint.inputs) if plays else checkpoint.config
    config = validate(_changed(saved, changes))
    saved_folders = checkpoint.code_folders
    make_importable(check_trust(config, changes, path, trust, code_folders, saved_folders, needed))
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
    """A checkpoint's weights, in the policy of a config that has passed `check_trust`."""
    with torch.random.fork_rng(devices=[]):  # building a network draws random weights
        policy = build_policy(config, checkpoint.policy.spec).eval()
    load_weights(policy, checkpoint.policy.weights, str(path))
    return SavedRun(path, config, checkpoint.policy.spec, policy, checkpoint.env_steps)


def _changed(saved: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    schema = settings_type("env", saved["env"])
    env_changes = changes.get("env", {})
    assert issubclass(schema, EnvSettings)
    env = schema.still_valid(schema.defaults() | saved["env"], env_changes)
    # The device that it was trained on may not be here.
    return merge(saved | {"env": env, "device": "auto"}, changes)
