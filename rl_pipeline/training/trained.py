"""A policy with all that is needed to play it: one that is saved, or one that is in training."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

import torch

from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.training.assembly import build_controller, build_policy
from rl_pipeline.training.backend_choice import fused_actor
from rl_pipeline.training.controller import Controller
from rl_pipeline.training.seeding import Stream, generator_for, own_global_randomness

Weights = dict[str, torch.Tensor]
SIGNAL_HEADS = "signal_heads."
CRITIC_WEIGHTS = ("critic_body.", "critic_head.", "value_scale.", SIGNAL_HEADS)


def actor_weights(policy: Policy) -> Weights:
    """A copy of all that bears on its actions."""
    weights = policy.state_dict()
    return {
        n: each.cpu().clone() for n, each in weights.items() if not n.startswith(CRITIC_WEIGHTS)
    }


def load_actor_weights(policy: Policy, weights: Weights) -> None:
    policy.load_state_dict(policy.state_dict() | weights)


class Playable(Protocol):
    """A policy that can be given agents to play."""

    @property
    def config(self) -> Config: ...

    @property
    def spec(self) -> EnvSpec: ...

    @property
    def policy(self) -> Policy: ...

    def new_controller(self) -> Controller: ...


@dataclass(frozen=True)
class LivePolicy:
    """A policy in training, with what acts for it."""

    config: Config  # as if the run trained only this policy
    spec: EnvSpec  # the env's own, before features and frame stacks
    policy: Policy
    actor: Actor

    def new_controller(self) -> Controller:
        return build_controller(self.config, self.spec, self.policy, self.actor)

    def copy(self, weights: Weights | None = None) -> Self:
        """One that does not learn. `weights` are from `actor_weights`."""
        policy = self._copy_of_the_network().eval()
        if weights is not None:
            load_actor_weights(policy, weights)
        actor = policy if self.actor is self.policy else fused_actor(policy)
        return replace(self, policy=policy, actor=actor)

    def _copy_of_the_network(self) -> Policy:
        if not self.policy.has_own_code:
            return copy.deepcopy(self.policy)
        with own_global_randomness(seed=0):  # a user's module may hold what cannot be copied
            policy = build_policy(self.config, self.spec)
        policy.load_state_dict(self.policy.state_dict())
        return policy


@dataclass(frozen=True)
class SavedRun:
    """A checkpoint's policy, with the config and the env spec that it was trained on."""

    path: Path  # of the checkpoint
    config: Config
    spec: EnvSpec  # the env's own, before features and frame stacks
    policy: Policy
    env_steps: int

    def new_controller(self) -> Controller:
        return build_controller(self.config, self.spec, self.policy)

    def new_generator(self) -> torch.Generator:
        """For sampling its actions."""
        return generator_for(self.config, Stream.ACTIONS)
