"""From a config and an env's spec to a policy, with its views, its device and its seeds."""

import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from rl_pipeline.algos.a2c import A2C
from rl_pipeline.algos.ppo import PPO
from rl_pipeline.backends.fused.support import obstacle
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build
from rl_pipeline.envs.chunks import chunked
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.wrappers import FeatureView, FrameStack, View
from rl_pipeline.models.policy import Policy

OUR_ALGORITHMS = {"rl_pipeline.PPO": PPO, "rl_pipeline.A2C": A2C}


class Stream(IntEnum):
    """Each use of randomness has its own seed, so that evaluating more often changes no weight."""

    WEIGHTS, ACTIONS, MINIBATCHES, TRAINING_ENV, CHOOSING_BEST, FINAL_EVALUATION, FILM = range(7)
    RECORDING = 7


def seed_for(config: Config, stream: Stream, env_steps: int = 0) -> int:
    """An int32. With `env_steps`, a resumed run does not replay its first episodes."""
    entropy = [config.seed, stream, env_steps]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0]) >> 1


def generator_for(config: Config, stream: Stream) -> torch.Generator:
    return torch.Generator().manual_seed(seed_for(config, stream))


def seed_globally(seed: int) -> None:
    """Our own code draws from generators; new weights, and users' code, from the global ones."""
    for seed_one in (torch.manual_seed, np.random.seed, random.seed):
        seed_one(seed)


def global_randomness() -> dict[str, Any]:
    """The state of the global generators, as a checkpoint can hold it."""
    name, keys, *rest = np.random.get_state()
    numpy = (name, np.asarray(keys).tolist(), *rest)
    return {"torch": torch.get_rng_state(), "numpy": numpy, "python": random.getstate()}


def restore_global_randomness(state: Mapping[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


@contextmanager
def own_global_randomness(seed: int) -> Iterator[None]:
    """What runs inside repeats exactly, and leaves the global generators as it found them."""
    before = global_randomness()
    try:
        seed_globally(seed)
        yield
    finally:
        restore_global_randomness(before)


def choose_device(config: Config, policy: Policy) -> torch.device:
    """For a policy that is still on the CPU, where the fused path beats a GPU."""
    name = config.device
    if name == "auto":
        algorithm_class = OUR_ALGORITHMS.get(config.algo.target)  # a user's is not imported here
        is_fused = obstacle(config, policy, algorithm_class) is None
        return torch.device("cuda" if not is_fused and torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    missing_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f"device={name}: PyTorch finds no such GPU here. Use device=auto.")
    return device


def build_views(config: Config, spec: EnvSpec) -> list[View]:
    """What lies between the env's own observations and the policy's, in order."""
    views: list[View] = []
    if config.env.features is not None:
        label = json.dumps(config.to_dict()["env"]["features"])
        views.append(FeatureView(spec, build(config.env.features, "env.features"), label))
    if config.env.frame_stack > 1:
        views.append(FrameStack(views[-1].spec if views else spec, config.env.frame_stack))
    return views


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    """The policy for an env whose own spec this is."""
    views = build_views(config, spec)
    seen = chunked(views[-1].spec if views else spec, config.env.horizon_steps)
    policy = build(config.model, "model", spec=seen)
    return policy.to(choose_device(config, policy))
