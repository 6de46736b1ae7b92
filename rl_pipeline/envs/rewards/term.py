"""What a reward term is, and the two that any env has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Transition:
    """What came of one decision, for N agents at once."""

    before: Mapping[str, NDArray[Any]]  # the named fields when the agent decided, each [N, ...]
    after: Mapping[str, NDArray[Any]]  # the same at its next decision, or at its ending
    continuous: NDArray[np.float32]  # [N, size] the action taken, in [-1, 1]...
    discrete: NDArray[np.int64]  # ...and [N, branches]
    env_reward: NDArray[np.float32]  # [N]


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


def clipped(low: float | None, high: float | None) -> FunctionTerm:
    return reads()(lambda transition: np.clip(transition.env_reward, low, high))
