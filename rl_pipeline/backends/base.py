"""What an algorithm asks of a backend."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.data.batch import Batch, Indices
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.models.policy import Actor

Scalar = float | Tensor  # a tensor can stay on its device until the update ends
Metrics = Mapping[str, Scalar]


class LossSettings(NamedTuple):
    """The built-in losses as plain numbers, for a backend that has them compiled in."""

    value_weight: float
    entropy_weight: float
    standardises_advantages: bool  # within each minibatch
    is_ppo: bool = False  # the clipped surrogate loss; otherwise the plain policy gradient
    clip_ratio: float = 0.0
    value_clip: float = np.inf
    gaussian_entropy_share: float = 1.0  # of entropy_weight, for the continuous actions
    value_heads: tuple[int, int] = (0, 1)  # the range of those whose mean loss is the value loss


class Loss(NamedTuple):
    """What an update minimises, in two forms. The function is the definition."""

    function: Callable[[Batch], tuple[Tensor, Metrics]]  # of a minibatch
    settings: LossSettings


class Backend(Actor, Protocol):
    """The arithmetic of one policy and its optimizer. Epochs and shuffling are the algorithm's."""

    def prepare(self) -> None:
        """Do any compiling now, so that the first update's time is like any other's."""

    def values(self, rollout: Rollout) -> NDArray[np.float32]:
        """[value heads, rows] the critic's estimates of each row's returns."""

    def log_probs(self, batch: Batch) -> Tensor:
        """[N] of its actions, under the present policy. A memory is unrolled as in an update."""

    def compute_gradient(self, batch: Batch, minibatch: Indices, loss: Loss) -> Metrics:
        """Work out and keep the gradient of one minibatch's loss. No weight changes yet."""

    def gradient(self) -> list[Tensor]:
        """The one that was kept, in pieces. A change to them changes the next optimizer step."""

    def optimizer_step(self, optimizer: Optimizer | None = None) -> Scalar:
        """Clip the gradient and apply it. Returns its norm before clipping.

        Another `optimizer` than the backend's own must have the same parameters and settings.
        """
