"""An ML-Agents trainer config, checked, with the settings of each behaviour to be trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_pipeline.config.env_schema import without_team
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.files import parse_plain_yaml, read_text
from rl_pipeline.config.nested import merge
from rl_pipeline.interop.mlagents.trainer_schema import (
    BEHAVIOR_TYPES,
    Behavior,
    TrainerFile,
    checked,
)

OLD_FORMAT_KEYS = {"trainer", "batch_size", "buffer_size", "hidden_units", "max_steps"}


@dataclass(frozen=True)
class TrainerConfig:
    """What mlagents-learn would be told by its YAML file and its flags."""

    file: TrainerFile
    name: str | None  # of the one behaviour to train; None trains all that the game has
    behavior: Behavior | None  # its settings, or the default ones; None if the file has neither
    listed: dict[str, Behavior] = field(default_factory=dict)  # where all are trained

    @property
    def all_behaviors(self) -> list[Behavior]:
        return [*self.listed.values(), *filter(None, [self.behavior])]


def read_trainer_file(path: Path) -> dict[str, Any]:
    """In ML-Agents' own dialect: the last of two equal keys wins, and ${...} is only text."""
    content = parse_plain_yaml(read_text(path), path)
    if not content:
        raise UserError(f"{path} is empty, so it is not an ML-Agents trainer config.")
    return content


def trainer_config(content: Mapping[str, Any], name: str | None) -> TrainerConfig:
    """`name` chooses one behaviour to train. So does a file that has settings for only one."""
    file = checked_file(content)
    names = list(file.behaviors)
    if name is None and len(names) == 1 and file.default_settings is None:
        name = names[0]
    if not names and file.default_settings is None:
        return TrainerConfig(file, name, behavior=None)
    if name is None:
        default = None if file.default_settings is None else _settings_of(file, None)
        return TrainerConfig(
            file, None, default, {each: _settings_of(file, each) for each in names}
        )
    if file.default_settings is None and not {name, without_team(name)} & set(names):
        raise UserError(f"It has no behaviour {name}. {suggest(name, names)}")
    return TrainerConfig(file, name, _settings_of(file, name))


def _settings_of(file: TrainerFile, name: str | None) -> Behavior:
    own = file.behaviors.get(name or "") or file.behaviors.get(without_team(name or "")) or {}
    if not isinstance(own, Mapping):
        raise UserError(f"behaviors.{name} should be a section of settings.")
    settings = merge(file.default_settings or {}, own)
    if (trainer := str(settings.get("trainer_type") or "ppo")) not in BEHAVIOR_TYPES:
        raise UserError(f"trainer_type: {trainer} is not supported. Only ppo, poca and sac are.")
    return checked(
        BEHAVIOR_TYPES[trainer], settings, f"behaviors.{name}" if name else "default_settings"
    )


def checked_file(content: Mapping[str, Any]) -> TrainerFile:
    sections = [each for key, each in content.items() if key not in TrainerFile.model_fields]
    is_flat = any(isinstance(each, Mapping) and OLD_FORMAT_KEYS & set(each) for each in sections)
    if is_flat and "behaviors" not in content:
        raise UserError(
            "This is the old flat format, from before ML-Agents 1.1 (2020). Convert it first with"
            " `python -m mlagents.trainers.upgrade_config OLD NEW`."
        )
    return checked(TrainerFile, content, "")
