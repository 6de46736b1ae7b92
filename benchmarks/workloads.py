"""The work that every contender in speed.py does. Imported by the peers' Pythons too."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np


class Workload(NamedTuple):
    env_id: str
    algo: str
    envs: int
    steps: int  # for each env, between updates
    batch_size: int
    epochs: int
    width: int  # of two hidden layers, in separate networks; 0: the Nature CNN
    timed_updates: int
    goals: dict[str, float]  # how many times as fast as each peer

    @property
    def rollout(self) -> int:
        return self.envs * self.steps


FREE = "workloads:Free-v0"
WORKLOADS = {
    "cartpole": Workload("CartPole-v1", "ppo", 8, 256, 64, 10, 64, 5, {"sb3": 5, "sbx": 2.5}),
    "a2c": Workload("CartPole-v1", "a2c", 8, 5, 40, 1, 64, 500, {"sb3": 3}),
    "race-small": Workload(FREE, "ppo", 8, 256, 64, 6, 128, 6, {"sb3": 5, "sbx": 2.5}),
    "race-large": Workload(FREE, "ppo", 256, 64, 2048, 2, 128, 10, {"sb3": 1.7, "sbx": 1.25}),
    "enduro": Workload("EnduroNoFrameskip-v4", "ppo", 8, 128, 256, 4, 0, 2, {"sb3": 1.15}),
    "unity": Workload("", "ppo", 32, 320, 1024, 3, 128, 3, {"mlagents": 7}),
}


class Free(gymnasium.Env[Any, Any]):
    """Costs next to nothing, so that only the trainer is timed."""

    observation_space = gymnasium.spaces.Box(-1, 1, (45,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    frames = tuple(np.random.default_rng(0).uniform(-1, 1, (201, 45)).astype(np.float32))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        return self.frames[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self.frames[self.time], self.time % 3 - 1.0, self.time == 200, False, {}


gymnasium.register("Free-v0", Free, disable_env_checker=True)
