"""The backend that runs any policy and any loss, on any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.backends.base import Loss, Metrics
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.data.batch import Batch, Indices
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.contract import Observations
from rl_pipeline.models.policy import Choice, Policy

STEPS_AT_ONCE = 256  # which bounds the memory that pictures take


class AutogradBackend:
    """A `Backend` in plain PyTorch. Every other backend is tested against it."""

    def __init__(self, policy: Policy, optimizer: Optimizer) -> None:
        self._policy = policy
        self._optimizer = optimizer

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: NDArray[np.float32] | None = None,
    ) -> Choice:
        return self._policy.act(observations, mask, generator, memory)

    def prepare(self) -> None:
        """There is nothing to compile."""

    def values(self, rollout: Rollout) -> NDArray[np.float32]:
        observations = rollout.observations_on(self._policy.device)
        return self._policy.estimate_every_value(observations, rollout["memory"])

    def log_probs(self, batch: Batch) -> Tensor:
        return log_probs(self._policy, batch)

    def compute_gradient(self, batch: Batch, minibatch: Indices, loss: Loss) -> Metrics:
        total, metrics = loss.function(batch.take(*minibatch))
        self._optimizer.backward(total)
        return metrics

    def gradient(self) -> list[Tensor]:
        return self._optimizer.gradient()

    def optimizer_step(self, optimizer: Optimizer | None = None) -> Tensor:
        return (optimizer or self._optimizer).step()


@torch.no_grad()
def log_probs(policy: Policy, batch: Batch) -> Tensor:
    result = torch.empty_like(batch.log_prob)
    with policy.eval_mode():
        for indices in batch.shuffled_indices(STEPS_AT_ONCE, torch.Generator()):
            part = batch.take(*indices)
            result[indices.rows] = policy.distribution(*part.inputs).log_prob(part.action)
    return result
