"""Composing and checking a config with Hydra, with none of its global state or silent traps."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.clashes import refuse_clashes
from rl_pipeline.cli.hydra.sources import MountedSource, implied_options, mount
from rl_pipeline.config.errors import UserError, missing_extra, suggest
from rl_pipeline.config.files import CONF_DIR, EXPERIMENTS_DIR
from rl_pipeline.config.names import ESCAPED, unescape_keys
from rl_pipeline.config.nested import merge, nest
from rl_pipeline.config.schema import GROUPS, Config, RewardSettings
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.rewards.weighted import check_term_names

CONFIG_NAME = "config"
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")


class _Loader(ConfigLoaderImpl):
    """Hydra's, but the names that overrides had to escape come out as themselves."""

    def load_configuration(self, *arguments: Any, **named: Any) -> DictConfig:
        composed = super().load_configuration(*arguments, **named)
        if any(map(ESCAPED.search, composed.hydra.overrides.task)):
            escaped: Any = OmegaConf.to_container(composed, resolve=False)
            for group in escaped.keys() & set(GROUPS):
                composed[group] = unescape_keys(escaped[group])
        return composed


class Composer:
    """`overrides` are the user's words, rewritten so that Hydra reads them as they were meant."""

    def __init__(self, words: Sequence[str], config_dir: Path | None = None) -> None:
        self.code_folders = [] if config_dir is None else [_checked_config_dir(config_dir)]
        self._experiment_files: dict[str, Path] = {}
        self.overrides = [self.rewrite(word) for word in words]
        self.overrides += self._implied_groups()

        version.setbase("1.3")
        register_resolvers()
        Plugins.instance().register(MountedSource)
        self._loader = _Loader(self._search_path())
        self.hydra = Hydra("rl_pipeline", self._loader)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """With Hydra's own node. Unchecked, and in MULTIRUN mode without the swept values."""
        with plain_errors():
            return self._loader.load_configuration(CONFIG_NAME, list(overrides), mode)

    def check(self, overrides: Sequence[str], composed: DictConfig | None = None) -> DictConfig:
        """Compose one job if need be, and refuse any mistake that shows without building it."""
        if composed is None:
            composed = self.compose(overrides)
        refuse_clashes(self._loader, CONFIG_NAME, overrides)
        to_config(composed, chosen_options(composed.hydra))
        return composed

    def _search_path(self) -> ConfigSearchPathImpl:
        path = create_config_search_path(mount(CONF_DIR))
        assert isinstance(path, ConfigSearchPathImpl)
        mounts = [mount(EXPERIMENTS_DIR, "experiment"), *map(mount, self.code_folders)]
        for name, file in self._experiment_files.items():
            mounts.append(mount(file, f"experiment/{name}.yaml"))
        schema = path.get_path().pop()  # Hydra needs this entry to stay last
        for entry in mounts:
            path.append("rl_pipeline", entry)
        path.get_path().append(schema)
        return path

    def rewrite(self, word: str) -> str:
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
            return f"{key}={grammar.quote(str(Path(_unquoted(value)).expanduser()))}"
        value = grammar.as_meant(key, value)
        if key.startswith("hydra") or "@" in key or "/" in key:
            return f"{typed_key}={value}"
        if key in (*GROUPS, "task") and not value.startswith("{"):
            return f"{key}={value}"
        is_own_group = any((folder / key).is_dir() for folder in self.code_folders)
        if is_own_group and typed_key == f"+{key}":
            return f"{typed_key}={value}"
        # Hydra need not know the key already: the schema judges it, and can suggest a better one.
        return f"++{key}={value}"

    def _experiment_name(self, value: str) -> str:
        """A file is mounted under a name of its own."""
        text = _unquoted(value.strip())
        if not text.lower().endswith((".yaml", ".yml")):
            return grammar.make_readable(value)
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
        implied = {} if "experiment" in named else implied_options(values)
        return [f"{group}={option}" for group, option in implied.items() if group not in named]


def chosen_options(hydra: Any) -> dict[str, str]:
    choices = hydra.runtime.choices
    return {group: choices[group] for group in (*GROUPS, "experiment") if choices.get(group)}


def to_config(composed: DictConfig, options: Mapping[str, str]) -> Config:
    with plain_errors():
        job_keys = [str(key) for key in composed if key != "hydra"]
        resolved = OmegaConf.to_container(OmegaConf.masked_copy(composed, job_keys), resolve=True)
    assert isinstance(resolved, dict)
    values = {str(key): value for key, value in resolved.items()}
    if values.get("exp_name") is None:
        values["exp_name"] = _default_name(options)
    config = validate(values)
    if isinstance(config.reward, RewardSettings):
        check_term_names(config.reward)
    if config.log.tensorboard and find_spec("tensorboard") is None:
        raise missing_extra("log.tensorboard", "tensorboard")
    return config


def register_resolvers() -> None:
    setup_globals()
    OmegaConf.register_new_resolver("rl_pipeline.name", _name_for_folder, replace=True)
    OmegaConf.register_new_resolver(
        "rl_pipeline.token", lambda: secrets.token_hex(3), use_cache=True, replace=True
    )


def _default_name(options: Mapping[str, str]) -> str:
    parts = [options[group] for group in ("env", "algo") if group in options]
    return options.get("experiment") or "_".join(parts) or "run"


def _name_for_folder(*, _root_: DictConfig) -> str:
    name = _root_.get("exp_name") or _default_name(chosen_options(_root_.hydra))
    return re.sub(r"[^\w-]+", "_", str(name))[:40]


def _unquoted(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return str(grammar.parse(f"key={value}").value()) if is_quoted else value


def _checked_config_dir(folder: Path) -> Path:
    folder = folder.expanduser().absolute()
    if not folder.is_dir():
        raise UserError(f"--config-dir: there is no folder {folder}.")
    bundled = {file.relative_to(CONF_DIR): file for file in CONF_DIR.rglob("*.yaml")}
    bundled |= {Path("experiment", file.name): file for file in EXPERIMENTS_DIR.glob("*.yaml")}
    for name, file in bundled.items():
        if (folder / name).is_file() and not (folder / name).samefile(file):
            raise UserError(
                f"{folder / name} is named like the bundled {name.as_posix()}, so it would be"
                " ignored. Rename it; to build on the bundled one, begin it with"
                f" `defaults: [{name.stem}, _self_]`."
            )
    return folder


@contextmanager
def plain_errors() -> Iterator[None]:
    """Hydra's and OmegaConf's complaints about a config are the user's to mend."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if "submitit" in option and find_spec("submitit") is None:
            raise missing_extra("A cluster's launcher", "slurm") from None
        if not option:
            raise UserError(str(error)) from None
        advice = suggest(option, error.options or ())
        raise UserError(f"There is no {group}={option}. {advice}") from None
    except UserError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        causes = (error, error.__cause__)
        lines = [str(cause).split("\n    full_key")[0] for cause in causes if cause and str(cause)]
        raise UserError("\n".join(lines)) from None
