"""Our own race game. It shares Proly's observation and action interface, and nothing else."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_pipeline.config.env_schema import RaceSettings
from rl_pipeline.envs.contract import Actions, Agents
from rl_pipeline.envs.race.fields import FIELDS, Frame
from rl_pipeline.envs.race.generator import generate_track
from rl_pipeline.envs.race.physics import advance
from rl_pipeline.envs.race.sensors import observe
from rl_pipeline.envs.race.track import GENERATED, Track, load_track
from rl_pipeline.envs.race.world import RACE, RACER, Physics, make_atlas
from rl_pipeline.state import Stateful


class Simulator(Stateful):
    """`copies` races side by side. The entries of `env.tracks` take equal turns among them."""

    fields = FIELDS
    saved = ("races", "racers", "_seed")

    def __init__(self, copies: int, settings: RaceSettings) -> None:
        self.copies = copies
        self.physics = Physics(**settings.physics.model_dump())
        self.races = np.zeros(copies, RACE)
        self.racers = np.zeros((settings.players, copies), RACER)  # flat index = agent
        self._all_racers = np.arange(self.racers.size)

        names = list(dict.fromkeys(name for name in settings.tracks if name != GENERATED))
        self._drawn_tracks = [load_track(name) for name in names]
        self._generated_count = settings.generated_tracks if GENERATED in settings.tracks else 0
        ranges = {name: (index, index + 1) for index, name in enumerate(names)}
        ranges[GENERATED] = (len(names), len(names) + self._generated_count)
        self._rota = np.array([ranges[name] for name in settings.tracks], np.int64)
        self.tracks: list[Track] = []

    def reset(self, seed: int) -> Frame:
        """The seed also picks the generated tracks, so evaluation meets ones never trained on."""
        rng = self._lay_tracks(seed)
        self.races["random_state"] = rng.integers(2**64, size=self.copies, dtype=np.uint64)
        self.races["turn"] = np.arange(self.copies) - self.copies  # starting adds `copies`
        return self.next_races()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._lay_tracks(self._seed)

    def _lay_tracks(self, seed: int) -> np.random.Generator:
        self._seed, rng = seed, np.random.default_rng(seed)
        generated = [generate_track(rng) for _ in range(self._generated_count)]
        self.tracks = self._drawn_tracks + generated
        self._atlas = make_atlas(self.tracks)
        return rng

    def next_races(self) -> Frame:
        """Abandon the races under way."""
        self.races["over"] = True
        return self._advance(np.zeros((self.racers.size, 2), np.float32))

    def step(self, racers: Agents, actions: Actions) -> Frame:
        throttle = np.zeros((self.racers.size, 2), np.float32)
        throttle[racers] = actions.continuous
        return self._advance(throttle)

    def track_name(self, racer: int) -> str:
        return self.tracks[self.races["track"][racer % self.copies]].name

    def close(self) -> None:
        """There is nothing to release."""

    def _advance(self, throttle: np.typing.NDArray[np.float32]) -> Frame:
        by_race = throttle.reshape(*self.racers.shape, 2)
        advance(self.races, self.racers, by_race, self._atlas, self._rota, self.physics)
        fields = np.zeros(self.racers.shape, FIELDS)
        observe(self.races, self.racers, self._atlas, self.physics, fields)
        race_over = self.races["over"][self._all_racers % self.copies]
        return Frame(self._all_racers, fields.ravel(), race_over)
