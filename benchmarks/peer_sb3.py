"""One workload in Stable-Baselines3 or SBX. Prints steps a second, after an untimed start.

PYTHON peer_sb3.py sb3|sbx WORKLOAD THREADS
"""

import importlib
import sys
import time

import gymnasium
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from workloads import WORKLOADS

peer, name, threads = sys.argv[1:]
work = WORKLOADS[name]
library = importlib.import_module({"sb3": "stable_baselines3"}.get(peer, peer))
torch.set_num_threads(int(threads))
settings = {"n_steps": work.steps, "seed": 0, "device": "cpu"}
if work.algo == "ppo":
    settings |= {"batch_size": work.batch_size, "n_epochs": work.epochs}
if work.width:
    policy = "MlpPolicy"
    env = DummyVecEnv([lambda: gymnasium.make(work.env_id)] * work.envs)
    settings["policy_kwargs"] = {"net_arch": [work.width] * 2}
else:
    gymnasium.register_envs(importlib.import_module("ale_py"))
    policy = "CnnPolicy"
    env = VecFrameStack(make_atari_env(work.env_id, work.envs), 4)

model = getattr(library, work.algo.upper())(policy, env, **settings)
model.learn(work.rollout * (2 if peer == "sbx" else 1))  # JAX compiles in these
steps = work.rollout * work.timed_updates
started = time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(steps / (time.perf_counter() - started))
