"""Proximal Policy Optimisation (Schulman et al., 2017)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.config.schema import PPOLearnSettings, PPOSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.models.policy import Policy

KL_MARGIN = 1.5  # as in Spinning Up and Stable-Baselines3, so that their target_kl carries over


class PPO(ActorCritic):
    """Several passes over each rollout, with the policy kept near the one that collected it."""

    learn: PPOLearnSettings

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = PPOSettings(**settings)
        super().__init__(policy, generator, checked.collect, checked.learn)
        self.epochs = checked.learn.epoch_per_collect
        self.clip_ratio = 0.0

    def follow_schedules(self, progress: Progress) -> dict[str, float]:
        self.clip_ratio = value_at(self.learn.clip_ratio, progress)
        return super().follow_schedules(progress) | {"train/clip_ratio": self.clip_ratio}

    def improve(self, batch: Batch, prepare_again: Callable[[], Batch]) -> None:
        for epoch in range(self.epochs):
            if epoch and self.learn.recompute_adv:
                batch = prepare_again()
            for index, minibatch in enumerate(self.minibatches(batch)):
                distribution, value = self.policy(*minibatch.inputs)
                log_prob = distribution.log_prob(minibatch.action)

                log_ratio = log_prob.detach() - minibatch.log_prob
                kl = losses.approximate_kl(log_ratio)
                self.record("policy/approx_kl", kl)
                self.record(
                    "policy/clip_fraction", losses.clip_fraction(log_ratio, self.clip_ratio)
                )
                # The first step is always taken: any KL so far comes from rows that were carried
                # over from the last rollout, and must not stall training for good.
                limit = self.learn.target_kl
                if limit is not None and (epoch or index) and kl > KL_MARGIN * limit:
                    return

                self.descend(
                    self.policy_loss(log_prob, minibatch),
                    self.value_loss(value, minibatch),
                    distribution,
                )

    def policy_loss(self, log_prob: Tensor, minibatch: Batch) -> Tensor:
        log_ratio = log_prob - minibatch.log_prob
        return losses.clipped_surrogate_loss(log_ratio, minibatch.advantage, self.clip_ratio)

    def value_loss(self, value: Tensor, minibatch: Batch) -> Tensor:
        limit = self.learn.value_clip
        if limit is None:
            return losses.value_loss(value, minibatch.returns)
        return losses.clipped_value_loss(value, minibatch.value, minibatch.returns, limit)
