"""Advantage Actor-Critic, the synchronous form of A3C (Mnih et al., 2016)."""

from typing import Any

import torch
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.base import Loss
from rl_pipeline.config.schema import A2CSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.models.policy import Policy


class A2C(ActorCritic):
    """A2C: one epoch over each rollout, along the plain policy gradient.

    Every backend runs `update`. The fused backend has a compiled copy of the losses, so to change
    one, subclass A2C or run with learner=autograd.
    """

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = A2CSettings(**settings)
        super().__init__(policy, generator, checked.collect, checked.learn)

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        self.follow_schedules(progress)
        streams = self.reward_streams(rollout)  # the env's, and any learnt signal's
        batch = self.make_batch(rollout, streams)  # with values, advantages and returns
        self.train_critic_alone(batch, progress)  # only if the config asks for it
        if self.is_warming_up(progress):
            return self.finish_update(rollout, progress)

        loss = Loss(self.minibatch_loss, self.loss_settings())
        shuffled, minibatches = self.shuffle(batch)
        for minibatch in minibatches:
            metrics = self.compute_gradient(shuffled, minibatch, loss)
            grad_norm = self.backend.optimizer_step()
            self.update_metrics.record({**metrics, "train/grad_norm": grad_norm})

        # Nothing limits A2C's step, so report how far it went.
        log_ratio = self.peers.join(self.backend.log_probs(batch) - batch.log_prob)
        kl = losses.approximate_kl(log_ratio).item()
        self.update_metrics.record({"policy/approx_kl": kl})
        return self.finish_update(rollout, progress)

    def policy_loss(self, log_prob: Tensor, minibatch: Batch) -> Tensor:
        return losses.policy_gradient_loss(log_prob, minibatch.advantage)

    def value_loss(self, value: Tensor, minibatch: Batch) -> Tensor:
        return losses.value_loss(value, minibatch.returns)
