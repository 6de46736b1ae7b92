"""The type and range of every key under `env`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rl_pipeline.config.base import (
    AbsolutePath,
    BuiltIn,
    Count,
    Name,
    Names,
    Natural,
    NonNegative,
    Number,
    Positive,
    Settings,
    Target,
    absolute,
)
from rl_pipeline.config.nested import flatten

EDITOR = "editor"


class EnvSettings(Target):
    default_files: ClassVar[tuple[str, ...]] = ("env/custom",)
    collector_env_num: Count
    evaluator_env_num: Natural
    n_evaluator_episode: Count
    stop_value: Number | None
    features: Target | None
    frame_stack: Count
    horizon_steps: Count

    @property
    def in_unity(self) -> bool:
        return False

    @property
    def in_editor(self) -> bool:
        return False

    @property
    def is_offline(self) -> bool:
        return isinstance(self, OfflineSettings)

    @property
    def level_count(self) -> int:
        """How many tracks or maps an evaluation should cover, where that is known."""
        return 0

    @classmethod
    def outdated_by(cls, saved: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
        """The keys of a saved run that go back to their defaults when these are changed."""
        return set()

    def arguments(self) -> dict[str, Any]:
        """The keys above are the pipeline's to act on; the env gets the rest."""
        return self.model_dump(by_alias=True, exclude=set(EnvSettings.model_fields))


class GymSettings(EnvSettings, BuiltIn):
    default_files = ("env/custom", "env/gym")
    env_id: Name
    kwargs: dict[str, Any]
    max_episode_steps: Count | None
    manager: Literal["base", "subprocess"]


class AtariSettings(EnvSettings, BuiltIn):
    default_files = ("env/custom", "env/atari")
    env_id: Name
    episodic_life: bool
    noop_max: Natural
    fire_reset: bool


class OfflineSettings(EnvSettings, BuiltIn):
    default_files = ("env/custom", "env/offline")


def _absolute_if_build(executable: str) -> str:
    """Anything else is `editor`, or a command such as rl-race-player."""
    if executable.lower() == EDITOR:
        return EDITOR
    is_here = Path(executable).exists() or any(
        Path(executable + ending).exists() for ending in (".x86_64", ".x86", ".exe", ".app")
    )
    return absolute(executable) if is_here or re.search(r"[/\\]", executable) else executable


def _ascii_only(name: str) -> str:
    if not name.isascii():
        raise ValueError("should be ASCII, which is all that Unity's side channels carry")
    return name


Executable = Annotated[Name, AfterValidator(_absolute_if_build)]


class EngineSettings(Settings):
    time_scale: Positive
    width: Count
    height: Count
    quality_level: Natural
    target_frame_rate: Annotated[int, Field(ge=-1)]
    capture_frame_rate: Natural


class PlayerSettings(EnvSettings, BuiltIn):
    executable: Executable | None
    args: Names
    no_graphics: bool
    port: Annotated[Count, Field(le=65_000)] | None
    start_timeout: Positive
    step_timeout: Positive
    max_restarts: Natural
    num_areas: Count
    parameters: dict[Annotated[Name, AfterValidator(_ascii_only)], Number]
    engine: EngineSettings

    @classmethod
    def complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        """There is one Editor, and evaluating in it would reset the scene under its user."""
        if str(values.get("executable")).lower() == EDITOR:
            return values | {"collector_env_num": 1, "evaluator_env_num": 0}
        return values

    @model_validator(mode="after")
    def _port_is_for_the_editor(self) -> Self:
        if self.port is not None and not self.in_editor:
            raise ValueError(
                "env.port is for the Editor only; each build finds a free one by itself"
            )
        return self

    @property
    def in_unity(self) -> bool:
        return self.executable is not None

    @property
    def in_editor(self) -> bool:
        return self.executable == EDITOR

    @classmethod
    def outdated_by(cls, saved: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
        leaves_editor = saved["executable"] == EDITOR != changes.get("executable", EDITOR)
        return {"port", "evaluator_env_num"} if leaves_editor else set()


class UnitySettings(PlayerSettings):
    default_files = ("env/custom", "env/common/player", "env/unity")
    executable: Executable
    behavior: Name | None
    others: dict[Name, AbsolutePath]

    @model_validator(mode="after")
    def _someone_is_left_to_train(self) -> Self:
        if self.behavior in self.others:
            raise ValueError(
                f"env.others.{self.behavior} would drive the behaviour that is to be trained. To"
                f" train one team against it, write env.behavior={self.behavior}?team=0"
            )
        return self


class PhysicsSettings(Settings):
    tick: Annotated[Positive, Field(le=0.1)]
    ticks_per_decision: Count
    acceleration: Positive
    drag: NonNegative
    mud_acceleration: Positive
    mud_drag: NonNegative
    racer_radius: Annotated[NonNegative, Field(lt=0.5)]  # must fit a one-cell corridor
    checkpoint_radius: Positive
    start_jitter: Annotated[NonNegative, Field(lt=0.5)]  # must stay within the start cell
    respawn_seconds: Positive
    time_limit: Positive
    finish_grace: NonNegative

    @model_validator(mode="after")
    def _ticks_are_short_enough(self) -> Self:
        if max(self.drag, self.mud_drag) * self.tick > 1:
            raise ValueError("drag x tick is above 1, which would reverse a racer: shorten tick")
        if self.respawn_seconds < self.tick * self.ticks_per_decision:
            raise ValueError("respawn_seconds is shorter than a decision, so falls would go unseen")
        return self


def _absolute_if_file(track: str) -> str:
    return absolute(track) if re.search(r"[./\\]", track) else track


# What the race's nulls stand for: (in the simulator, in builds).
RACE_COUNTS = {
    "collector_env_num": (64, 2),
    "evaluator_env_num": (125, 1),
    "n_evaluator_episode": (500, 20),
}
SIMULATOR_KEYS = ("tracks", "generated_tracks", "physics")


class RaceSettings(PlayerSettings):
    default_files = ("env/custom", "env/common/player", "env/unity_race")
    game_parameters: dict[str, Any]
    tracks: Annotated[
        Names,
        Field(min_length=1),
        AfterValidator(lambda tracks: [_absolute_if_file(track) for track in tracks]),
    ]
    generated_tracks: Count
    players: Annotated[Count, Field(le=4)]
    physics: PhysicsSettings

    @classmethod
    def complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        in_unity = values["executable"] is not None
        counts = {key: pair[in_unity] for key, pair in RACE_COUNTS.items() if values[key] is None}
        return super().complete(values | counts)

    @property
    def level_count(self) -> int:
        return 0 if self.in_unity else len({Path(track).name for track in self.tracks})

    @model_validator(mode="after")
    def _every_change_has_an_effect(self) -> Self:
        defaults, values = flatten(self.defaults()), flatten(self.model_dump())
        changed = [key for key in values if values[key] != defaults.get(key)]
        if self.in_unity:
            idle = [key for key in changed if key.startswith(SIMULATOR_KEYS)]
            idle = [key for key in idle if key != "physics.ticks_per_decision"]
            reason = "is for the simulator. A game takes env.game_parameters, such as map"
        else:
            player_keys = PlayerSettings.model_fields.keys() - EnvSettings.model_fields.keys()
            idle = [key for key in changed if key.startswith((*player_keys, "game_parameters"))]
            reason = "is for a real game, and needs env.executable"
        if idle:
            raise ValueError(f"env.{idle[0]} {reason}")
        return self

    @classmethod
    def outdated_by(cls, saved: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
        """Moving between the simulator and a game keeps only what the two have in common."""
        if (saved["executable"] is None) == (
            changes.get("executable", saved["executable"]) is None
        ):
            return super().outdated_by(saved, changes)
        shared = {"_target_", "features", "frame_stack", "horizon_steps", "players", "stop_value"}
        return saved.keys() - shared
