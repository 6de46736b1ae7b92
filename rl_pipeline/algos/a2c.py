"""Advantage Actor-Critic, the synchronous form of A3C (Mnih et al., 2016)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.config.schema import A2CSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.models.policy import Policy


class A2C(ActorCritic):
    """One pass over each rollout, along the plain policy gradient."""

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = A2CSettings(**settings)
        super().__init__(policy, generator, checked.collect, checked.learn)

    def improve(self, batch: Batch, prepare_again: Callable[[], Batch]) -> None:
        for minibatch in self.minibatches(batch):
            distribution, value = self.policy(*minibatch.inputs)
            self.descend(
                self.policy_loss(distribution.log_prob(minibatch.action), minibatch),
                self.value_loss(value, minibatch),
                distribution,
            )
        # Nothing limits A2C's step, so report how far it went.
        with torch.no_grad(), self.policy.eval_mode():
            moved = self.policy.distribution(*batch.inputs)
            log_ratio = moved.log_prob(batch.action) - batch.log_prob
            self.record("policy/approx_kl", losses.approximate_kl(log_ratio))

    def policy_loss(self, log_prob: Tensor, minibatch: Batch) -> Tensor:
        return losses.policy_gradient_loss(log_prob, minibatch.advantage)

    def value_loss(self, value: Tensor, minibatch: Batch) -> Tensor:
        return losses.value_loss(value, minibatch.returns)
