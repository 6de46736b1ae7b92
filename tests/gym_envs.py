"""Gymnasium envs and wrappers that are not registered, with something in their `info`."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv


class Counter(gymnasium.Env):
    """It counts its steps. Each pays 1, and its info says how far it has come."""

    metadata: ClassVar = {"render_modes": []}
    observation_space = spaces.Box(0, 1000, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, length=3, says_failure=True):
        self.length = length
        self.says_failure = says_failure
        self.episodes = 0
        self.is_closed = False

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        self.episodes += 1
        return self._seen(), {"count": 0}

    def step(self, action):
        self.count += 1
        is_over = self.count == self.length
        info = {"count": self.count, "costs": {"push": np.abs(action).sum()}, "name": "counter"}
        if self.count == 2:
            info["bonus"] = np.array([5.0])
        if is_over and (self.episodes % 2 or self.says_failure):
            info["is_success"] = np.bool_(self.episodes % 2)
        return self._seen(), 1.0, is_over, False, info

    def close(self):
        self.is_closed = True

    def _seen(self):
        return np.array([self.count, 10], np.float32)


class Wanderer(gymnasium.Env):
    """Nested spaces, masks, both kinds of ending, and episodes of any length from 1."""

    observation_space = spaces.Dict(
        place=spaces.Box(-np.inf, np.inf, (2,)), more=spaces.Tuple([spaces.Discrete(3, start=1)])
    )
    action_space = spaces.Dict(move=spaces.Box(0, 4, (2,)), turn=spaces.Discrete(3, start=1))

    def __init__(self, mask_in="info"):
        self.metadata = {}  # its own, since a vector env writes into it
        self.mask_in = mask_in
        if mask_in == "method":
            self.action_masks = lambda: self.mask

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2).astype(np.float32)
        return self._seen(1), self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + action["move"]
        luck = self.np_random.random()
        info = self._info() | {"is_success": luck < 0.1}
        return self._seen(action["turn"]), self.place[0], luck < 0.2, 0.15 < luck < 0.35, info

    def _seen(self, turn):
        return {"place": self.place, "more": (turn,)}

    def _info(self):
        self.mask = np.array([True, *(self.np_random.random(2) < 0.5)])
        mask = {"action_mask": self.mask} if self.mask_in == "info" else {}
        return {"far": {"x": float(self.place[1])}, **mask}


def wanderers(num_envs, mode, mask_in="info"):
    return SyncVectorEnv([lambda: Wanderer(mask_in)] * num_envs, autoreset_mode=mode)


def make_counter(length=3):
    return Counter(length)


class Doubled(gymnasium.RewardWrapper):
    def __init__(self, env, times=2):
        super().__init__(env)
        self.times = times

    def reward(self, reward):
        return self.times * reward
