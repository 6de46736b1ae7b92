"""The work that every contender in speed.py does. Imported by the peers' Pythons too."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np


class Workload(NamedTuple):
    """Training on a Gymnasium env, with the defaults of the peer."""

    env_id: str
    algo: str
    envs: int
    steps: int  # for each env, between updates
    batch_size: int
    epochs: int
    width: int  # of two hidden layers, in separate networks; 0: the Nature CNN
    timed_updates: int
    goals: dict[str, float]  # how many times as fast as each peer
    overrides: tuple[str, ...] = ()  # of ours, where the peer's defaults are not SB3's

    @property
    def rollout(self) -> int:
        return self.envs * self.steps


class Scene(NamedTuple):
    """Training on replay_player.py, from one trainer file for both sides."""

    goals: dict[str, float]
    network: dict[str, Any]  # as `network_settings`
    agents: int = 32
    floats: int = 200
    camera: int = 0  # its pictures' side
    step_seconds: float = 0.0
    rollout: int = 10_240
    batch_size: int = 1024
    epochs: int = 3
    timed_updates: int = 3
    shared_critic: bool = False
    threaded: bool = False

    @property
    def player_flags(self) -> list[str]:
        names = ("agents", "floats", "camera", "step_seconds")
        return [f"--{name.replace('_', '-')}={getattr(self, name)}" for name in names]


FREE = "workloads:Free-v0"
EPISODE_STEPS = 100  # in every scene
LIKE_RLTOOLS = (
    "threads=1",
    "model.activation=relu",
    "model.initial_log_std=-0.69",
    "algo.learn.learning_rate=1e-3",
    "algo.learn.entropy_weight=0.01",
)
MEMORY = {"normalize": True, "memory": {"memory_size": 128, "sequence_length": 64}}
LIKE_RECURRENT_PPO = (
    f"env.kwargs={{floats:200,length:{EPISODE_STEPS}}}",
    "model.obs_norm=true",
    "model.activation=silu",
    "model.share_encoder=true",
    "model.memory_size=128",
    "model.memory_wiring=serial",
    "model.sequence_length=64",
)
WIDE = {"hidden_units": 512, "num_layers": 3}
WORKLOADS: dict[str, Workload | Scene] = {
    "cartpole": Workload("CartPole-v1", "ppo", 8, 256, 64, 10, 64, 5, {"sb3": 5, "sbx": 2.5}),
    "a2c": Workload("CartPole-v1", "a2c", 8, 5, 40, 1, 64, 500, {"sb3": 3}),
    "pendulum": Workload(
        "Pendulum-v1", "ppo", 64, 64, 64, 10, 64, 20, {"rltools": 1}, LIKE_RLTOOLS
    ),
    "race-small": Workload(FREE, "ppo", 8, 256, 64, 6, 128, 6, {"sb3": 5, "sbx": 2.5}),
    "race-large": Workload(FREE, "ppo", 256, 64, 2048, 2, 128, 10, {"sb3": 3, "sbx": 1.25}),
    "enduro": Workload("EnduroNoFrameskip-v4", "ppo", 8, 128, 256, 4, 0, 2, {"sb3": 2}),
    "unity": Scene({"mlagents": 12}, {}),
    "memory": Scene({"mlagents": 8, "recurrent_ppo": 5}, MEMORY),
    "memory-shared": Scene({"mlagents": 8}, MEMORY, shared_critic=True),
    "memory-gym": Workload(
        FREE, "ppo", 32, 320, 1024, 3, 128, 3, {"recurrent_ppo": 5}, LIKE_RECURRENT_PPO
    ),
    "camera": Scene(
        {"mlagents": 4}, {}, agents=8, floats=8, camera=84, rollout=1024, batch_size=256
    ),
    "slow": Scene({"mlagents": 3}, WIDE, step_seconds=0.01, threaded=True),
}


class Free(gymnasium.Env[Any, Any]):
    """Costs next to nothing, so that only the trainer is timed."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, floats: int = 45, length: int = 200) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (floats,))
        frames = np.random.default_rng(0).uniform(-1, 1, (length + 1, floats))
        self.frames = tuple(frames.astype(np.float32))
        self.length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        return self.frames[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self.frames[self.time], self.time % 3 - 1.0, self.time == self.length, False, {}


gymnasium.register("Free-v0", Free, disable_env_checker=True)
