"""What the verbs that take a RUN have in common."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.config.base import IN_WANDB
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.names import is_switched_on, unescape_keys
from rl_pipeline.config.nested import merge, nest
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.config.schema import GROUPS

if TYPE_CHECKING:
    from rl_pipeline.runs.saved import SavedPolicies
    from rl_pipeline.training.trained import SavedRun

TRAINING_ONLY = (
    *("algo", "model", "reward", "experiment"),
    *("max_env_step", "init_from", "self_play", "cloning", "callbacks"),
)


def read_changes(words: Sequence[str], too_late: Sequence[str] = TRAINING_ONLY) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for word in words:
        prefix, key, value = grammar.split_word(word)
        if value is None or "~" in prefix:
            raise UserError(f"Cannot read {word!r}: write KEY=VALUE.")
        if as_run_key(key).partition(".")[0] in too_late:
            raise UserError(f"{key} only matters in training, and the policy is already trained.")
        if as_run_key(key) in GROUPS:
            raise UserError(f"A saved run keeps its {key}. Change its keys, as in {key}.KEY=VALUE.")
        override = f"{key}={grammar.as_meant(key, value)}"
        if grammar.is_sweep(override):
            raise UserError(f"{word} gives several values. For a list, write {key}=[{value}].")
        given = grammar.value_of(override)
        changes = merge(
            changes, unescape_keys(nest(key, {} if is_switched_on(key, given) else given))
        )
    return changes


def code_folders(flags: Namespace) -> list[Path]:
    return [flags.config_dir.expanduser().absolute()] if flags.config_dir else []


def chosen_policies(saved: "SavedPolicies", flags: Namespace) -> list[str]:
    """The one that --policy names, or else all."""
    return [saved.choose(flags.policy)] if flags.policy else list(saved.by_name)


def run_folder(saved: "SavedRun", flags: Namespace) -> Path:
    """Where to write what is made from a checkpoint. An artifact's is hidden in a cache."""
    if flags.run.startswith(IN_WANDB):
        return Path.cwd()
    folder = saved.path.parent
    return folder.parent if folder.name == "checkpoints" else folder


def open_from_flags(flags: Namespace) -> "SavedPolicies":
    changes = read_changes(flags.overrides)

    from rl_pipeline.runs.saved import open_policies
    from rl_pipeline.runs.terminal import notices

    with notices():
        return open_policies(flags.run, changes, flags.trust, code_folders(flags))
