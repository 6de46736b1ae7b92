"""Choosing the device and the backend that a run trains on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from rl_pipeline.algos.a2c import A2C
from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.algos.base import Algorithm
from rl_pipeline.algos.poca import POCA
from rl_pipeline.algos.ppo import PPO
from rl_pipeline.backends.fused.support import why_unsupported
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import GPU_VARIABLE
from rl_pipeline.config.schema import Config
from rl_pipeline.models.policy import Actor, Policy

BUILT_IN_ALGORITHMS = {"rl_pipeline.PPO": PPO, "rl_pipeline.A2C": A2C, "rl_pipeline.POCA": POCA}


class BackendChoice(NamedTuple):
    """The backend in use, and why. The summary has these as `learner` and `learner_reason`."""

    name: str
    reason: str
    actor: Actor


@contextmanager
def use_fastest_backend(
    config: Config, policy: Policy, algorithm: Algorithm, threads: int
) -> Iterator[BackendChoice]:
    """Give the algorithm the fused backend if that supports the run. Else it keeps autograd."""
    if reason := _why_not_fused(config, policy, type(algorithm)):
        yield BackendChoice("autograd", reason, policy)
        return
    from rl_pipeline.backends.fused.backend import open_fused  # which loads the kernels

    assert isinstance(algorithm, ActorCritic)
    with open_fused(policy, algorithm.optimizer, threads) as backend:
        algorithm.backend = backend
        yield BackendChoice("fused", f"{_kind_of(policy)} on the CPU", backend)


def fused_actor(policy: Policy) -> Actor:
    """For a copy of a policy that is being trained on the fused backend."""
    from rl_pipeline.backends.fused.network import Network

    return Network(policy, [each for each in policy.parameters() if each.requires_grad])


def choose_device(config: Config, policy: Policy) -> torch.device:
    """For a policy that is still on the CPU. A fused one stays there, unless it has images."""
    name = config.device
    if name == "auto":
        # A user's algorithm is not imported here, since a saved run may not be trusted.
        algorithm_class = BUILT_IN_ALGORITHMS.get(config.algo.target, object)
        is_fused = _why_not_fused(config, policy, algorithm_class) is None
        wants_gpu = not is_fused or bool(policy.pictures)
        if not (wants_gpu and torch.cuda.is_available()):
            return torch.device("cpu")
        name = "cuda"
    device = torch.device(name)
    missing_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f"device={name}: PyTorch finds no such GPU here. Use device=auto.")
    turn = os.environ.get(GPU_VARIABLE, "")
    if name == "cuda" and turn.isdecimal():
        return torch.device("cuda", int(turn) % torch.cuda.device_count())
    return device


def _kind_of(policy: Policy) -> str:
    body = "convolutions" if policy.pictures else "an MLP"
    return body if policy.recurrence is None else f"{body} and an LSTM"


def _why_not_fused(config: Config, policy: Policy, algorithm_class: type) -> str | None:
    if config.learner == "autograd":
        return "learner=autograd"
    if algorithm_class not in BUILT_IN_ALGORITHMS.values():  # a subclass may have changed a loss
        return f"the algorithm is {algorithm_class.__name__}"
    return why_unsupported(policy, config.algo.arguments())
