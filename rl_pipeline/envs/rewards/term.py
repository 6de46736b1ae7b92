"""What a reward term is, and those that any env has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.rewards.fields import CONTINUOUS, DISCRETE


@dataclass(frozen=True, slots=True)
class Transition:
    """What came of one decision, for N agents at once."""

    before: Mapping[str, NDArray[Any]]  # the named fields when the agent decided, each [N, ...]
    after: Mapping[str, NDArray[Any]]  # the same at its next decision, or at its ending
    continuous: NDArray[np.float32]  # [N, size] the action taken, in [-1, 1]...
    discrete: NDArray[np.int64]  # ...and [N, branches]
    env_reward: NDArray[np.float32]  # [N]
    # [N] what the learner counts the future at: its discount, or 0 where there is no future
    discount: NDArray[np.float32] | float = 1.0


class RewardTerm(Protocol):
    """One named part of the reward, before its weight."""

    @property
    def fields(self) -> Sequence[str]:
        """The fields that it reads. An env that lacks one is refused before training."""

    def __call__(self, transition: Transition, /) -> NDArray[Any]:
        """One number for each agent: [N]."""


@dataclass(frozen=True)
class FunctionTerm:
    """A term with no settings, made from a function by `reads`."""

    fields: Sequence[str]
    function: Callable[[Transition], NDArray[Any]]

    def __call__(self, transition: Transition) -> NDArray[Any]:
        return self.function(transition)


def reads(*fields: str) -> Callable[[Callable[[Transition], NDArray[Any]]], FunctionTerm]:
    return lambda function: FunctionTerm(fields, function)


@reads()
def env(transition: Transition) -> NDArray[Any]:
    return transition.env_reward


@reads()
def step(transition: Transition) -> NDArray[Any]:
    return np.ones_like(transition.env_reward)


@reads()
def action_size(transition: Transition) -> NDArray[Any]:
    if not transition.continuous.shape[1]:
        raise UserError("it measures continuous actions, and this env has none.")
    return np.square(transition.continuous).sum(axis=1)


@reads(CONTINUOUS, DISCRETE)
def action_change(transition: Transition) -> NDArray[Any]:
    """The squared change in the continuous actions, plus 1 for each branch that changed."""
    moved = transition.continuous - transition.before[CONTINUOUS]
    switched = transition.discrete != transition.before[DISCRETE]
    return np.square(moved).sum(axis=1) + switched.sum(axis=1)


def clipped(low: float | None, high: float | None) -> FunctionTerm:
    return reads()(lambda transition: np.clip(transition.env_reward, low, high))
