"""The backend that runs any policy and any loss, on any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.backends.base import KLEstimate, Loss, Metrics
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.data.batch import Batch, Indices
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.contract import Observations
from rl_pipeline.models.policy import Choice, Policy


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

    def values(self, rollout: Rollout) -> NDArray[np.float32]:
        return self._policy.estimate_every_value(rollout.observations_in_use(), rollout["memory"])

    def measure_kl(self, batch: Batch, estimate: KLEstimate) -> float:
        with torch.no_grad(), self._policy.eval_mode():
            log_prob = self._policy.distribution(*batch.inputs).log_prob(batch.action)
        return estimate(log_prob - batch.log_prob).item()

    def compute_gradient(self, batch: Batch, minibatch: Indices, loss: Loss) -> Metrics:
        total, metrics = loss.function(batch.take(*minibatch))
        self._optimizer.backward(total)
        return metrics

    def optimizer_step(self, optimizer: Optimizer | None = None) -> Tensor:
        return (optimizer or self._optimizer).step()
