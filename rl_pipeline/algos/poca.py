"""MA-POCA: PPO for groups whose members come and go (Cohen et al., 2022)."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.ppo import PPO
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.schema import POCALearnSettings, POCASettings
from rl_pipeline.data.batch import Batch, minibatch_count
from rl_pipeline.data.groups import NO_GROUP, GroupRollout
from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Floats, Rollout, Rows
from rl_pipeline.envs.contract import select
from rl_pipeline.models.central_critic import CentralCritic
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.policy import Policy

ROWS_AT_ONCE = 1024

logger = logging.getLogger(__name__)


class POCA(PPO):
    """PPO on the whole group's reward, with a central critic in place of the policy's own.

    A step's advantage is the group's lambda-return, less a baseline that knows every other
    member's action. For a member who leaves early, that return runs on through those who stay.
    The actor is PPO's and sees no mates, so the critic is needed only in training.
    """

    saved = (*PPO.saved, "central_critic", "central_optimizer")
    rollout_class: type[Rollout] = GroupRollout
    learn: POCALearnSettings
    _schema = POCASettings

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        super().__init__(policy, generator, **settings)
        self._critic = self.central_critic = critic = CentralCritic(policy).to(policy.device)
        self.central_optimizer = Optimizer(critic, critic.parameters(), self.learn)

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        assert isinstance(rollout, GroupRollout)
        if (rollout["group"] == NO_GROUP).all():
            logger.warning("No agent is in a group, so algo=poca learns just as PPO would.")
        self._rollout = rollout
        self._steps = rollout.group_steps()
        if rollout["reward"].any() and not self._steps.reward.any():
            logger.warning(
                "The rewards in each group cancel, so algo=poca has nothing to learn from. Rivals"
                " must not share a group: add self_play=true or, in PettingZoo, list env.teams."
            )
        metrics = super().update(rollout, progress)
        metrics["loss/value"] = metrics.pop("loss/central_value")
        return metrics

    def train_critic_alone(self, batch: Batch, progress: Progress) -> None:
        """Fit both of the central critic's estimates to the group's returns."""
        super().train_critic_alone(batch, progress)  # the heads of any signals
        optimizer = self.central_optimizer
        optimizer.learning_rate = self.critic_optimizer.learning_rate
        complete = self._rollout.complete_rows()
        old_baseline = self._baseline_in_critic_units(complete)
        for _ in range(self.learn.critic_epoch_per_collect or self.epochs):
            for steps in self._minibatches(complete):
                value, baseline = self._estimate(complete[steps])
                returns = batch.returns[steps]
                value_loss = self._regression_loss(value, batch.value[steps], returns)
                baseline_loss = self._regression_loss(baseline, old_baseline[steps], returns)
                optimizer.backward(
                    self.learn.value_weight * value_loss
                    + self.learn.baseline_weight * baseline_loss
                )
                self.record("train/critic_grad_norm", optimizer.step())
                self.record("loss/central_value", value_loss)
                self.record("loss/baseline", baseline_loss)

    def _reward_in(self, rollout: Rollout) -> Floats:
        return self._steps.reward

    def _links_in(self, rollout: Rollout) -> Rows:
        return self._steps.next_row

    @torch.no_grad()
    def _estimates(self, rollout: Rollout) -> tuple[Floats, Floats | None]:
        """A learnt signal is each member's own, so the policy's own critic values it."""
        self.central_critic.eval()  # a user's encoder may have dropout
        pieces = np.array_split(np.arange(rollout.size), rollout.size // ROWS_AT_ONCE + 1)
        both = torch.cat([torch.stack(self._estimate(rows)) for rows in pieces], dim=1)
        self.central_critic.train()
        value, self._baseline = self.central_critic.value_scale.restore(both).cpu().numpy()
        mean = self._baseline[rollout.complete_rows()].mean()
        self.update_metrics.record({"value/baseline_mean": float(mean)})
        of_signals = self.backend.values(rollout)[1:] if self.signals else ()
        return np.stack([value, *of_signals]), self._baseline

    def _estimate(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The value and the baseline of these rows. Each member is encoded once."""
        rollout = self._rollout
        mates = self._steps.mates[rows]
        members = np.union1d(rows, mates[mates != NO_ROW])

        def tensor(array: Any) -> Tensor:
            return torch.from_numpy(array).to(self.policy.device)

        observations = self.policy.as_tensors(select(rollout.observations, members))
        return self.central_critic(
            self.policy.inputs(observations),
            tensor(rollout["memory"][members]),
            Action(tensor(rollout["continuous"][members]), tensor(rollout["discrete"][members])),
            own=tensor(np.searchsorted(members, rows)),
            mates=tensor(np.where(mates == NO_ROW, -1, np.searchsorted(members, mates))),
        )

    def _minibatches(self, complete: Rows) -> list[Rows]:
        """One epoch, as indices of `complete`. Mates stay together, to be encoded only once."""
        mates = self._steps.mates[complete]
        leaders = np.maximum(complete, mates.max(axis=1, initial=NO_ROW))
        place = torch.randperm(self._rollout.size, generator=self.generator).numpy()
        order = np.argsort(place[leaders], kind="stable")
        return np.array_split(order, minibatch_count(len(order), self.batch_size))

    def _baseline_in_critic_units(self, rows: Rows) -> Tensor:
        baseline = torch.from_numpy(self._baseline[rows]).to(self.policy.device)
        return self.central_critic.value_scale(baseline)

    def _regression_loss(self, estimate: Tensor, old: Tensor, returns: Tensor) -> Tensor:
        limit = self.learn.value_clip
        if limit is None:
            return losses.value_loss(estimate, returns)
        return losses.clipped_value_loss(estimate, old, returns, limit)
