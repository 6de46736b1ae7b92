"""Catching an experiment whose values would undo a group named on the command line.

In Hydra an experiment's values come last. So if one sets `reward.weights.progress`, then a sweep
over `reward=race,race_sparse` would compare dense with dense, and nothing would say so.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from hydra.core.default_element import ResultDefault
from hydra.types import RunMode
from omegaconf import OmegaConf

from rl_pipeline.cli.hydra.loader import CONFIG_NAME, Loader
from rl_pipeline.cli.hydra.overrides import parse
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten, is_under
from rl_pipeline.config.schema import GROUPS

ABSENT = object()


def refuse_clashes(
    loader: Loader, overrides: Sequence[str], changed_keys: Sequence[str], has_experiment: bool
) -> None:
    """A clash is a key that the named option changes, and that the experiment then sets.

    The user settles one by setting that key too: in `overrides`, or as one of `changed_keys`.
    """

    @cache
    def files_chosen_by(*overrides: str) -> list[ResultDefault]:
        return loader.compute_defaults_list(CONFIG_NAME, list(overrides), RunMode.RUN).defaults

    def values(overrides: Sequence[str], folder: str) -> dict[str, Any]:
        """What the files of one group set, by dotted key."""
        found: dict[str, Any] = {}
        for entry in files_chosen_by(*overrides):
            if entry.config_path and entry.config_path.startswith(f"{folder}/"):
                loaded = loader.repository.load_config(entry.config_path)
                assert loaded is not None
                content: Any = OmegaConf.to_container(loaded.config)
                found |= flatten(content, entry.package or "")
        return found

    keys = [parse(override).key_or_group for override in overrides]
    named = {key: word for key, word in zip(keys, overrides, strict=True) if key in GROUPS}
    settled = [key for key in (*keys, *changed_keys) if key not in GROUPS]
    for group, word in named.items():
        # Env files come after the other three groups, so their values can do the same.
        later = ["env"] * (group != "env") + ["experiment"] * has_experiment
        overlaid = {
            key: value
            for folder in later
            for key, value in values(overrides, folder).items()
            if group == "env" or key.startswith(f"{group}.")
        }
        if not overlaid:
            continue
        asked = values(overrides, group)
        otherwise = values([other for other in overrides if other != word], group)
        clashes = [
            key
            for key, value in overlaid.items()
            if _covering(asked, key) != _covering(otherwise, key)
            and asked.get(key, ABSENT) != value
            and not is_under(key, settled)
        ]
        if clashes:
            raise UserError(
                f"{word} would be undone by your {' or '.join(later)} file, which sets:"
                f" {', '.join(clashes)}.\n"
                "Take those keys out of the file, or give them on the command line too."
            )


def _covering(values: dict[str, Any], key: str) -> Any:
    """The value at this key, or at the one above it: a number may be replaced by a schedule."""
    return values.get(key, values.get(key.rpartition(".")[0], ABSENT))
