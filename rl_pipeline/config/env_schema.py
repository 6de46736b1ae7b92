"""The type and range of every key under `env`."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from rl_pipeline.config.base import (
    AbsolutePath,
    BuiltIn,
    Count,
    FreeForm,
    Name,
    Names,
    Natural,
    NonNegative,
    Number,
    Positive,
    Settings,
    Target,
    Targets,
    absolute,
)
from rl_pipeline.config.info_keys import INFO, OWN_SCORES
from rl_pipeline.config.limits import LARGEST_INT32, LONGEST_WINDOW, MOST_COPIES, MOST_EPISODES
from rl_pipeline.config.literals import to_python
from rl_pipeline.config.parameters import Parameter

EDITOR = "editor"
EDITOR_PORT = 5004
MINIGRID_IDS = ("MiniGrid-", "BabyAI-")  # how they start
INT32 = Field(le=LARGEST_INT32)


def release_of(package_version: str | None) -> tuple[int, ...]:
    """(3, 0, 0) for "3.0.0-exp.1", and empty where it is not known."""
    numbers = re.match(r"\d+(\.\d+)*", package_version or "")
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def without_team(behavior: str) -> str:
    """Unity names a behaviour Name?team=N."""
    return behavior.partition("?team=")[0]


def closest_behavior(wanted: str, behaviors: Collection[str]) -> str | None:
    """Itself if it is there, or else the first of the same name on any team."""
    alike = [each for each in behaviors if without_team(each) == without_team(wanted)]
    return wanted if wanted in alike else next(iter(alike), None)


def team_of(behavior: str) -> int:
    number = re.search(r"\?team=(-?\d{1,10})$", behavior)
    return int(number[1]) if number else 0


def _starts_with_a_number(version: str) -> str:
    if not release_of(version):
        raise ValueError("should be a version of com.unity.ml-agents, such as 3.0.0")
    return version


PackageVersion = Annotated[str, AfterValidator(_starts_with_a_number)]


class EnvSettings(Target):
    """The keys that every env has."""

    default_files: ClassVar[tuple[str, ...]] = ("env/custom",)
    collector_env_num: Annotated[Count, Field(le=MOST_COPIES)]
    evaluator_env_num: Annotated[Natural, Field(le=MOST_COPIES)]
    n_evaluator_episode: Annotated[Count, Field(le=MOST_EPISODES)]
    stop_value: Number | None
    features: Target | None
    frame_stack: Annotated[Count, Field(le=LONGEST_WINDOW)]
    horizon_steps: Annotated[Count, Field(le=LONGEST_WINDOW)]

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
    def package(self) -> str | None:
        """`env.package_version`, in the envs that have that key."""
        return None

    @property
    def has_one_game_a_copy(self) -> bool:
        """Otherwise, as in a Unity scene with many areas, it is not known who plays whom."""
        return True

    @property
    def level_count(self) -> int:
        """How many tracks or maps an evaluation should cover, where that is known."""
        return 0

    @classmethod
    def still_valid(cls, saved: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """A saved run's keys, less those that go back to their defaults when these are changed."""
        return saved

    def arguments(self) -> dict[str, Any]:
        """The keys above are the pipeline's to act on; the env gets the rest."""
        return to_python(self.model_dump(by_alias=True, exclude=set(EnvSettings.model_fields)))


class GymSettings(EnvSettings, BuiltIn):
    """The keys of `env=gym`."""

    default_files = ("env/custom", "env/gym")
    env_id: Name
    kwargs: FreeForm
    wrappers: Targets
    max_episode_steps: Count | None
    max_entities: Count
    log_info: Names
    score: Name | None
    manager: Literal["base", "subprocess", "vector", "envpool"]
    step_timeout: Positive

    @field_validator("score")
    @classmethod
    def _is_a_score(cls, score: str | None) -> str | None:
        name = (score or "reward").removeprefix("-")
        if name not in OWN_SCORES and not (name.startswith(INFO) and name != INFO):
            raise ValueError(f"should be {', '.join(OWN_SCORES)} or {INFO}KEY")
        return score

    @property
    def score_name(self) -> str:
        return (self.score or "").removeprefix("-")

    @property
    def score_sign(self) -> int:
        return -1 if (self.score or "").startswith("-") else 1


class AtariSettings(EnvSettings, BuiltIn):
    """The keys of `env=atari`."""

    default_files = ("env/custom", "env/atari")
    env_id: Name
    episodic_life: bool
    noop_max: Annotated[Natural, INT32]
    fire_reset: bool


class OfflineSettings(EnvSettings, BuiltIn):
    """The keys of `env=offline`."""

    default_files = ("env/custom", "env/offline")
    package_version: PackageVersion | None

    @property
    def package(self) -> str | None:
        return self.package_version


def _absolute_if_build(executable: str) -> str:
    """Anything else is `editor`, or a command such as rl-race-player."""
    if executable.lower() == EDITOR:
        return EDITOR
    is_path = build_exists(executable) or re.search(r"[/\\]", executable)
    return absolute(executable) if is_path else executable


def build_exists(executable: str) -> bool:
    endings = ("", ".x86_64", ".x86", ".exe", ".app")
    return any(os.path.exists(executable + ending) for ending in endings)  # noqa: PTH110


def _ascii_only(name: str) -> str:
    if not name.isascii():
        raise ValueError("should be ASCII, which is all that Unity's side channels carry")
    return name


Executable = Annotated[Name, AfterValidator(_absolute_if_build)]


class EngineSettings(Settings):
    """How Unity's engine runs: its speed, window and quality."""

    time_scale: Positive
    width: Annotated[Count, INT32]
    height: Annotated[Count, INT32]
    quality_level: Annotated[Natural, INT32]
    target_frame_rate: Annotated[int, Field(ge=-1), INT32]
    capture_frame_rate: Annotated[Natural, INT32]


class PlayerSettings(EnvSettings, BuiltIn):
    """The keys of any env that can run in a Unity build or the Editor."""

    executable: Executable | None
    args: Names
    no_graphics: bool
    no_graphics_monitor: bool
    port: Annotated[Count, Field(le=65_000)] | None
    base_port: Annotated[Count, Field(le=65_000)] | None
    reconnect_timeout: NonNegative | None
    start_timeout: Positive
    step_timeout: Positive
    max_restarts: Natural
    restart_window: Positive
    max_lifetime_restarts: Natural | None
    num_areas: Annotated[Count, Field(le=MOST_COPIES)]
    parameters: dict[Annotated[Name, AfterValidator(_ascii_only)], Parameter]
    engine: EngineSettings

    @classmethod
    def complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        """There is one Editor, and evaluating in it would reset the scene under its user."""
        if str(values.get("executable")).lower() == EDITOR:
            return values | {"collector_env_num": 1, "evaluator_env_num": 0}
        return values

    @field_validator("parameters", mode="before")
    @classmethod
    def _null_means_unset(cls, given: Any) -> Any:
        is_section = isinstance(given, Mapping)
        return {k: v for k, v in given.items() if v is not None} if is_section else given

    @model_validator(mode="after")
    def _port_is_for_the_editor(self) -> Self:
        if self.port is not None and not self.in_editor:
            raise ValueError("env.port is for the Editor only; for builds there is env.base_port")
        return self

    @property
    def in_unity(self) -> bool:
        return self.executable is not None

    @property
    def in_editor(self) -> bool:
        return self.executable == EDITOR

    @property
    def editor_port(self) -> int:
        return self.port or EDITOR_PORT

    @classmethod
    def still_valid(cls, saved: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        leaves_editor = saved["executable"] == EDITOR != changes.get("executable", EDITOR)
        outdated = ("port", "evaluator_env_num") if leaves_editor else ()
        return {key: saved[key] for key in saved if key not in outdated}


class RoleSettings(EnvSettings, BuiltIn):
    """The keys of any env whose agents have behaviours, which different policies can play."""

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


class UnitySettings(PlayerSettings, RoleSettings):
    """The keys of `env=unity`."""

    default_files = ("env/custom", "env/common/player", "env/unity")
    executable: Executable
    package_version: PackageVersion | None

    @property
    def package(self) -> str | None:
        return self.package_version

    @property
    def has_one_game_a_copy(self) -> bool:
        return False


class PettingZooSettings(RoleSettings):
    """The keys of `env=pettingzoo`."""

    default_files = ("env/custom", "env/pettingzoo")
    env_id: Name
    kwargs: FreeForm
    max_entities: Count
    teams: list[Annotated[Names, Field(min_length=1)]] | None
