"""The benchmark's games, as Gymnasium envs. Each has a flat observation, and actions in [-1, 1].

Those written here follow the descriptions of Unity's examples. Each has a scripted `expert`, from
whose score its target was set.
"""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


def _box(size: int, limit: float = np.inf) -> spaces.Box:
    return spaces.Box(-limit, limit, (size,), np.float32)


class Game(gymnasium.Env):
    """A game that is written as `start`, `play` and `observe`."""

    limit: int  # decisions in an episode

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps = 0
        self.start(self.np_random)
        return np.float32(self.observe()), {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        reward, has_ended = self.play(action)
        is_late = self._steps >= self.limit and not has_ended
        return np.float32(self.observe()), float(reward), bool(has_ended), is_late, {}


class Basic(Game):
    """A line of 20 cells, with a small prize three steps away and a large one seven steps away."""

    limit = 100
    observation_space = _box(20)
    action_space = spaces.Discrete(3)

    def start(self, rng: np.random.Generator) -> None:
        self.cell = 10

    def play(self, action: int) -> tuple[float, bool]:
        self.cell += (0, -1, 1)[action]
        prize = {7: 0.1, 17: 1.0}.get(self.cell, 0.0)
        return prize - 0.01, prize > 0

    def observe(self) -> Any:
        return np.arange(20) == self.cell

    def expert(self) -> int:
        return 2


class Roller(Game):
    """A ball that is pushed across a floor of 10 by 10, to a cube. It can fall off the edge."""

    limit = 200
    observation_space = _box(6)
    action_space = _box(2, 1)

    def start(self, rng: np.random.Generator) -> None:
        self.place = np.zeros(2)
        self.velocity = np.zeros(2)
        self.cube = rng.uniform(-4, 4, 2)

    def play(self, action: Any) -> tuple[float, bool]:
        self.velocity = 0.98 * self.velocity + 0.7 * np.asarray(action)
        self.place = self.place + 0.1 * self.velocity
        has_arrived = math.dist(self.place, self.cube) < 1.42
        return has_arrived, has_arrived or abs(self.place).max() > 5

    def observe(self) -> Any:
        return [*self.cube, *self.place, *self.velocity]

    def expert(self) -> Any:
        return np.clip(self.cube - self.place - 0.5 * self.velocity, -1, 1)


class Push(Game):
    """A block that must be pushed to the far side of a walled room. Only success is paid."""

    limit = 100
    observation_space = _box(6)
    action_space = spaces.Discrete(5)
    MOVES = np.array([[0, 0], [0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]])

    def start(self, rng: np.random.Generator) -> None:
        self.block = rng.uniform([-2, -1], [2, 1])
        self.place = self.block
        while abs(self.place - self.block).max() < 1.25:
            self.place = rng.uniform(-3, 3, 2)

    def play(self, action: int) -> tuple[float, bool]:
        move = self.MOVES[action]
        place = self.place + move
        block = self.block + move * (abs(place - self.block).max() < 1.25)
        if abs(place).max() <= 4 and abs(block).max() <= 3.5:
            self.place = place
            self.block = block
        has_arrived = self.block[1] > 2.5
        return 5 * has_arrived - 1 / self.limit, has_arrived

    def observe(self) -> Any:
        return [*self.place / 4, *self.block / 4, *(self.block - self.place) / 4]

    def expert(self) -> int:
        across, ahead = self.block - self.place
        towards = 1 if across > 0 else 2
        if ahead >= 1.25:
            return 3 if abs(across) < 1 else towards
        return 4 if abs(across) >= 1.25 else 3 - towards


class Forage(Game):
    """Food and poison in a round arena, seen by nine rays. It steers, and chooses its speed."""

    limit = 100
    ANGLES = np.radians(np.linspace(-80, 80, 9))
    REACH = 8.0
    ARENA = 10.0
    PAY = np.repeat([1.0, -1.0], 10)  # for each item
    observation_space = _box(4 * len(ANGLES))
    action_space = spaces.Tuple([_box(1, 1), spaces.Discrete(3)])

    def start(self, rng: np.random.Generator) -> None:
        self.place = 0j
        self.heading = rng.uniform(0, 2 * np.pi)
        self.items = self._scattered(len(self.PAY))

    def play(self, action: Any) -> tuple[float, bool]:
        [turn], pace = action
        self.heading += 0.6 * turn
        place = self.place + (0, 0.3, 0.7)[pace] * np.exp(1j * self.heading)
        self.place = place if abs(place) < self.ARENA - 0.5 else self.place
        is_eaten = abs(self.items - self.place) < 1
        if is_eaten.any():
            self.items[is_eaten] = self._scattered(is_eaten.sum())
        return self.PAY[is_eaten].sum(), False

    def observe(self) -> Any:
        """For each ray, as Unity's ray sensor has it: food, poison, no hit, and the distance."""
        turned = np.exp(-1j * (self.heading + self.ANGLES))
        offsets = turned[:, np.newaxis] * (self.items - self.place)  # [rays, items]
        is_hit = (offsets.real > 0) & (abs(offsets.imag) < 0.7)
        distances = np.where(is_hit, offsets.real, np.inf)
        centre = -self.place * turned
        wall = centre.real + np.sqrt(self.ARENA**2 - centre.imag**2)
        nearest = distances.min(axis=1)
        pay = self.PAY[distances.argmin(axis=1)] * (nearest < np.minimum(wall, self.REACH))
        share = np.minimum(np.minimum(nearest, wall) / self.REACH, 1)
        return np.stack([pay > 0, pay < 0, share == 1, share], axis=1).ravel()

    def expert(self) -> Any:
        food, _, _, share = self.observe().reshape(-1, 4).T
        appeal = np.where(food, 3 - share, share) - 0.1 * abs(self.ANGLES)
        return np.clip([self.ANGLES[appeal.argmax()] / 0.6], -1, 1), 2

    def _scattered(self, count: int) -> Any:
        radius, turn = self.np_random.random((2, count))
        return (self.ARENA - 1) * np.sqrt(radius) * np.exp(2j * np.pi * turn)


class Hallway(Game):
    """A sign at one end of a corridor says which door to take at the other, where it is hidden.

    The game stacks its last six observations, as Unity's Stacked Vectors does. With no trainer
    config, that is the only memory there is.
    """

    limit = 40
    LENGTH = 4
    STACK = 6
    observation_space = _box(3 * STACK)
    action_space = spaces.Discrete(4)  # forward, back, and the two doors

    def start(self, rng: np.random.Generator) -> None:
        self.cell = 0
        self.sign = int(rng.integers(2))
        self.frames = [0.0] * 3 * self.STACK
        self._look()

    def play(self, action: int) -> tuple[float, bool]:
        has_chosen = action >= 2 and self.cell == self.LENGTH
        self.cell = min(max(self.cell + (1, -1, 0, 0)[action], 0), self.LENGTH)
        self._look()
        prize = (1.0 if action - 2 == self.sign else -0.1) if has_chosen else 0.0
        return prize - 1 / self.limit, has_chosen

    def observe(self) -> Any:
        return self.frames

    def expert(self) -> int:
        return 0 if self.cell < self.LENGTH else 2 + self.sign

    def _look(self) -> None:
        shown = [self.cell == 0 and self.sign == side for side in range(2)]
        self.frames = [*self.frames[3:], self.cell / self.LENGTH, *shown]


def balance() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1", max_episode_steps=200)


def reacher() -> gymnasium.Env:
    return gymnasium.make("Reacher-v5")


def walker() -> gymnasium.Env:
    return gymnasium.make("Hopper-v5")


def grid() -> gymnasium.Env:
    """MiniGrid's lava gap, with a plane of the agent's view for each of wall, goal and lava."""
    env = gymnasium.make("minigrid:MiniGrid-LavaGapS5-v0", agent_view_size=5)

    def planes(observation: Any) -> Any:
        return np.float32(observation["image"][..., :1] == [2, 8, 9]).ravel()

    return wrappers.TransformObservation(env, planes, _box(75))
