"""Composing a config from overrides and dicts, with none of Hydra's silent traps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from rl_pipeline.cli.changes import Change, changes_in
from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.clashes import refuse_clashes
from rl_pipeline.cli.hydra.compatibility import current_hydra_behavior
from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.cli.hydra.loader import CONFIG_NAME, Loader
from rl_pipeline.cli.hydra.policies import settled_policies
from rl_pipeline.cli.hydra.resolving import register_resolvers, resolved, without_hydra
from rl_pipeline.cli.hydra.sources import checked_config_dir, implied_options, mount
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import EXPERIMENTS_DIR
from rl_pipeline.config.literals import as_lists
from rl_pipeline.config.names import is_switched_on
from rl_pipeline.config.nested import flatten, merge, nest
from rl_pipeline.config.policies import OPTION, POLICY_GROUPS
from rl_pipeline.config.schema import GROUPS

Setting = str | Mapping[str, Any]  # an override as it is typed, or a nested dict

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
BUNDLED_GROUPS = (*GROUPS, "task", "tuned", "experiment")
POLICY_OPTION = re.compile(rf"policies\.[^.]+\.({'|'.join(POLICY_GROUPS)})")


class Composer:
    """The user's settings, ready to be composed into a config.

    Hydra gets `overrides`, which are rewritten so that it reads them as they were meant. A dict's
    values never pass through its grammar: they are laid over what it composes. Later settings win,
    so the values of any overrides that follow a dict are laid over that in their turn.
    """

    def __init__(self, settings: Sequence[Setting], config_dir: Path | None = None) -> None:
        self.code_folders = [] if config_dir is None else [checked_config_dir(config_dir)]
        self.overrides: list[str] = []
        self._changes: list[Change] = []
        self._experiment_files: dict[str, Path] = {}
        for setting in settings:
            if isinstance(setting, Mapping):
                self._add_dict(setting)
            else:
                self._add_override(setting)
        self.overrides += self._implied_groups()

        register_resolvers()
        self.loader = Loader(self._sources())
        self.hydra = Hydra("rl_pipeline", self.loader)

    def compose(
        self,
        overrides: Sequence[str],
        mode: RunMode = RunMode.RUN,
        more_changes: Sequence[Change] = (),
    ) -> DictConfig:
        """With Hydra's own node. Unchecked, and in MULTIRUN mode without the swept values."""
        with plain_errors(), current_hydra_behavior():
            words = list(map(_keeping_settings, overrides))
            composed = self.loader.load_configuration(CONFIG_NAME, words, mode)
            _lay_over(composed, [*self._changes, *more_changes])
            if mode == RunMode.RUN:
                typed = [change.key for change in (*self._changes, *more_changes)]
                self._settle_policies(composed, [*_typed_keys(overrides), *typed])
        return composed

    def compose_job(
        self, overrides: Sequence[str], more_changes: Sequence[Change] = ()
    ) -> DictConfig:
        """One job, unless a file would undo one of the options that were chosen for it."""
        composed = self.compose(overrides, RunMode.RUN, more_changes)
        changed_keys = [change.key for change in (*self._changes, *more_changes)]
        with current_hydra_behavior():
            has_experiment = bool(composed.hydra.runtime.choices.get("experiment"))
            refuse_clashes(self.loader, overrides, changed_keys, has_experiment)
        return composed

    def asks_for_multirun(self) -> bool:
        """Whether `hydra.mode` stands in for the flag -m. Most commands cannot have set it."""
        ways = ("experiment", "hydra=", "hydra/", "hydra.mode", "hydra.searchpath")
        if not (self.code_folders or any(w.lstrip("+").startswith(ways) for w in self.overrides)):
            return False
        return self.compose(self.overrides, RunMode.MULTIRUN).hydra.mode == RunMode.MULTIRUN

    def rewrite(self, word: str) -> str:
        """An override as Hydra must get it, to read it as it was meant."""
        prefix, key, value = grammar.split_word(word)
        typed_key = prefix + key
        if "~" in prefix:
            return word
        if value is None:
            raise UserError(f"Cannot read {word!r}: write KEY=VALUE, with no spaces around the =.")
        if key == "experiment":
            names = map(self._experiment_name, grammar.split_at_commas(value))
            return f"{key}={','.join(names)}"
        if key in FOLDER_KEYS and "${" not in value:
            return f"{key}={grammar.quote(_expand_home(grammar.unquote(value)))}"
        value = grammar.as_meant(key, value)
        if key.startswith("hydra") or "@" in key or "/" in key:
            return f"{typed_key}={value}"
        if key in (*GROUPS, "task") and not value.startswith("{"):
            return f"{key}={value}"
        if POLICY_OPTION.fullmatch(key) and not value.startswith("{"):
            return f"++{key}.{OPTION}={value}"
        if prefix == "+" and self._is_own_group(key):
            return f"{typed_key}={value}"
        # Hydra need not know the key already: the schema judges it, and can suggest a better one.
        return f"++{key}={value}"

    def _settle_policies(self, composed: DictConfig, typed: Sequence[str]) -> None:
        """Fill in the options that they choose, and let the `typed` keys win over a file's."""
        # Not without_hydra, whose copy would take a tenth of the time of composing.
        values: Any = OmegaConf.to_container(composed, resolve=False)
        del values["hydra"]
        if not (isinstance(values.get("policies"), dict) and values["policies"]):
            return
        choices = composed.hydra.runtime.choices
        shared = [f"{group}={choices[group]}" for group in ("env", "task") if choices.get(group)]

        def load_option(group: str, options: Mapping[str, str]) -> Any:
            """As it would be for a whole run with these options, with its tuned settings."""
            named = {each: choices[each] for each in ("algo", "model") if choices.get(each)}
            named |= options
            words = [*shared, *(f"{key}={grammar.spell(each)}" for key, each in named.items())]
            chosen = self.loader.load_configuration(CONFIG_NAME, words, RunMode.RUN)[group]
            return OmegaConf.to_container(chosen, resolve=False)

        composed.policies = settled_policies(values, typed, load_option)

    def _add_override(self, word: str) -> None:
        rewritten = self.rewrite(word)
        override = grammar.parse(rewritten)
        is_dict = isinstance(override.value(), dict)
        is_option = self._is_group(override.get_key_element().lstrip("+~")) and not is_dict
        if self._changes and not (is_option or override.is_sweep_override()):
            prefix = "~" if override.is_delete() else ""
            self._changes.append(grammar.to_change(override.key_or_group, override.value(), prefix))
        else:
            self.overrides.append(rewritten)

    def _add_dict(self, settings: Mapping[str, Any]) -> None:
        if isinstance(settings, DictConfig):
            settings = resolved(settings)
        for change in changes_in(settings):
            if POLICY_OPTION.fullmatch(change.key) and not change.is_removal:
                self._changes.append(replace(change, path=(*change.path, OPTION)))
            elif self._is_group(change.key):
                self._add_override(grammar.choose_option(change))
            elif change.key in FOLDER_KEYS and not change.is_removal:
                self._changes.append(replace(change, value=_expand_home(str(change.value))))
            else:
                self._changes.append(change)

    def _is_group(self, key: str) -> bool:
        is_path_or_package = re.match(r"[^.]*[/@]", key) is not None  # as in hydra/launcher
        return key in BUNDLED_GROUPS or is_path_or_package or self._is_own_group(key)

    def _is_own_group(self, key: str) -> bool:
        return "." not in key and any((folder / key).is_dir() for folder in self.code_folders)

    def _experiment_name(self, value: str) -> str:
        """A file is mounted under a name of its own."""
        text = grammar.unquote(value.strip())
        if not text.lower().endswith((".yaml", ".yml")):
            return grammar.as_meant("experiment", value)
        file = Path(text).expanduser().absolute()
        if not file.is_file():
            raise UserError(f"experiment={text}: there is no file {file}.")
        taken = [EXPERIMENTS_DIR, *(folder / "experiment" for folder in self.code_folders)]
        name = re.sub(r"\W", "_", file.stem)
        while self._experiment_files.get(name, file) != file or any(
            (folder / f"{name}.yaml").exists() for folder in taken
        ):
            name += "_file"
        self._experiment_files[name] = file
        return grammar.quote(name)

    def _implied_groups(self) -> list[str]:
        values: dict[str, Any] = {}
        named = set()
        for override in map(grammar.parse, self.overrides):
            if not override.is_force_add():
                named.add(override.key_or_group)
            elif override.is_sweep_override():
                if not override.key_or_group.endswith("_target_"):
                    values = merge(values, nest(override.key_or_group, None))
            else:
                values = merge(values, nest(override.key_or_group, override.value()))
        for change in self._changes:
            if not change.is_removal:
                values = merge(values, change.nested())
        implied = {} if "experiment" in named else implied_options(values)
        return [f"{group}={option}" for group, option in implied.items() if group not in named]

    def _sources(self) -> list[str]:
        """Where Hydra finds the user's own files."""
        sources = [mount(folder) for folder in self.code_folders]
        for name, file in self._experiment_files.items():
            sources.append(mount(file, f"experiment/{name}.yaml"))
        for change in self._changes:  # once Hydra has composed, this one would come too late
            if change.key == "hydra.searchpath" and isinstance(change.value, list):
                sources += map(str, as_lists(change.value))
        return sources


def _keeping_settings(override: str) -> str:
    """Hydra would put `true` in the place of a section, whereas it merges an empty one in."""
    key, _, value = override.partition("=")
    return f"{key}={{}}" if is_switched_on(key.lstrip("+"), value.lower() == "true") else override


def _typed_keys(overrides: Sequence[str]) -> list[str]:
    """Those that are given a value, and not an option."""
    values = [each for each in map(grammar.parse, overrides) if each.is_force_add()]
    return [
        key
        for each in values
        for key in flatten(grammar.to_change(each.key_or_group, each.value()).nested())
    ]


def _expand_home(folder: str) -> str:
    return folder if "${" in folder else str(Path(folder).expanduser())


def _lay_over(composed: DictConfig, changes: Sequence[Change]) -> None:
    """Nothing is resolved yet, so interpolations can lead both to these values and from them."""
    if not changes:
        return
    values: Any = OmegaConf.to_container(without_hydra(composed), resolve=False)
    with open_dict(composed):
        for key in values:
            del composed[key]
        for change in changes:
            if change.path[0] == "hydra":
                _change_hydras_node(composed, change)
            else:
                change.apply(values)
        composed.update(values)


def _change_hydras_node(composed: DictConfig, change: Change) -> None:
    """In place, where Hydra's own schema checks the key and its type."""
    if change.is_removal:
        change.require_removable(OmegaConf.select(composed, change.key))
        section, _, name = change.key.rpartition(".")
        del OmegaConf.select(composed, section)[name]
    else:
        OmegaConf.update(composed, change.key, as_lists(change.value))
