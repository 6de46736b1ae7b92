"""What PPO and A2C share: schedules, targets from a rollout, and the total loss."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.metrics import UpdateMetrics, gaussian_metrics, target_metrics
from rl_pipeline.algos.reward_scaling import RewardScaler
from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.backends.autograd import AutogradBackend
from rl_pipeline.backends.base import Backend, LossSettings, Metrics
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.schema import CollectSettings, LearnSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.rollout import Bootstrap, Rollout
from rl_pipeline.envs.contract import ActionSpec
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.models.policy import MIN_RETURN_STD, Policy
from rl_pipeline.utils.state import Stateful

# For a policy that was trained elsewhere: see `ActorCritic.ease_in`.
WARMUP_STEPS = 200
CRITIC_WARMUP_UPDATES = 3


class Critic(Protocol):
    """A network whose outputs are returns, in units that can follow them."""

    value_scale: Normaliser

    def rescale_values(self, returns: Tensor) -> None: ...


class ActorCritic(Stateful):
    """The base of PPO and A2C. Its methods come in the order in which `update` calls them."""

    saved: ClassVar[tuple[str, ...]] = (
        "optimizer",
        "generator",
        "critic_optimizer",
        "reward_scaler",
        "returns_seen",
    )
    epochs = 1

    def __init__(
        self,
        policy: Policy,
        generator: torch.Generator,
        collect: CollectSettings,
        learn: LearnSettings,
    ) -> None:
        self.policy = policy
        self._critic: Critic = policy
        self.generator = generator
        self.collect = collect
        self.learn = learn
        self.n_sample = collect.n_sample
        self.bootstrap = Bootstrap(not learn.time_limit_is_done, true_endings=learn.ignore_done)
        self.entropy_weight = 0.0
        self.gaussian_entropy_share = 1.0  # of that weight, for the continuous actions
        self.update_metrics = UpdateMetrics()
        self.reward_scaler = RewardScaler(collect.discount_factor)
        self.returns_seen = Normaliser((), MIN_RETURN_STD)

        critic = policy.critic_parameters()
        self.critic_is_separate = learn.critic_learning_rate is not None
        left_out = set(critic if self.critic_is_separate else ())
        trained = [parameter for parameter in policy.parameters() if parameter not in left_out]
        self.optimizer = Optimizer(policy, trained, learn)
        self.critic_warmup_updates = learn.critic_warmup_updates
        self._eased_in: dict[str, bool] | None = (
            None  # the arguments of `ease_in`, if it was called
        )
        ever_trains_alone = self.critic_is_separate or learn.critic_warmup_updates > 0
        self.critic_optimizer = Optimizer(policy, critic if ever_trains_alone else (), learn)
        # A run puts a faster backend here, if one supports its settings.
        self.backend: Backend = AutogradBackend(policy, self.optimizer)

    def ease_in(self, has_critic: bool) -> None:
        """Start gently, since the policy was trained elsewhere and has a score to lose.

        A fresh Adam's first steps move every weight by the whole learning rate, however slight its
        gradient. And a critic that is yet to be fitted would mislead the actor.
        """
        self._eased_in = {"has_critic": has_critic}
        self.optimizer.warmup_steps = WARMUP_STEPS
        if not has_critic and not self.critic_warmup_updates:
            self.critic_warmup_updates = CRITIC_WARMUP_UPDATES
            critic = self.policy.critic_parameters()
            self.critic_optimizer = Optimizer(self.policy, critic, self.learn)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"eased_in": self._eased_in} if self._eased_in else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "eased_in" in state:
            self.ease_in(**state["eased_in"])
        super().load_state_dict(state)

    def follow_schedules(self, progress: Progress) -> None:
        learn = self.learn
        self.optimizer.learning_rate = value_at(learn.learning_rate, progress)
        self.critic_optimizer.learning_rate = self.optimizer.learning_rate
        if learn.critic_learning_rate is not None:
            self.critic_optimizer.learning_rate = value_at(learn.critic_learning_rate, progress)
        self.entropy_weight = value_at(learn.entropy_weight, progress)
        if learn.entropy_per_branch:
            factor, self.gaussian_entropy_share = _beta_conversion(self.policy.spec.action)
            self.entropy_weight *= factor
        self.update_metrics.record({"train/learning_rate": self.optimizer.learning_rate})
        self.update_metrics.record({"train/entropy_weight": self.entropy_weight})

    def scaled_reward(self, rollout: Rollout) -> NDArray[np.float32]:
        """[rows] the rewards to learn from. Call it once for each rollout."""
        reward = self._reward_in(rollout)
        return self.reward_scaler.scale(rollout, reward) if self.collect.reward_scaling else reward

    def _reward_in(self, rollout: Rollout) -> NDArray[np.float32]:
        return rollout["reward"]

    def make_batch(self, rollout: Rollout, reward: NDArray[np.float32]) -> Batch:
        """The rollout's steps with their advantages, and with targets in the critic's own units."""
        batch = rollout.batch(
            self.policy,
            self.collect.discount_factor,
            self.collect.gae_lambda,
            reward=reward,
            value_lambda=self.collect.value_lambda,
            **self._estimates(rollout),
        )
        self.update_metrics.record(target_metrics(batch))
        if self.learn.adv_norm == "rollout":
            batch = replace(batch, advantage=losses.standardise(batch.advantage))
        return self._in_critic_units(batch)

    def _estimates(self, rollout: Rollout) -> dict[str, Any]:
        """What the critic makes of each row, as arguments of `Rollout.batch`."""
        return {"value": self.backend.values(rollout)}

    def _in_critic_units(self, batch: Batch) -> Batch:
        """With `value_norm`, the units also move to follow these returns."""
        scale = self._critic.value_scale
        kind = self.learn.value_norm_type if self.learn.value_norm else None
        if kind is None and scale.is_identity:
            return batch
        if kind == "popart":
            self._critic.rescale_values(batch.returns)
        scaled = replace(batch, value=scale(batch.value), returns=scale(batch.returns))
        if kind == "std":  # only afterwards, and with the mean left in
            self.returns_seen.update(batch.returns)
            scale.variance.copy_(self.returns_seen.variance)
        return scaled

    def train_critic_alone(self, batch: Batch, progress: Progress) -> None:
        """Fit the critic's own weights, if it has its own learning rate or is warming up."""
        if not (self.critic_is_separate or self.is_warming_up(progress)):
            return
        for _ in range(self.learn.critic_epoch_per_collect or self.epochs):
            for minibatch in batch.shuffled(self.learn.batch_size, self.generator):
                value = self.policy.critic(minibatch.observations, minibatch.memory)
                loss = losses.value_loss(value, minibatch.returns)
                self.critic_optimizer.backward(loss)
                self.record("train/critic_grad_norm", self.critic_optimizer.step())
                self.record("loss/value", loss)

    def is_warming_up(self, progress: Progress) -> bool:
        return progress.updates < self.critic_warmup_updates

    def minibatch_loss(self, minibatch: Batch) -> tuple[Tensor, Metrics]:
        """The loss that an optimizer step minimises, and its metrics."""
        if self.learn.adv_norm == "minibatch":
            minibatch = replace(minibatch, advantage=losses.standardise(minibatch.advantage))
        distribution, value = self.policy(*minibatch.inputs)
        log_prob = distribution.log_prob(minibatch.action)

        policy_loss = self.policy_loss(log_prob, minibatch)
        value_loss = self.value_loss(value, minibatch)
        entropy = distribution.entropy().mean()
        bonus = entropy
        if self.gaussian_entropy_share != 1:
            bonus = (
                entropy - (1 - self.gaussian_entropy_share) * distribution.gaussian_entropy().mean()
            )
        total = policy_loss + self._value_weight * value_loss - self.entropy_weight * bonus

        return total, {
            "loss/policy": policy_loss.detach(),
            "loss/value": value_loss.detach(),
            "policy/entropy": entropy.detach(),
            **self.drift_metrics(log_prob.detach(), minibatch),
            **gaussian_metrics(distribution),
        }

    @property
    def _value_weight(self) -> float:
        """Of the policy's own critic, which is left alone if another stands in for it."""
        return self.learn.value_weight if self._critic is self.policy else 0.0

    def loss_settings(self) -> LossSettings:
        """`minibatch_loss` as numbers, for a backend that has it compiled in."""
        return LossSettings(
            value_weight=self._value_weight,
            has_critic=self._critic is self.policy,
            entropy_weight=self.entropy_weight,
            standardises_advantages=self.learn.adv_norm == "minibatch",
            gaussian_entropy_share=self.gaussian_entropy_share,
        )

    def policy_loss(self, log_prob: Tensor, minibatch: Batch) -> Tensor:
        """The actor's loss, given [N] log-probabilities of the actions under the present policy."""
        raise NotImplementedError

    def value_loss(self, value: Tensor, minibatch: Batch) -> Tensor:
        """The critic's loss before its weight, given its [N] outputs."""
        raise NotImplementedError

    def drift_metrics(self, log_prob: Tensor, minibatch: Batch) -> Metrics:
        """How far the policy has moved from the one that collected the minibatch."""
        return {}

    def record(self, name: str, value: Tensor) -> None:
        """Log a scalar, averaged over this update."""
        self.update_metrics.record({name: value.detach()})

    def finish_update(self, progress: Progress) -> dict[str, float]:
        self.policy.keep_std_in_bounds()
        return self.update_metrics.finish(progress)


def _beta_conversion(action: ActionSpec) -> tuple[float, float]:
    """The factor from ML-Agents' beta to an entropy weight, and the continuous actions' share.

    It averages the policy loss over C continuous actions and B branches, where we sum, so its loss
    is ours over C + B. Its entropy is a sum over the branches, but a mean over the C actions.
    """
    if not action.branches:
        return 1, 1.0
    return action.continuous + len(action.branches), 1 / max(action.continuous, 1)
