"""Soft actor-critic (Haarnoja et al., 2018), for continuous, discrete and hybrid actions."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rl_pipeline.algos.entropy_weights import EntropyWeights
from rl_pipeline.algos.online import OnlineAlgorithm
from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import SACSettings
from rl_pipeline.data.replay import ReplayBuffer, Sample
from rl_pipeline.data.replay_batch import ReplayBatch, States, batch_of
from rl_pipeline.data.rollout import Bootstrap, Rollout
from rl_pipeline.models.distribution import SoftAction, one_hot_choices
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.q_network import QNetwork


def twin_critic_loss(values: Tensor, target: Tensor) -> Tensor:
    """(mean((Q1 - y)^2) + mean((Q2 - y)^2)) / 2, where `values` has a first axis for the twins"""
    return (values - target).square().mean()


def soft_actor_loss(value: Tensor, entropy_bonus: Tensor) -> Tensor:
    """-mean(Q + weight * entropy), for actions that the present policy chose"""
    return -(value + entropy_bonus).mean()


class SAC(OnlineAlgorithm):
    """SAC: two critics learn what actions are worth, and the actor seeks the best of those.

    The return includes a bonus for entropy. Every step goes to a replay buffer, and is learnt from
    many times. The policy's own critic is not used.
    """

    saved = (
        *("optimizer", "generator", "critic", "target_critic", "critic_optimizer"),
        *("entropy_weights", "entropy_optimizer", "_steps_owed"),
    )

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = SACSettings(**settings)
        self.collect = collect = checked.collect
        self.learn = learn = checked.learn
        self.n_sample = collect.n_sample
        self.generator = generator
        _require_squashing(policy)
        unused = set(policy.critic_parameters())
        actor = [parameter for parameter in policy.parameters() if parameter not in unused]
        super().__init__(policy, Optimizer(policy, actor, learn), Bootstrap())

        streams = len(policy.value_heads)
        self.critic = QNetwork(policy, streams, learn.critic_layer_norm).to(policy.device)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False).eval()
        self.critic_optimizer = Optimizer(self.critic, self.critic.parameters(), learn)
        self.entropy_weights = weights = EntropyWeights(policy.spec.action, learn).to(policy.device)
        self.entropy_optimizer = Optimizer(weights, weights.parameters(), learn)
        self.replay = ReplayBuffer(
            policy.spec, policy.settings.memory_size, collect.buffer_size, collect.buffer_megabytes
        )
        self.saves_replay = collect.save_replay_buffer
        self._steps_owed = {"policy": 0.0, "signals": 0.0}  # env steps not yet learnt from

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not self.learn.tune_entropy_weight:  # so the config's value holds, even a new one
            state = {**state, "entropy_weights": self.entropy_weights.state_dict()}
        super().load_state_dict(state)

    def take_critics(self, state: Mapping[str, Any]) -> bool:
        """From another SAC's state, with its entropy weights. False if they do not fit."""
        if _shapes(state["critic"]) != _shapes(self.critic.state_dict()):
            return False
        self.critic.load_state_dict(state["critic"])
        self.target_critic.load_state_dict(state["target_critic"])
        if self.learn.tune_entropy_weight:
            self.entropy_weights.load_state_dict(state["entropy_weights"])
        return True

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        learn = self.learn
        self.replay.add(rollout)
        self.signals.note_rollout(rollout)
        rate = value_at(learn.learning_rate, progress)
        for optimizer in (self.optimizer, self.critic_optimizer, self.entropy_optimizer):
            optimizer.learning_rate = rate
        self.update_metrics.record({"train/learning_rate": rate})
        self.update_metrics.record({"replay/steps": float(self.replay.size)})
        if self.is_warming_up(progress):
            return self.finish_update(rollout, progress)

        if self.signals:
            interval = learn.signal_steps_per_update or learn.steps_per_update
            for _ in range(self._gradient_steps_due("signals", rollout.steps, interval)):
                self.signals.train_on_replay(self.replay, self.generator, self.update_metrics)
        for _ in range(self._gradient_steps_due("policy", rollout.steps, learn.steps_per_update)):
            sample = self._draw()
            batch = batch_of(self.replay, sample, self.policy, self.collect.discount_factor)
            self.gradient_step(
                self.signals.add_streams(batch, self.replay, sample, self.update_metrics)
            )
        return self.finish_update(rollout, progress)

    def is_warming_up(self, progress: Progress) -> bool:
        return self.replay.size < min(self.collect.buffer_init_steps, self.replay.capacity)

    def gradient_step(self, batch: ReplayBatch) -> None:
        """One for the critics, then for the actor, and then for the entropy weights."""
        action = self.soft_action(batch.before)
        target = self.critic_target(batch)
        choices = one_hot_choices(batch.action, self.policy.spec.action.branches)
        values = self.critic(self._encode(batch.before), batch.action.continuous, choices)
        critic_loss = twin_critic_loss(values, target)
        self.critic_optimizer.backward(critic_loss)
        critic_grad_norm = self.critic_optimizer.step()

        with torch.no_grad():  # the actor's gradient comes only through its action
            features = self._encode(batch.before)
        worth = self.critic(features, action.continuous, action.probabilities).amin(dim=0)
        worth = self.signals.weighted_sum(worth, errors=target - values.detach().mean(dim=0))
        actor_loss = soft_actor_loss(worth, self.entropy_weights.bonus(action.entropies))
        self.optimizer.backward(actor_loss)
        grad_norm = self.optimizer.step()

        metrics = {
            "loss/value": critic_loss.detach(),
            "loss/policy": actor_loss.detach(),
            "policy/entropy": action.entropies.detach().sum(dim=1).mean(),
            "value/mean": values.detach()[:, 0].mean(),
            "train/grad_norm": grad_norm,
            "train/critic_grad_norm": critic_grad_norm,
            **self.entropy_weights.metrics(),
        }
        if self.learn.tune_entropy_weight:
            entropy_loss = self.entropy_weights.loss(action.entropies, batch.before.mask)
            self.entropy_optimizer.backward(entropy_loss)
            self.entropy_optimizer.step_unclipped()
            metrics["loss/entropy_weight"] = entropy_loss.detach()
        self.update_metrics.record(metrics)
        self._follow_the_critic()

    @torch.no_grad()
    def critic_target(self, batch: ReplayBatch) -> Tensor:
        """[streams, N] r + discount * (the lesser twin's value of the next action + its bonus)"""
        after = batch.after
        action = self.soft_action(after)
        features = self.target_critic.encode(after.inputs, after.memory)[after.lead_in :]
        future = self.target_critic(features, action.continuous, action.probabilities).amin(dim=0)
        future[0] += self.entropy_weights.bonus(action.entropies)
        return batch.reward + batch.discount * future

    def soft_action(self, states: States) -> SoftAction:
        features = self.policy.actor_features(states.inputs, states.memory)[states.lead_in :]
        return self.policy.distribution_from(features, states.mask).soft_action(self.generator)

    def _encode(self, states: States) -> Tensor:
        return self.critic.encode(states.inputs, states.memory)

    def _draw(self) -> Sample:
        count = self.learn.batch_size
        model = self.policy.settings
        if model.memory_size:
            return self.replay.sample_sequences(count, model.sequence_length, self.generator)
        return self.replay.sample(count, self.generator)

    def _gradient_steps_due(self, kind: str, env_steps: int, interval: float) -> int:
        count, self._steps_owed[kind] = divmod(self._steps_owed[kind] + env_steps, interval)
        return int(count)

    @torch.no_grad()
    def _follow_the_critic(self) -> None:
        pairs = zip(self.target_critic.parameters(), self.critic.parameters(), strict=True)
        for target, weight in pairs:
            target.lerp_(weight, self.learn.tau)
        for kept, statistic in zip(
            self.target_critic.buffers(), self.critic.buffers(), strict=True
        ):
            kept.copy_(statistic)


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in weights.items()}


def _require_squashing(policy: Policy) -> None:
    """The critics know nothing of actions beyond the bounds, where the entropy has no limit."""
    if policy.spec.action.continuous and policy.settings.bound_type != "squash":
        raise UserError(
            "SAC needs model.bound_type=squash for continuous actions, and does best with"
            " model.sigma_type=conditioned."
        )
