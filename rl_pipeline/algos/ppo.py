"""Proximal Policy Optimisation (Schulman et al., 2017)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.algos.reuse import RecentRollouts
from rl_pipeline.algos.schedules import END, Progress, count_at, value_at
from rl_pipeline.backends.base import Loss, LossSettings, Metrics
from rl_pipeline.config.schedules import largest_count
from rl_pipeline.config.schema import PPOLearnSettings, PPOSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.models.cost import training_flops
from rl_pipeline.models.policy import Policy

KL_MARGIN = 1.5  # as in Spinning Up and Stable-Baselines3, so that their target_kl carries over
FEWEST_EPOCHS = 3  # that max_megaflops leaves
DRIFT_METRICS = ("policy/approx_kl", "policy/clip_fraction")


class PPO(ActorCritic):
    """PPO: several epochs over each rollout, with the policy kept near the one that collected it.

    Every backend runs `update`. The fused backend has a compiled copy of the losses, so to change
    one, subclass PPO or run with learner=autograd.
    """

    learn: PPOLearnSettings
    _schema: ClassVar[type[PPOSettings]] = PPOSettings

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = self._schema(**settings)
        super().__init__(policy, generator, checked.collect, checked.learn)
        self.most_epochs, self.reused_rollouts = _affordable(policy, checked.learn)
        self.recent = RecentRollouts(self.reused_rollouts)
        self.epochs = self._epochs_at(END)  # for signals and cloning, which follow no schedule
        self.clip_ratio = 0.0

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        self.follow_schedules(progress)
        streams = self.reward_streams(rollout)  # the env's, and any learnt signal's
        steps, streams = self.recent.add(rollout, streams, self.policy, self.backend)  # any reused
        batch = self.make_batch(steps, streams)  # with values, advantages and returns
        self.train_critic_alone(batch, progress)  # only if the config asks for it
        if self.is_warming_up(progress):
            return self.finish_update(rollout, progress)

        loss = Loss(self.minibatch_loss, self.loss_settings())
        for epoch in range(self.epochs):
            if epoch > 0 and self.learn.recompute_adv:
                batch = self.make_batch(steps, streams)
            shuffled, minibatches = self.shuffle(batch)
            for minibatch in minibatches:
                metrics = self.compute_gradient(shuffled, minibatch, loss)
                if self.has_passed_kl_limit(metrics):
                    self.update_metrics.record({name: metrics[name] for name in DRIFT_METRICS})
                    return self.finish_update(rollout, progress)
                grad_norm = self.backend.optimizer_step()
                self.update_metrics.record({**metrics, "train/grad_norm": grad_norm})
        return self.finish_update(rollout, progress)

    def has_passed_kl_limit(self, metrics: Metrics) -> bool:
        # The first step is always taken: any KL so far comes from rows that were carried over from
        # the last rollout, and must not stall training for good.
        if self.learn.target_kl is None or self.update_metrics.optimizer_steps == 0:
            return False
        return bool(metrics["policy/approx_kl"] > KL_MARGIN * self.learn.target_kl)

    def policy_loss(self, log_prob: Tensor, minibatch: Batch) -> Tensor:
        log_ratio = log_prob - minibatch.log_prob
        return losses.clipped_surrogate_loss(log_ratio, minibatch.advantage, self.clip_ratio)

    def value_loss(self, value: Tensor, minibatch: Batch) -> Tensor:
        limit = self.learn.value_clip
        if limit is None:
            return losses.value_loss(value, minibatch.returns)
        return losses.clipped_value_loss(value, minibatch.value, minibatch.returns, limit)

    def drift_metrics(self, log_prob: Tensor, minibatch: Batch) -> Metrics:
        log_ratio = log_prob - minibatch.log_prob
        return {
            "policy/approx_kl": losses.approximate_kl(log_ratio),
            "policy/clip_fraction": losses.clip_fraction(log_ratio, self.clip_ratio),
        }

    def loss_settings(self) -> LossSettings:
        shared = super().loss_settings()
        value_clip = self.learn.value_clip or math.inf
        return shared._replace(is_ppo=True, clip_ratio=self.clip_ratio, value_clip=value_clip)

    def follow_schedules(self, progress: Progress) -> None:
        super().follow_schedules(progress)
        self.epochs = self._epochs_at(progress)
        self.clip_ratio = value_at(self.learn.clip_ratio, progress)
        self.update_metrics.record({"train/clip_ratio": self.clip_ratio})

    def _epochs_at(self, progress: Progress) -> int:
        return min(count_at(self.learn.epoch_per_collect, progress), self.most_epochs)


def _affordable(policy: Policy, learn: PPOLearnSettings) -> tuple[int, int]:
    """The most epochs, and the rollouts to reuse. Reuse gives way first, as it takes memory too."""
    epochs = largest_count(learn.epoch_per_collect)
    if learn.max_megaflops is None:
        return epochs, learn.reused_rollouts
    passes = max(int(1e6 * learn.max_megaflops / max(training_flops(policy), 1)), FEWEST_EPOCHS)
    reused = min(learn.reused_rollouts, max(passes // epochs - 1, 0))
    return min(epochs, passes), reused
