"""Where Hydra finds config files: a folder or a single file, mounted at a place in its tree."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf

from rl_pipeline.config.env_schema import MINIGRID_IDS
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import CONF_DIR, EXPERIMENTS_DIR, parse_yaml, read_text
from rl_pipeline.config.schema import GROUPS, settings_type


def mount(location: Path, at: str = "") -> str:
    """An entry for Hydra's search path."""
    return f"{MountedSource.scheme()}://{at}|{location}"


def checked_config_dir(folder: Path) -> Path:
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


def implied_options(values: Mapping[str, Any]) -> dict[str, str]:
    """The group options that these settings call for, as in {"env": {"env_id": ...}}.

    Without them, a Gymnasium env's keys would be laid over those of the default env, the race.
    """
    options = {}
    for group in GROUPS:
        section = values.get(group)
        if not isinstance(section, Mapping):
            continue
        if "_target_" in section:
            files = settings_type(group, section).default_files
            if files or group == "algo":
                options[group] = files[-1].partition("/")[2] if files else "custom"
        elif group == "env" and "env_id" in section:
            options[group] = _option_for(str(section["env_id"]))
    return options


def _option_for(env_id: str) -> str:
    if re.match(r"ALE/|\w+NoFrameskip-", env_id):
        return "atari"
    return "minigrid" if env_id.startswith(MINIGRID_IDS) else "gym"


class MountedSource(ConfigSource):
    """A source of config files: one folder or file, at a given place in Hydra's tree.

    Unlike Hydra's file source, it reads any encoding, and a BOM cannot hide a header.
    """

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider=provider, path=path)
        self._at, _, location = self.path.partition("|")
        self._location = Path(location)

    @staticmethod
    def scheme() -> str:
        return "mount"

    def available(self) -> bool:
        return self._location.exists()

    def is_group(self, config_path: str) -> bool:
        path = self._find(config_path)
        return path is not None and path.is_dir()

    def is_config(self, config_path: str) -> bool:
        path = self._find(self._normalize_file_name(config_path))
        return path is not None and path.is_file()

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._find(self._normalize_file_name(config_path))
        if path is None or not path.is_file():
            raise ConfigLoadError(f"Config not found: {config_path}")
        text = read_text(path)
        is_experiment = config_path.startswith("experiment/")
        config = deepcopy(_parsed(text, path, is_experiment))  # since Hydra changes it
        try:
            header = self._get_header_dict(text)
        except ValueError as error:
            raise UserError(f"{path}: {error}") from error
        if is_experiment:
            header["package"] = header["package"] or "_global_"
        return ConfigResult(self.provider, str(path), config, header)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: list[str] = []
        folder = self._find(config_path)
        for path in folder.iterdir() if folder is not None else ():
            self._list_add_result(names, f"{config_path}/{path.name}", path.name, results_filter)
        return sorted(set(names))

    def _find(self, config_path: str) -> Path | None:
        inner = Path(config_path.strip("/"))
        if not inner.is_relative_to(self._at):
            return None
        return self._location / inner.relative_to(self._at)


@lru_cache(maxsize=256)  # Hydra loads each file several times for every job
def _parsed(text: str, path: Path, is_experiment: bool) -> DictConfig:
    content = parse_yaml(text, path)
    if is_experiment:
        if not text.strip():  # as a failed save leaves it
            raise UserError(f"{path} is empty. For the defaults, give it a comment.")
        _choose_options(content)
    return OmegaConf.create(content)


def _choose_options(experiment: dict[str, Any]) -> None:
    """Let an experiment say `env: cartpole`, or be a saved config.yaml, with no defaults list."""
    defaults = experiment.get("defaults") or []
    if not isinstance(defaults, list):
        return  # Hydra explains
    inherits = any(isinstance(entry, str) and entry != "_self_" for entry in defaults)
    chosen = {key.split("/")[-1] for entry in defaults if isinstance(entry, dict) for key in entry}
    options = {} if inherits else implied_options(experiment)
    options = {group: option for group, option in options.items() if group not in chosen}
    for group in GROUPS:
        if isinstance(experiment.get(group), str):
            options[group] = experiment.pop(group)
    experiment["defaults"] = defaults + [{f"override /{g}": o} for g, o in options.items()]
