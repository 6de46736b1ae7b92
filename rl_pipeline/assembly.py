"""From a config and an env's spec to a policy, with its views, its device and its seeds."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.wrappers import FeatureView, FrameStack, View
from rl_pipeline.models.policy import Policy


class Stream(IntEnum):
    """Each use of randomness has its own seed, so that evaluating more often changes no weight."""

    WEIGHTS, ACTIONS, MINIBATCHES, TRAINING_ENV, CHOOSING_BEST, FINAL_EVALUATION, FILM = range(7)


def seed_for(config: Config, stream: Stream) -> int:
    return int(np.random.SeedSequence([config.seed, stream]).generate_state(1)[0]) >> 1  # an int32


def generator_for(config: Config, stream: Stream) -> torch.Generator:
    return torch.Generator().manual_seed(seed_for(config, stream))


def seed_globally(seed: int) -> None:
    """Our own code draws from generators; new weights, and users' code, from the global ones."""
    for seed_one in (torch.manual_seed, np.random.seed, random.seed):
        seed_one(seed)


@contextmanager
def own_global_randomness(seed: int) -> Iterator[None]:
    """What runs inside repeats exactly, and leaves the global generators as it found them."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            seed_globally(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    missing_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f"device={name}: PyTorch finds no such GPU here. Use device=auto.")
    return device


def build_views(config: Config, spec: EnvSpec) -> list[View]:
    """What lies between the env's own observations and the policy's, in order."""
    views: list[View] = []
    if config.env.features is not None:
        views.append(FeatureView(spec, build(config.env.features, "env.features")))
    if config.env.frame_stack > 1:
        views.append(FrameStack(views[-1].spec if views else spec, config.env.frame_stack))
    return views


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    """The policy for an env whose own spec this is."""
    views = build_views(config, spec)
    policy = build(config.model, "model", spec=views[-1].spec if views else spec)
    return policy.to(choose_device(config.device))


def load_weights(policy: Policy, weights: dict[str, torch.Tensor], source: str) -> None:
    """All of them or none: a partial load would pass for a trained policy."""
    saved = {name: list(tensor.shape) for name, tensor in weights.items()}
    needed = {name: list(tensor.shape) for name, tensor in policy.state_dict().items()}
    misfits = [
        f"  {name}: saved {saved.get(name, 'none')}, needed {needed.get(name, 'none')}"
        for name in saved | needed
        if saved.get(name) != needed.get(name)
    ]
    if misfits:
        advice = "Use the same model settings, features and frame stack as that run."
        raise UserError("\n".join([f"The weights of {source} do not fit:", *misfits[:8], advice]))
    policy.load_state_dict(weights)
