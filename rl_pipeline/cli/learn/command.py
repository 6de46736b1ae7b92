"""What a `learn` command asks for: its YAML file with its flags laid over it, and its overrides."""

import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.composer import FOLDER_KEYS
from rl_pipeline.cli.learn_flags import typed_settings, with_flag
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge, nest_all
from rl_pipeline.config.shell import command_line
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.mlagents.trainer_config import (
    TrainerConfig,
    checked_file,
    read_trainer_file,
    trainer_config,
)
from rl_pipeline.interop.mlagents.trainer_schema import CheckpointSection, TrainerFile
from rl_pipeline.interop.mlagents.trainer_yaml import convert

TRAINING_SECTIONS = ("behaviors", "default_settings", "environment_parameters")
REFUSED_KEYS = dict.fromkeys(FOLDER_KEYS, "Use --run-id and --results-dir.") | {
    "experiment": "The trainer config takes its place."
}
LONGEST_NAME = 255  # bytes, on most file systems
RESUME = "checkpoint_settings.resume"
LOAD = "checkpoint_settings.load_model"
INITIALIZE_FROM = "checkpoint_settings.initialize_from"


@dataclass(frozen=True)
class Command:
    """One `learn` command, read and checked."""

    flags: Namespace
    yaml_path: Path | None
    file: TrainerFile  # with the flags laid over it
    overrides: list[str]  # KEY=VALUE
    behavior: str | None  # the only one to train, if that is known apart from the file

    @classmethod
    def read(cls, flags: Namespace) -> Self:
        yaml_path, overrides = _split_words(flags.overrides)
        content = read_trainer_file(yaml_path) if yaml_path else {}
        typed = typed_settings(flags)
        try:
            file = checked_file(merge(content, nest_all(typed)))
        except UserError as error:
            raise _naming(yaml_path, error) from None
        file.checkpoint_settings = _settle_the_start(file.checkpoint_settings, typed)
        _check_run_id(file.checkpoint_settings.run_id)

        values = typed_values(overrides)
        for key in values.keys() & REFUSED_KEYS.keys():
            raise UserError(f"`learn` does not take {key}. {REFUSED_KEYS[key]}")
        has_build = file.env_settings.env_path or "env.executable" in values
        if file.env_settings.num_envs > 1 and not has_build:
            raise UserError(
                "There is only one Editor, so --num-envs needs a build: add --env PATH."
            )
        behavior = grammar.unquote(values.get("env.behavior", "")) or flags.behavior
        return cls(flags, yaml_path, file, overrides, behavior)

    @property
    def settings(self) -> CheckpointSection:
        return self.file.checkpoint_settings

    @property
    def folder(self) -> Path:
        return self.folder_of(self.settings.run_id)

    def folder_of(self, run_id: str) -> Path:
        return (Path(self.settings.results_dir).expanduser() / run_id).absolute()

    @property
    def content(self) -> dict[str, Any]:
        """What the YAML file and the flags say, as plain values and without the defaults."""
        return self.file.model_dump(mode="json", exclude_unset=True)

    @property
    def typed_max_steps(self) -> int | None:
        """The value of a `max_env_step=`, unless it is swept or is a mistake for the schema."""
        try:
            return max(int(float(typed_values(self.overrides)["max_env_step"])), 1)
        except (KeyError, ValueError, OverflowError):
            return None

    @property
    def shows_translation(self) -> bool:
        return bool(self.flags.debug or self.file.debug)

    def carrying_on(self, behavior: str | None, earlier: Mapping[str, Any]) -> Self:
        """For a run whose trainer config was `earlier`. That stands, unless a file is named."""
        sections = {} if self.yaml_path else earlier
        kept = {key: sections[key] for key in TRAINING_SECTIONS if key in sections}
        file = checked_file(self.content | kept)
        return replace(self, file=file, behavior=self.behavior or behavior)

    def trainer(self) -> TrainerConfig:
        try:
            trainer = trainer_config(self.content, self.behavior)
        except UserError as error:
            raise _naming(self.yaml_path, error) from None
        for behavior in trainer.all_behaviors:  # so that the intervals follow it
            behavior.max_steps = self.typed_max_steps or behavior.max_steps
        return trainer

    def translate(self) -> Conversion:
        """Its settings as ours. What is not the same is printed, or else refused."""
        trainer = self.trainer()
        try:
            result = convert(trainer, self.flags.drop_unsupported)
        except UserError as error:
            raise _naming(self.yaml_path, error) from None
        if self.settings.inference:  # for which no setting of training matters
            return result
        dropped = {key: f"left out ({what})" for key, what in result.unsupported.items()}
        for key, note in (dropped | result.inexact | result.left_out).items():
            warn(f"{key}: {note}.")
        return result

    def repeated(self, flag: str) -> str:
        """The command as it was typed, with one more flag."""
        return command_line(with_flag(self.flags.words, flag))


def warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def typed_values(overrides: list[str]) -> dict[str, str]:
    return {key: value or "" for _, key, value in map(grammar.split_word, overrides)}


def _naming(yaml_path: Path | None, error: UserError) -> UserError:
    return UserError(f"{yaml_path}: {error}") if yaml_path else error


def _split_words(words: list[str]) -> tuple[Path | None, list[str]]:
    files = list(filter(grammar.is_a_path, words))
    if len(files) > 1:
        raise UserError(
            f"`learn` takes one trainer config, but got {' and '.join(files)}. Put quotes round a"
            " path or a name that has spaces."
        )
    overrides = [word for word in words if word not in files]
    return (Path(files[0]).expanduser() if files else None), overrides


def _settle_the_start(settings: CheckpointSection, typed: Mapping[str, Any]) -> CheckpointSection:
    """Between resuming and initialising, a flag beats the file, and otherwise resuming wins."""
    resumes = settings.resume or settings.load_model
    changes: dict[str, Any] = {"resume": resumes, "load_model": False}
    if resumes and settings.initialize_from is not None:
        if INITIALIZE_FROM in typed and not typed.keys() & {RESUME, LOAD}:
            changes["resume"] = False
            warn("--initialize-from is given, so the file's `resume` is ignored.")
        else:
            changes["initialize_from"] = None
            warn(f"The run is resumed, so initialize_from={settings.initialize_from} is ignored.")
    return settings.model_copy(update=changes)


def _check_run_id(run_id: str) -> None:
    if Path(run_id).name in ("", "..") or len(os.fsencode(run_id)) > LONGEST_NAME:
        raise UserError(
            f"--run-id {run_id!r} does not name a folder. Choose a name, such as first."
        )
