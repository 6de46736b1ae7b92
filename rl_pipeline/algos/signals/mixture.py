"""Adding the learnt signals' advantages to the env's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rl_pipeline.algos.metrics import UpdateMetrics, explained_variance
from rl_pipeline.algos.signals.signal import RewardSignal
from rl_pipeline.config.schema import CollectSettings
from rl_pipeline.data.batch import Batch, Target
from rl_pipeline.data.replay import ReplayBuffer, Sample
from rl_pipeline.data.replay_batch import ReplayBatch
from rl_pipeline.data.rollout import Floats, Rollout, Stream
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.utils.state import Stateful

LEAST_STD = 1e-4  # of advantages


class Signals(Stateful):
    """A policy's learnt signals, in the order of its value heads. There may be none.

    A step's advantage is the env's, plus each signal's times its weight. For a balanced signal,
    that weight makes its spread `strength` times the spread that the env's has had so far. So the
    signal leads while the env pays nothing, and gives way once it does.
    """

    saved = ("by_name", "env_advantages")

    def __init__(self, signals: Sequence[RewardSignal] = (), has_env_reward: bool = True) -> None:
        self.by_name = {signal.name: signal for signal in signals}
        self.has_env_reward = has_env_reward
        self.env_advantages = Normaliser((), LEAST_STD)

    def __len__(self) -> int:
        return len(self.by_name)

    def update(self, rollout: Rollout, metrics: UpdateMetrics) -> list[Stream]:
        return [signal.update(rollout, metrics) for signal in self.by_name.values()]

    def add_to(
        self,
        batch: Batch,  # of the env's reward alone
        rollout: Rollout,
        streams: Sequence[Stream],
        values: Floats,  # [signals, rows]
        collect: CollectSettings,
        metrics: UpdateMetrics,
    ) -> Batch:
        """With the whole advantage, and with each signal's targets in its reward's units."""
        if not self:
            return batch
        if self.has_env_reward:
            self.env_advantages.update(batch.advantage)
        rows = rollout.complete_rows()
        lambdas = (collect.gae_lambda, collect.value_lambda)
        total = batch.advantage
        targets = []
        for signal, stream, value in zip(self.by_name.values(), streams, values, strict=True):
            arrays = (value, *rollout.advantages_and_returns(stream, value, *lambdas))
            old, advantage, returns = (torch.from_numpy(a[rows]).to(total.device) for a in arrays)
            advantage = self._weight(signal, advantage) * advantage
            total = total + advantage
            targets.append(Target(old, returns))
            seen = {
                "advantage_std": float(advantage.std(correction=0)),
                "value_mean": float(old.mean()),
                "explained_variance": explained_variance(targets[-1]),
            }
            metrics.record(seen, signal.name)
        return replace(batch, advantage=total, signal_targets=tuple(targets))

    # For an algorithm that learns from a replay buffer.

    def note_rollout(self, rollout: Rollout) -> None:
        for signal in self.by_name.values():
            signal.note_rollout(rollout)

    def train_on_replay(
        self, replay: ReplayBuffer, generator: torch.Generator, metrics: UpdateMetrics
    ) -> None:
        """One gradient step for each signal's model."""
        for signal in self.by_name.values():
            assert signal.batch_size is not None
            sample = replay.sample(signal.batch_size, generator)
            signal.gradient_step(replay.transitions(sample), metrics)

    def add_streams(
        self, batch: ReplayBatch, replay: ReplayBuffer, sample: Sample, metrics: UpdateMetrics
    ) -> ReplayBatch:
        """With each signal's rewards, as its model now gives them, and its discounts."""
        if not self:
            return batch
        transitions = replay.transitions(sample)
        is_terminal = replay.columns["is_terminal"][sample.row]
        rewards = []
        discounts = []
        for signal in self.by_name.values():
            rewards.append(
                signal.rewards(signal.score(transitions), transitions, is_terminal, metrics)
            )
            goes_on = ~is_terminal if signal.settings.episodic else sample.next_row != sample.row
            discounts.append(signal.settings.discount_factor * goes_on)
        return batch._replace(
            reward=torch.cat([batch.reward, batch.reward.new_tensor(np.stack(rewards))]),
            discount=torch.cat([batch.discount, batch.discount.new_tensor(np.stack(discounts))]),
        )

    def weighted_sum(self, values: Tensor, errors: Tensor) -> Tensor:
        """[N] of [streams, N]. The critics' errors stand in for advantages in setting weights."""
        total = values[0]
        if self and self.has_env_reward:
            self.env_advantages.update(errors[0])
        for stream, signal in enumerate(self.by_name.values(), start=1):
            total = total + self._weight(signal, errors[stream]) * values[stream]
        return total

    def _weight(self, signal: RewardSignal, advantage: Tensor) -> float:
        if not signal.settings.balanced:  # its rewards have its strength in them
            return 1.0
        spread = max(float(advantage.std(correction=0)), LEAST_STD)
        return signal.settings.strength * float(self.env_advantages.std) / spread
