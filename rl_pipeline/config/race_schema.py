"""The type and range of the race's keys under `env`."""

import math
import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rl_pipeline.config.base import (
    Count,
    FreeForm,
    Names,
    NonNegative,
    Positive,
    Settings,
    absolute,
)
from rl_pipeline.config.env_schema import EnvSettings, PlayerSettings
from rl_pipeline.config.errors import suggest
from rl_pipeline.config.limits import LONGEST_WINDOW
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.parameters import Sampler, lessons_of


class PhysicsSettings(Settings):
    """The keys of `env.physics`."""

    tick: Annotated[Positive, Field(le=0.1)]
    ticks_per_decision: Annotated[Count, Field(le=LONGEST_WINDOW)]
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


class ItemSettings(Settings):
    """The keys of `env.item_rules`."""

    odds: dict[Literal["heal", "speed", "bomb", "shuriken", "shield"], NonNegative]
    box_seconds: NonNegative
    heal: NonNegative
    speed_factor: Positive
    speed_seconds: NonNegative
    shield_seconds: NonNegative
    bomb_damage: NonNegative
    shuriken_damage: NonNegative
    mud_damage: NonNegative
    weakest: Annotated[Positive, Field(le=1)]

    @model_validator(mode="after")
    def _boxes_hold_something(self) -> Self:
        if not any(self.odds.values()):
            raise ValueError("at least one item needs odds above 0")
        return self


def _absolute_if_file(track: str) -> str:
    return absolute(track) if re.search(r"[./\\]", track) else track


# What the race's nulls stand for: (in the simulator, in builds).
RACE_COUNTS = {
    "collector_env_num": (64, 2),
    "evaluator_env_num": (125, 1),
    "n_evaluator_episode": (500, 20),
}
SIMULATOR_KEYS = ("tracks", "generated_tracks", "measure_route", "physics", "item_rules")
# What `env.parameters` can set in the simulator, for each race anew.
VARIED_PHYSICS = ("acceleration", "drag", "mud_acceleration", "mud_drag", "time_limit")
DIFFICULTY = "difficulty"
GENERATED = "generated"
SHARED_KEYS = (
    "_target_",
    "features",
    "frame_stack",
    "horizon_steps",
    "players",
    "items",
    "measure_place",
    "stop_value",
)


def _landmarks(value: float | Sampler) -> list[float]:
    if not isinstance(value, Sampler):
        return [value]
    return [value.gaussian[0]] if value.gaussian else [*chain(*value.intervals)]


class RaceSettings(PlayerSettings):
    """The keys of `env=unity_race`."""

    default_files = ("env/custom", "env/common/player", "env/unity_race")
    game_parameters: FreeForm
    tracks: Annotated[
        Names,
        Field(min_length=1),
        AfterValidator(lambda tracks: [_absolute_if_file(track) for track in tracks]),
    ]
    generated_tracks: Annotated[Count, Field(le=100_000)]
    measure_route: bool
    measure_place: bool
    items: bool
    item_rules: ItemSettings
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
        defaults = flatten(self.defaults())
        values = flatten(self.model_dump())
        changed = [key for key in values if values[key] != defaults.get(key)]
        if self.in_unity:
            idle = [key for key in changed if key.startswith(SIMULATOR_KEYS)]
            idle = [key for key in idle if key != "physics.ticks_per_decision"]
            reason = "is for the simulator. A game takes env.game_parameters, such as map"
        else:
            player_keys = PlayerSettings.model_fields.keys() - EnvSettings.model_fields.keys()
            for_games = (*player_keys - {"parameters"}, "game_parameters")
            idle = [key for key in changed if key.startswith(for_games)]
            reason = "is for a real game, and needs env.executable"
        if idle:
            raise ValueError(f"env.{idle[0]} {reason}")
        if not self.items and (idle := [key for key in changed if key.startswith("item_rules")]):
            raise ValueError(f"env.{idle[0]} needs env.items=true")
        return self

    @model_validator(mode="after")
    def _simulator_knows_the_parameters(self) -> Self:
        for name, parameter in ({} if self.in_unity else self.parameters).items():
            key = f"env.parameters.{name}"
            known = (*VARIED_PHYSICS, DIFFICULTY)
            if name not in known:
                raise ValueError(f"{key} is not the simulator's. {suggest(name, known)[:-1]}")
            if name == DIFFICULTY and GENERATED not in self.tracks:
                raise ValueError(f"{key} is for generated tracks: add some, or set it to null")
            usual = self.defaults()["physics"].get(name)
            if usual is not None and getattr(self.physics, name) != usual:
                raise ValueError(f"env.physics.{name} would be undone by {key}: set that instead")
            low, high = self.range_of(name)
            for lesson in lessons_of(parameter):
                if not all(low <= number <= high for number in _landmarks(lesson.value)):
                    raise ValueError(f"{key} should stay between {low:g} and {high:g}")
        return self

    def range_of(self, parameter: str) -> tuple[float, float]:
        if parameter.endswith("drag"):
            return 0, 1 / self.physics.tick
        return (0, 1) if parameter == DIFFICULTY else (self.physics.tick, math.inf)

    @classmethod
    def still_valid(cls, saved: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """Moving between the simulator and a game keeps only what the two have in common."""
        was_simulated = saved["executable"] is None
        if was_simulated != (changes.get("executable", saved["executable"]) is None):
            return {key: saved[key] for key in saved if key in SHARED_KEYS}
        # A saved sampler or curriculum gives way to the physics or the tracks that are asked for.
        replaced = set(flatten(changes))
        tracks = changes.get("tracks", GENERATED)
        if GENERATED not in (tracks if isinstance(tracks, list) else [tracks]):
            replaced.add(DIFFICULTY)
        kept = {
            name: value
            for name, value in saved["parameters"].items()
            if not (was_simulated and {name, f"physics.{name}"} & replaced)
        }
        return super().still_valid(saved | {"parameters": kept}, changes)
