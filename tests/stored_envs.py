"""The envs of the stored runs. Like those runs, they must never change."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Board(gymnasium.Env):
    """Three steps, each paid for telling whether the first cell of a random picture is lit."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, dtype, high):
        self.observation_space = spaces.Box(0, high, tuple(shape), np.dtype(dtype))
        self.high = high

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        reward = float(action == (self.cells.flat[0] > 0))
        self.steps += 1
        return self.draw(), reward, self.steps == 3, False, {}

    def draw(self):
        lit = self.np_random.integers(2, size=self.observation_space.shape)
        self.cells = (self.high * lit).astype(self.observation_space.dtype)
        return self.cells


gymnasium.register("Board-v0", Board)
