"""An ML-Agents trainer config, checked, with the behaviour that is to be trained picked out."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_pipeline.config.env_schema import without_team
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.files import parse_plain_yaml, read_text
from rl_pipeline.config.nested import merge
from rl_pipeline.interop.mlagents.trainer_schema import Behavior, TrainerFile, checked

OLD_FORMAT_KEYS = {"trainer", "batch_size", "buffer_size", "hidden_units", "max_steps"}


@dataclass(frozen=True)
class TrainerConfig:
    """What mlagents-learn would be told by its YAML file and its flags."""

    file: TrainerFile
    name: str | None  # of the behaviour; None leaves the choice to the game
    behavior: Behavior | None  # None if the file does not say how to train


def read_trainer_file(path: Path) -> dict[str, Any]:
    """In ML-Agents' own dialect: the last of two equal keys wins, and ${...} is only text."""
    content = parse_plain_yaml(read_text(path), path)
    if not content:
        raise UserError(f"{path} is empty, so it is not an ML-Agents trainer config.")
    return content


def trainer_config(content: Mapping[str, Any], name: str | None) -> TrainerConfig:
    """`name` chooses a behaviour. It is needed only if the file has several."""
    file = checked_file(content)
    name = _choose(file, name)
    if not file.behaviors and file.default_settings is None:
        return TrainerConfig(file, name, behavior=None)

    own = file.behaviors.get(name or "") or file.behaviors.get(without_team(name or "")) or {}
    if not isinstance(own, Mapping):
        raise UserError(f"behaviors.{name} should be a section of settings.")
    settings = merge(file.default_settings or {}, own)
    if (trainer := settings.get("trainer_type") or "ppo") != "ppo":
        raise UserError(f"trainer_type: {trainer} is not supported. Only ppo is.")
    section = f"behaviors.{name}" if name else "default_settings"
    return TrainerConfig(file, name, checked(Behavior, settings, section))


def checked_file(content: Mapping[str, Any]) -> TrainerFile:
    sections = [each for key, each in content.items() if key not in TrainerFile.model_fields]
    is_flat = any(isinstance(each, Mapping) and OLD_FORMAT_KEYS & set(each) for each in sections)
    if is_flat and "behaviors" not in content:
        raise UserError(
            "This is the old flat format, from before ML-Agents 1.1 (2020). Convert it first with"
            " `python -m mlagents.trainers.upgrade_config OLD NEW`."
        )
    return checked(TrainerFile, content, "")


def _choose(file: TrainerFile, name: str | None) -> str | None:
    names = list(file.behaviors)
    if name is None and len(names) > 1:
        raise UserError(
            f"It has several behaviours: {', '.join(names)}. A run trains one: choose it, as in"
            f" --behavior {names[0]}"
        )
    is_unlisted = name and names and not {name, without_team(name)} & set(names)
    if name and is_unlisted and file.default_settings is None:
        raise UserError(f"It has no behaviour {name}. {suggest(name, names)}")
    return name or next(iter(names), None)
