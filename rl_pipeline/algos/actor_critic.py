"""What PPO and A2C share: targets from a rollout, minibatches, and the gradient step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.learner import Learner
from rl_pipeline.algos.reward_scaling import RewardScaler
from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.schema import CollectSettings, LearnSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.rollout import Bootstrap, Rollout
from rl_pipeline.models.distribution import ActionDistribution
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.models.policy import MIN_RETURN_STD, Policy


class ActorCritic(Learner):
    saved = (*Learner.saved, "critic_optimizer", "reward_scaler", "returns_seen")
    learn: LearnSettings
    epochs = 1

    def __init__(
        self,
        policy: Policy,
        generator: torch.Generator,
        collect: CollectSettings,
        learn: LearnSettings,
    ) -> None:
        self.critic_is_separate = learn.critic_learning_rate is not None
        apart = set(policy.critic_parameters() if self.critic_is_separate else ())
        together = [weight for weight in policy.parameters() if weight not in apart]
        super().__init__(policy, generator, learn, Optimizer(together, learn))
        learns_alone = self.critic_is_separate or learn.critic_warmup_updates
        self.critic_optimizer = Optimizer(policy.critic_parameters() if learns_alone else (), learn)
        self.collect = collect
        self.n_sample = collect.n_sample
        self.bootstrap = Bootstrap(not learn.time_limit_is_done, true_endings=learn.ignore_done)
        self.reward_scaler = RewardScaler(collect.discount_factor)
        self.returns_seen = Normaliser((), MIN_RETURN_STD)

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        scheduled = self.follow_schedules(progress)
        prepare = partial(self.prepare, rollout, self.reward_of(rollout))
        batch = prepare()
        is_warming_up = progress.updates < self.learn.critic_warmup_updates
        if self.critic_is_separate or is_warming_up:
            self.improve_critic(batch)
        if not is_warming_up:
            self.improve(batch, prepare)
        return self.finish_update(progress) | scheduled

    def improve(self, batch: Batch, prepare_again: Callable[[], Batch]) -> None:
        """The algorithm itself."""
        raise NotImplementedError

    def improve_critic(self, batch: Batch) -> None:
        """The critic's own weights alone, on the plain squared error."""
        for _ in range(self.learn.critic_epoch_per_collect or self.epochs):
            for minibatch in self.minibatches(batch):
                value = self.policy.critic(minibatch.observations, minibatch.memory)
                loss = losses.value_loss(value, minibatch.returns)
                self.record("train/critic_grad_norm", self.critic_optimizer.descend(loss))
                self.record("loss/value", loss)

    def follow_schedules(self, progress: Progress) -> dict[str, float]:
        own_rate = self.learn.critic_learning_rate
        rate = self.learn.learning_rate if own_rate is None else own_rate
        self.critic_optimizer.learning_rate = value_at(rate, progress)
        scheduled = super().follow_schedules(progress)
        if self.learn.entropy_per_branch:  # ML-Agents averages the policy loss over them; we sum
            action = self.policy.spec.action
            self.entropy_weight *= len(action.branches) + (action.continuous > 0)
        return scheduled | {"train/entropy_weight": self.entropy_weight}

    def reward_of(self, rollout: Rollout) -> NDArray[np.float32]:
        scaled = self.collect.reward_scaling
        return self.reward_scaler.scale(rollout) if scaled else rollout["reward"]

    def prepare(self, rollout: Rollout, reward: NDArray[np.float32]) -> Batch:
        """The rollout's steps with their advantages, and values in the critic's own units."""
        collect = self.collect
        batch = rollout.batch(
            self.policy, collect.discount_factor, collect.gae_lambda, reward, collect.value_lambda
        )
        self.record(
            "value/explained_variance", losses.explained_variance(batch.value, batch.returns)
        )
        self.record("value/mean", batch.value.mean())
        self.record("value/target_mean", batch.returns.mean())
        self.record("advantage/mean", batch.advantage.mean())
        self.record("advantage/std", batch.advantage.std(correction=0))

        if self.learn.adv_norm == "rollout":
            batch = replace(batch, advantage=losses.standardise(batch.advantage))
        value, returns = self.to_critic_units(batch.value, batch.returns)
        return replace(batch, value=value, returns=returns)

    def to_critic_units(self, value: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
        """With `value_norm`, the units also move to follow these returns."""
        kind, scale = self.learn.value_norm and self.learn.value_norm_type, self.policy.value_scale
        if kind == "popart":
            self.policy.rescale_values(returns)
        scaled = scale(value), scale(returns)
        if kind == "std":  # only afterwards, and with the mean left in
            self.returns_seen.update(returns)
            scale.variance.copy_(self.returns_seen.variance)
        return scaled

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        for minibatch in batch.shuffled(self.learn.batch_size, self.generator):
            if self.learn.adv_norm == "minibatch":
                minibatch = replace(minibatch, advantage=losses.standardise(minibatch.advantage))
            yield minibatch

    def descend(
        self, policy_loss: Tensor, value_loss: Tensor, distribution: ActionDistribution
    ) -> None:
        """One gradient step on the three terms together."""
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.learn.value_weight * value_loss - self.entropy_weight * entropy
        self.record("train/grad_norm", self.optimizer.descend(loss))
        self.record("loss/policy", policy_loss)
        self.record("loss/value", value_loss)
        self.record("policy/entropy", entropy)
        self.record_gaussian(distribution)
