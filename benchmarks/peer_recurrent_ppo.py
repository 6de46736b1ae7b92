"""`memory-gym` in sb3-contrib's RecurrentPPO. Prints steps a second, after an untimed start.

PYTHON peer_recurrent_ppo.py WORKLOAD THREADS

It is held against `memory` too, where we also pay for Unity's protocol and a critic's own layers.
"""

import sys
import time
from functools import partial

import gymnasium
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn
from workloads import EPISODE_STEPS, WORKLOADS, Free

WIDTH = 128  # ML-Agents' default


class Body(BaseFeaturesExtractor):
    """ML-Agents' two hidden layers, which come before the LSTM."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, WIDTH)
        self.layers = nn.Sequential(
            nn.Linear(space.shape[0], WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


scene = WORKLOADS["memory"]
torch.set_num_threads(int(sys.argv[2]))
copies = DummyVecEnv([partial(Free, scene.floats, EPISODE_STEPS)] * scene.agents)
model = RecurrentPPO(
    "MlpLstmPolicy",
    VecNormalize(copies, norm_reward=False),
    n_steps=scene.rollout // scene.agents,
    batch_size=scene.batch_size,
    n_epochs=scene.epochs,
    seed=0,
    device="cpu",
    policy_kwargs={
        "features_extractor_class": Body,
        "lstm_hidden_size": scene.network["memory"]["memory_size"] // 2,
        "shared_lstm": True,
        "enable_critic_lstm": False,
        "net_arch": [],
    },
)
model.learn(scene.rollout)
steps = scene.rollout * scene.timed_updates
started = time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(steps / (time.perf_counter() - started))
