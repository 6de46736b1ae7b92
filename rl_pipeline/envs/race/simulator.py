"""Our own race game. It shares Proly's observation and action interface, and nothing else."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.parameters import Sampler, Value, final_values
from rl_pipeline.config.race_schema import DIFFICULTY, GENERATED, VARIED_PHYSICS, RaceSettings
from rl_pipeline.envs.contract import Actions, Agents
from rl_pipeline.envs.race import items
from rl_pipeline.envs.race.fields import FIELDS, FIELDS_WITH_ROUTE, Frame
from rl_pipeline.envs.race.generator import generate_tracks
from rl_pipeline.envs.race.physics import advance
from rl_pipeline.envs.race.sensors import measure_routes, observe
from rl_pipeline.envs.race.track import Track, load_track
from rl_pipeline.envs.race.world import PROP, RACE, RACER, ItemRules, Physics, World, make_atlas
from rl_pipeline.utils.state import Stateful, fingerprint

ANY_DIFFICULTY = -1.0


class Simulator(Stateful):
    """`copies` races side by side. The entries of `env.tracks` take equal turns among them."""

    saved = ("races", "racers", "boxes", "weapons", "_seed", "_draws", "_fingerprint")

    def __init__(self, copies: int, settings: RaceSettings) -> None:
        self.copies = copies
        self._settings = settings
        self.fields = FIELDS_WITH_ROUTE if settings.measure_route else FIELDS
        self.physics = Physics(**settings.physics.model_dump(exclude=set(VARIED_PHYSICS)))
        rules = settings.item_rules.model_dump()
        odds = rules.pop("odds")
        thresholds = np.cumsum([odds.get(name, 0.0) for name in items.NAMES])
        self._rules = ItemRules(settings.items, thresholds, **rules)
        self.races = np.zeros(copies, RACE)
        self.racers = np.zeros((settings.players, copies), RACER)  # flat index = agent
        self.weapons = np.zeros((copies, items.WEAPON_SLOTS * settings.items), PROP)
        self._all_racers = np.arange(self.racers.size)
        self.set_parameters(final_values(settings.parameters))

        names = list(dict.fromkeys(name for name in settings.tracks if name != GENERATED))
        self._drawn_tracks = [load_track(name) for name in names]
        marks = [np.ravel([*each.starts, *each.checkpoints]) for each in self._drawn_tracks]
        self._fingerprint = fingerprint([*marks, *(each.cells for each in self._drawn_tracks)])
        self._generated_count = settings.generated_tracks if GENERATED in settings.tracks else 0
        ranges = {name: (index, index + 1) for index, name in enumerate(names)}
        ranges[GENERATED] = (len(names), len(names) + self._generated_count)
        self._rota = np.array([ranges[name] for name in settings.tracks], np.int64)
        self.tracks: list[Track] = []
        self._seed: int | None = None

    def set_parameters(self, values: Mapping[str, Value]) -> None:
        """For the races that start from now on."""
        usual = self._settings.physics.model_dump(include=set(VARIED_PHYSICS))
        self._parameters = usual | {DIFFICULTY: ANY_DIFFICULTY} | dict(values)

    def reset(self, seed: int) -> Frame:
        """The seed also picks the generated tracks, so evaluation meets ones never trained on."""
        self._lay_tracks(seed)
        most_boxes = self._atlas.boxes.shape[1] * self._settings.items
        self.boxes = np.zeros((self.copies, most_boxes), PROP)
        self._draws = 0
        rng = np.random.default_rng(seed)
        self.races["random_state"] = rng.integers(2**64, size=self.copies, dtype=np.uint64)
        self.races["turn"] = np.arange(self.copies) - self.copies  # starting adds `copies`
        return self.next_races()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["fingerprint"] != self._fingerprint:
            raise UserError(
                "A track file has changed since this run began, so it cannot be resumed."
                " To go on from its weights, use init_from=RUN."
            )
        self._lay_tracks(state["seed"])
        super().load_state_dict(state)

    def next_races(self) -> Frame:
        """Abandon the races under way."""
        self.races["over"] = True
        return self.step(
            self._all_racers[:0], Actions(np.empty((0, 2), "f4"), np.empty((0, 0), "i8"))
        )

    def step(self, racers: Agents, actions: Actions) -> Frame:
        shape = (*self.racers.shape, 2)
        throttle = np.zeros(shape, np.float32)
        buttons = np.zeros(shape, np.int64)
        throttle.reshape(-1, 2)[racers] = actions.continuous
        if actions.discrete.size:
            buttons.reshape(-1, 2)[racers] = actions.discrete
        self._draw_parameters()
        world = World(self.races, self.racers, self.boxes, self.weapons)
        atlas = self._atlas
        advance(world, throttle, buttons, atlas, self._rota, self.physics, self._rules)
        fields = np.zeros(self.racers.shape, self.fields)
        observe(world, atlas, self.physics, fields)
        if self._settings.measure_route:
            measure_routes(world, atlas, fields)
        race_over = self.races["over"][self._all_racers % self.copies]
        return Frame(self._all_racers, fields.ravel(), race_over)

    def track_name(self, racer: int) -> str:
        return self.tracks[self.races["track"][racer % self.copies]].name

    def close(self) -> None:
        """There is nothing to release."""

    def _lay_tracks(self, seed: int) -> None:
        if seed != self._seed:
            self._seed = seed
            self.tracks = self._drawn_tracks + generate_tracks(seed, self._generated_count)
            self._atlas = make_atlas(self.tracks, self._settings.measure_route)

    def _draw_parameters(self) -> None:
        """For the races that are about to start."""
        starting = self.races["over"].nonzero()[0]
        for name, value in self._parameters.items() if len(starting) else ():
            if isinstance(value, Sampler):
                self._draws += 1  # a count is all the state that there is to save
                rng = np.random.default_rng([self._seed or 0, self._draws])
                value = _sample(value, rng, len(starting)).clip(*self._settings.range_of(name))
            self.races[name][starting] = value


def _sample(sampler: Sampler, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    if sampler.gaussian:
        return rng.normal(*sampler.gaussian, count)
    low, high = np.array(sampler.intervals).T
    weights = high - low + 1e-12  # so that single points can be listed too
    chosen = rng.choice(len(low), count, p=weights / weights.sum())
    return rng.uniform(low[chosen], high[chosen])
