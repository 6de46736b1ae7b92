"""Opening a saved run: its config, and its policies with the saved weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rl_pipeline.config.env_schema import EnvSettings, closest_behavior
from rl_pipeline.config.errors import UnnamedPolicyError, UserError, suggest
from rl_pipeline.config.nested import merge
from rl_pipeline.config.policies import for_every_policy
from rl_pipeline.config.schema import Config, settings_type
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.trust import check_trust
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.checkpoint import Checkpoint, find_policies
from rl_pipeline.runs.inputs import find_inputs, warn_of_changes
from rl_pipeline.runs.locating import RunPath, local_path
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.training.assembly import build_policy
from rl_pipeline.training.trained import SavedRun

POLICY_KEYS = ("env.features.", "model.")


@dataclass(frozen=True)
class SavedPolicies:
    """All of a saved run's policies."""

    config: Config  # the run's own
    by_name: dict[str, SavedRun]

    def choose(self, name: str | None) -> str:
        """The name of the policy that is meant. It may be left out if there is only one."""
        names = list(self.by_name)
        if name is None and len(names) > 1:
            raise UnnamedPolicyError(f"The run has several policies: {', '.join(names)}.", names[0])
        if name is None:
            return names[0]
        known = {str(each.spec.behavior or key): key for key, each in self.by_name.items()}
        known |= {key: key for key in names}
        if name not in known:
            raise UserError(f"The run has no policy {name}. {suggest(name, known)}")
        return known[name]

    def playing(self, behavior: str) -> SavedRun | None:
        """The policy that was trained on this behaviour, on this team if possible."""
        trained = {
            str(each.config.behavior or each.spec.behavior): each for each in self.by_name.values()
        }
        return trained.get(closest_behavior(behavior, trained) or "")


def open_policies(
    run: RunPath,
    changes: Mapping[str, Any],
    trust: bool,
    code_folders: Sequence[Path] = (),
    needed: tuple[str, ...] = ("env.", "model."),
) -> SavedPolicies:
    """With `changes` laid over the run's config. `needed` are the keys that will be built."""
    found = find_policies(local_path(run))
    checkpoint = found.newest
    path = next(iter(found.files.values()))
    plays = "env." in needed
    saved = find_inputs(checkpoint.config, path, checkpoint.inputs) if plays else checkpoint.config
    config = validate(_changed(saved, changes))
    if saved.get("policies") and not config.policies:
        raise UserError("The run has several policies. Choose one with --policy, not env.behavior.")
    saved_folders = checkpoint.code_folders
    make_importable(check_trust(config, changes, path, trust, code_folders, saved_folders, needed))
    if plays:
        warn_of_changes(config, saved, checkpoint.inputs)
    by_name = {
        name: restore(config.of_policy(name), found.only(name), file)
        for name, file in found.files.items()
    }
    return SavedPolicies(config, by_name)


def open_networks(
    run: RunPath,
    trust: bool,
    code_folders: Sequence[Path] = (),
    changes: Mapping[str, Any] | None = None,
) -> SavedPolicies:
    """On the CPU, for when the run's env will not be started."""
    on_the_cpu = {**(changes or {}), "device": "cpu"}
    return open_policies(run, on_the_cpu, trust, code_folders, POLICY_KEYS)


def open_policy(
    run: RunPath, trust: bool, name: str | None = None, behavior: str | None = None
) -> SavedRun:
    """One of `open_networks`. Among several, it is chosen by its name or by its behaviour."""
    saved = open_networks(run, trust)
    if behavior is None or len(saved.by_name) == 1:
        return saved.by_name[saved.choose(name)]
    if chosen := saved.playing(behavior):
        return chosen
    raise UserError(f"{run} has no policy for {behavior}. It has {', '.join(saved.by_name)}.")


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
    return merge(saved | {"env": env, "device": "auto"}, for_every_policy(changes, saved))
