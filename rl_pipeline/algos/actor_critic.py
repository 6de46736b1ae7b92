"""What PPO and A2C share: schedules, targets from a rollout, and the total loss."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.advantages import PeakScaler, value_offset
from rl_pipeline.algos.base import EarlyEnd
from rl_pipeline.algos.metrics import gaussian_metrics, target_metrics
from rl_pipeline.algos.minibatches import deal, standardise_each
from rl_pipeline.algos.online import OnlineAlgorithm
from rl_pipeline.algos.reward_scaling import RewardScaler
from rl_pipeline.algos.schedules import END, Progress, batch_size_at, count_at, value_at
from rl_pipeline.backends.base import Loss, LossSettings, Metrics
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.backends.peers import ALONE
from rl_pipeline.config.schedules import largest_count
from rl_pipeline.config.schema import CollectSettings, LearnSettings
from rl_pipeline.data.batch import Batch, Indices, Target
from rl_pipeline.data.rollout import Bootstrap, Floats, Rollout, Rows, Stream
from rl_pipeline.envs.contract import ActionSpec
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.value_head import MIN_RETURN_STD

# For a policy that was trained elsewhere: see `ActorCritic.ease_in`.
WARMUP_STEPS = 200
CRITIC_WARMUP_UPDATES = 3
LARGEST_IMPORTANCE = 2.0  # so that no one step of an older policy can outweigh the rest


class Critic(Protocol):
    """A network whose outputs are returns, in units that can follow them."""

    value_scale: Normaliser

    def rescale_values(self, returns: Tensor) -> None: ...


class ActorCritic(OnlineAlgorithm):
    """The base of PPO and A2C. Its methods come in the order in which `update` calls them."""

    saved: ClassVar[tuple[str, ...]] = (
        "optimizer",
        "generator",
        "critic_optimizer",
        "reward_scaler",
        "returns_seen",
    )

    def __init__(
        self,
        policy: Policy,
        generator: torch.Generator,
        collect: CollectSettings,
        learn: LearnSettings,
    ) -> None:
        self._critic: Critic = policy
        self.peers = ALONE  # a run over several processes puts them here
        self.generator = generator
        self.collect = collect
        self.learn = learn
        self.n_sample = largest_count(collect.n_sample)
        self.batch_size = batch_size_at(learn.batch_size, END)
        self.entropy_weight = 0.0
        self.gaussian_entropy_share = 1.0  # of that weight, for the continuous actions
        self.reward_scaler = RewardScaler(collect.discount_factor)
        self.returns_seen = Normaliser((), MIN_RETURN_STD)
        self.peak_scaler = PeakScaler()

        critic = policy.critic_parameters()
        self.critic_is_separate = learn.critic_learning_rate is not None
        left_out = set(critic if self.critic_is_separate else ())
        trained = [parameter for parameter in policy.parameters() if parameter not in left_out]
        bootstrap = Bootstrap(not learn.time_limit_is_done, true_endings=learn.ignore_done)
        super().__init__(policy, Optimizer(policy, trained, learn), bootstrap)
        self.critic_warmup_updates = learn.critic_warmup_updates
        self._eased_in: dict[str, bool] | None = (
            None  # the arguments of `ease_in`, if it was called
        )
        ever_trains_alone = self.critic_is_separate or learn.critic_warmup_updates > 0
        self.critic_optimizer = Optimizer(policy, critic if ever_trains_alone else (), learn)

    def ease_in(self, has_critic: bool) -> None:
        """Start gently, since the policy was trained elsewhere and has a score to lose.

        A fresh Adam's first steps move every weight by the whole learning rate, however slight its
        gradient. And a critic that is yet to be fitted would mislead the actor.
        """
        self._eased_in = {"has_critic": has_critic}
        self.optimizer.warmup_steps = WARMUP_STEPS
        if self.cloning is not None:
            self.cloning.optimizer.warmup_steps = WARMUP_STEPS
        if not has_critic and not self.critic_warmup_updates:
            self.critic_warmup_updates = CRITIC_WARMUP_UPDATES
            critic = self.policy.critic_parameters()
            self.critic_optimizer = Optimizer(self.policy, critic, self.learn)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"peak_scaler": self.peak_scaler.state_dict()}
        return state | ({"eased_in": self._eased_in} if self._eased_in else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "eased_in" in state:
            self.ease_in(**state["eased_in"])
        if "peak_scaler" in state:  # which older checkpoints lack
            self.peak_scaler.load_state_dict(state["peak_scaler"])
        super().load_state_dict(state)

    def early_end(self, progress: Progress) -> EarlyEnd | None:
        if isinstance(self.collect.n_sample, int):
            return None
        return EarlyEnd(count_at(self.collect.n_sample, progress), self.collect.min_horizon)

    def follow_schedules(self, progress: Progress) -> None:
        learn = self.learn
        self.batch_size = batch_size_at(learn.batch_size, progress)
        self.peak_scaler.decay()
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

    def reward_streams(self, rollout: Rollout) -> list[Stream]:
        """The env's, and then each signal's. Call it once for each rollout: the signals learn."""
        reward = self._reward_in(rollout)
        if self.collect.reward_scaling:
            reward = self.reward_scaler.scale(rollout, reward, self.peers)
        own = Stream(reward, self._links_in(rollout), self.collect.discount_factor)
        return [own, *self.signals.update(rollout, self.update_metrics)]

    def _reward_in(self, rollout: Rollout) -> NDArray[np.float32]:
        return rollout["reward"]

    def _links_in(self, rollout: Rollout) -> Rows:
        return rollout["next_row"]

    def make_batch(self, rollout: Rollout, streams: list[Stream]) -> Batch:
        """The rollout's steps with their advantages, and with targets in the critic's own units."""
        collect = self.collect
        own, *learnt = streams
        values, baseline = self._estimates(rollout)
        if not self.signals.has_env_reward:  # so that its head adds no noise to the advantages
            values[0] = 0
            baseline = None
        elif self.learn.centre_values:
            offset = value_offset(own, values[0], rollout.complete_rows(), self.peers)
            self._critic.value_scale.mean += offset  # which moves all that the critic predicts
            values[0] += offset
            if baseline is not None:
                baseline += offset
        is_built_in = type(self).__module__.startswith("rl_pipeline.")
        batch = rollout.batch(
            self.policy,
            own.discount_factor,
            collect.gae_lambda,
            reward=own.reward,
            value_lambda=collect.value_lambda,
            value=values[0],
            baseline=baseline,
            next_row=own.next_row,
            shares_observations=is_built_in,  # a subclass may change or keep its batch
        )
        self.update_metrics.record(target_metrics(batch, self.peers))
        batch = self.signals.add_to(
            batch, rollout, learnt, values[1:], collect, self.update_metrics
        )
        if self.learn.adv_norm in ("rollout", "peak"):
            scale = self.peak_scaler.scale if self.learn.adv_norm == "peak" else losses.standardise
            whole = self.peers.join(batch.advantage)
            batch = replace(batch, advantage=scale(batch.advantage, whole))
        if rollout.importance is not None:
            weight = rollout.importance[rollout.complete_rows()].clip(max=LARGEST_IMPORTANCE)
            batch = replace(batch, advantage=batch.advantage * batch.advantage.new_tensor(weight))
        return self._in_critic_units(batch)

    def _estimates(self, rollout: Rollout) -> tuple[Floats, Floats | None]:
        """Each head's values [heads, rows], and any other baseline for the env's reward [rows]."""
        return self.backend.values(rollout), None

    def _in_critic_units(self, batch: Batch) -> Batch:
        """With `value_norm`, the units also move to follow these returns."""
        learn = self.learn
        own, *learnt = batch.targets
        own = self._rescaled(own, self._critic, learn.value_norm_type if learn.value_norm else None)
        heads = self.policy.value_heads[1:]
        for index, signal in enumerate(self.signals.by_name.values()):
            kind = "popart" if learn.value_norm or signal.settings.balanced else None
            learnt[index] = self._rescaled(learnt[index], heads[index], kind)
        return replace(batch, value=own.value, returns=own.returns, signal_targets=tuple(learnt))

    def _rescaled(self, target: Target, critic: Critic, kind: str | None) -> Target:
        scale = critic.value_scale
        if kind is None and scale.is_identity:
            return target
        if kind == "popart":
            critic.rescale_values(self.peers.join(target.returns))
        scaled = Target(scale(target.value), scale(target.returns))
        if kind == "std":  # only afterwards, and with the mean left in
            self.returns_seen.update(self.peers.join(target.returns))
            scale.variance.copy_(self.returns_seen.variance)
        return scaled

    def train_critic_alone(self, batch: Batch, progress: Progress) -> None:
        """Fit the critic's own weights, if it has its own learning rate or is warming up."""
        heads = self._value_heads
        if not (heads and (self.critic_is_separate or self.is_warming_up(progress))):
            return
        for _ in range(self.learn.critic_epoch_per_collect or self.epochs):
            for indices in deal(batch, self.batch_size, self.generator, self.peers):
                steps = len(indices.rows)
                minibatch = batch.take(*(indices if steps else batch.first_step()))
                values = self.policy.every_critic(minibatch.observations, minibatch.memory)
                targets = minibatch.targets
                loss = _mean([losses.value_loss(values[i], targets[i].returns) for i in heads])
                self.critic_optimizer.backward(loss)
                gradient = self.critic_optimizer.gradient()
                metrics = self.peers.average(gradient, {"loss/value": loss.detach()}, steps)
                self.record("train/critic_grad_norm", self.critic_optimizer.step())
                self.update_metrics.record(metrics)

    def is_warming_up(self, progress: Progress) -> bool:
        return progress.updates < self.critic_warmup_updates

    def shuffle(self, batch: Batch) -> tuple[Batch, list[Indices]]:
        """One epoch's minibatches, and the batch to take them from."""
        minibatches = deal(batch, self.batch_size, self.generator, self.peers)
        if self.learn.adv_norm == "minibatch" and not self._loss_standardises:
            batch = standardise_each(batch, minibatches, self.peers)
        return batch, minibatches

    @property
    def _loss_standardises(self) -> bool:
        """With several processes it cannot, since it sees only a part of its minibatch."""
        return self.learn.adv_norm == "minibatch" and self.peers.size == 1

    def compute_gradient(self, batch: Batch, minibatch: Indices, loss: Loss) -> Metrics:
        """The backend keeps it, as the mean over every process's steps of this minibatch."""
        if self.peers.size == 1:
            return self.backend.compute_gradient(batch, minibatch, loss)
        steps = len(minibatch.rows)  # with none, any step will do: it counts for nothing
        own = self.backend.compute_gradient(batch, minibatch if steps else batch.first_step(), loss)
        return self.peers.average(self.backend.gradient(), own, steps)

    def minibatch_loss(self, minibatch: Batch) -> tuple[Tensor, Metrics]:
        """The loss that an optimizer step minimises, and its metrics."""
        if self._loss_standardises:
            minibatch = replace(minibatch, advantage=losses.standardise(minibatch.advantage))
        distribution, values = self.policy.with_every_value(*minibatch.inputs)
        log_prob = distribution.log_prob(minibatch.action)

        policy_loss = self.policy_loss(log_prob, minibatch)
        value_loss = self._mean_value_loss(values, minibatch)
        entropy = distribution.entropy().mean()
        bonus = entropy
        if self.gaussian_entropy_share != 1:
            bonus = (
                entropy - (1 - self.gaussian_entropy_share) * distribution.gaussian_entropy().mean()
            )
        total = policy_loss + self.learn.value_weight * value_loss - self.entropy_weight * bonus

        return total, {
            "loss/policy": policy_loss.detach(),
            "loss/value": value_loss.detach(),
            "policy/entropy": entropy.detach(),
            **self.drift_metrics(log_prob.detach(), minibatch),
            **gaussian_metrics(distribution),
        }

    @property
    def _value_heads(self) -> range:
        """Those of the policy's that are trained. The env's is not, if another critic stands in."""
        return range(0 if self._critic is self.policy else 1, 1 + len(self.signals))

    def _mean_value_loss(self, values: list[Tensor], minibatch: Batch) -> Tensor:
        each_head = [minibatch]
        each_head += [replace(minibatch, **each._asdict()) for each in minibatch.signal_targets]
        each_loss = [self.value_loss(values[head], each_head[head]) for head in self._value_heads]
        return _mean(each_loss or [values[0].new_zeros(())])

    def loss_settings(self) -> LossSettings:
        """`minibatch_loss` as numbers, for a backend that has it compiled in."""
        return LossSettings(
            value_weight=self.learn.value_weight,
            value_heads=(self._value_heads.start, self._value_heads.stop),
            entropy_weight=self.entropy_weight,
            standardises_advantages=self._loss_standardises,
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


def _mean(scalars: list[Tensor]) -> Tensor:
    return scalars[0] if len(scalars) == 1 else torch.stack(scalars).mean()


def _beta_conversion(action: ActionSpec) -> tuple[float, float]:
    """The factor from ML-Agents' beta to an entropy weight, and the continuous actions' share.

    It averages the policy loss over C continuous actions and B branches, where we sum, so its loss
    is ours over C + B. Its entropy is a sum over the branches, but a mean over the C actions.
    """
    if not action.branches:
        return 1, 1.0
    return action.continuous + len(action.branches), 1 / max(action.continuous, 1)
