"""One learnt stream of rewards: scoring a rollout with a reward model, and training the model."""

import logging

import numpy as np
import torch
from numpy.typing import NDArray

from rl_pipeline.algos.metrics import UpdateMetrics
from rl_pipeline.algos.signals.model import RewardModel
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.schema import OptimizerSettings
from rl_pipeline.config.signal_schema import SignalSettings
from rl_pipeline.data.batch import minibatch_count
from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Floats, Rollout, Stream
from rl_pipeline.data.transitions import Transitions, transitions_in
from rl_pipeline.utils.state import Stateful

ROWS_AT_ONCE = 1024
LARGEST_BALANCED_REWARD = 10.0  # in root mean squares
PLAIN_ADAM = OptimizerSettings(
    batch_size=None,
    optimizer="adam",
    learning_rate=0.0,
    betas=None,
    eps=1e-8,
    entropy_weight=0.0,
    grad_clip_value=None,
)

logger = logging.getLogger(__name__)


class RewardSignal(Stateful):
    """A reward model, with its optimizer and its settings."""

    saved = ("model", "optimizer", "generator")

    def __init__(
        self, model: RewardModel, settings: SignalSettings, epochs: int, batch_size: int | None
    ) -> None:
        """`epochs` and `batch_size` are the algorithm's, for where the settings have none."""
        self.name = settings.name
        self.model = model.to(model.device)
        self.settings = settings
        self.generator = model.generator
        self.optimizer = Optimizer(model, model.parameters(), PLAIN_ADAM)
        self.optimizer.learning_rate = settings.learning_rate
        self._epochs = settings.epoch_per_collect or epochs
        self.batch_size = settings.batch_size or batch_size
        self._steps_lost_by_ending = 0.0  # as of the latest rollout

    def update(self, rollout: Rollout, metrics: UpdateMetrics) -> Stream:
        """Learn from a rollout, and give its rewards."""
        settings = self.settings
        transitions = self.note_rollout(rollout)
        reward = np.zeros(rollout.size, np.float32)
        if len(transitions.row):
            raw = self._score_and_train(transitions, metrics)
            is_terminal = rollout["next_row"][transitions.row] == NO_ROW
            reward[transitions.row] = self.rewards(raw, transitions, is_terminal, metrics)
        next_row = rollout["next_row"] if settings.episodic else rollout.links_past_endings()
        return Stream(reward, next_row, settings.discount_factor)

    def note_rollout(self, rollout: Rollout) -> Transitions:
        """Take in a new rollout's statistics, and give those of its steps that can be scored."""
        transitions = transitions_in(rollout, self.model.needs_next_observation)
        if not len(transitions.row):
            logger.warning(f"The env gives no observation after any step, which {self.name} needs.")
            return transitions
        self.model.update_statistics(transitions)
        if not self.settings.episodic:
            discount = self.settings.discount_factor
            self._steps_lost_by_ending = self.model.steps_lost_by_ending(rollout, discount)
        return transitions

    def rewards(
        self,
        raw: Floats,
        transitions: Transitions,
        is_terminal: NDArray[np.bool_],
        metrics: UpdateMetrics,
    ) -> Floats:
        """[N] from the model's `score` for each of these steps, which are scaled together."""
        scaled = self._scaled(self.model.adjusted(raw, transitions))
        metrics.record({"raw_reward": float(raw.mean())}, self.name)
        metrics.record({"reward": float(scaled.mean())}, self.name)
        if self.settings.episodic:
            return scaled
        # Where no ending stops it, a constant changes no policy's rank. Without one, the value
        # head need not first climb to a hundred times the reward.
        centred = scaled - scaled.mean()
        centred[is_terminal] -= self._steps_lost_by_ending * scaled.mean()
        return centred

    def gradient_step(self, transitions: Transitions, metrics: UpdateMetrics) -> None:
        loss, seen = self.model.loss(self.model.steps(transitions))
        self.optimizer.backward(loss)
        self.optimizer.step_unclipped()
        metrics.record(seen, self.name)

    def _score_and_train(self, transitions: Transitions, metrics: UpdateMetrics) -> Floats:
        # An untrained model's output says nothing of the steps.
        if self.model.learns_first or not self.optimizer.steps:
            self._train(transitions, metrics)
            return self.score(transitions)
        raw = self.score(transitions)
        self._train(transitions, metrics)
        return raw

    def _scaled(self, raw: Floats) -> Floats:
        if not self.settings.balanced:
            return np.minimum(self.settings.strength * raw, self.model.largest_reward)
        size = float(np.sqrt(np.square(raw, dtype=np.float64).mean()))
        return np.minimum(raw / (size or 1.0), LARGEST_BALANCED_REWARD)

    @torch.no_grad()
    def score(self, transitions: Transitions) -> Floats:
        count = len(transitions.row)
        pieces = np.array_split(np.arange(count), count // ROWS_AT_ONCE + 1)
        rewards = [self.model.reward(self.model.steps(transitions.take(each))) for each in pieces]
        raw = torch.cat(rewards).cpu().numpy()
        if not np.isfinite(raw).all():
            raise FloatingPointError(
                f"The {self.name} reward is NaN or infinity. Try a lower"
                f" reward.{self.name}.learning_rate, or reward.{self.name}.obs_scaling=std."
            )
        return raw

    def _train(self, transitions: Transitions, metrics: UpdateMetrics) -> None:
        count = len(transitions.row)
        for _ in range(self._epochs):
            order = torch.randperm(count, generator=self.generator).numpy()
            for chosen in np.array_split(order, minibatch_count(count, self.batch_size)):
                self.gradient_step(transitions.take(chosen), metrics)
