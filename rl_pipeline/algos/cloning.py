"""Behavioural cloning: make the demonstrated actions likely."""

from typing import Any, NamedTuple

import torch

from rl_pipeline.algos.learner import Learner
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import CloningSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.models.policy import Policy

ROWS_AT_ONCE = 512


class Examples(NamedTuple):
    """Of a Batch, only the observations, masks and actions mean anything here."""

    shown: Batch
    held_out: Batch  # may be empty


class BC(Learner):
    """Minimises the negative log-likelihood, less an entropy bonus. The critic is left alone."""

    saved = (*Learner.saved, "loss")

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = CloningSettings(**settings)
        if policy.settings.memory_size:
            raise UserError("algo=bc learns from single steps, so it needs model.memory_size=0.")
        critic = set(policy.critic_parameters())
        actor = [weight for weight in policy.parameters() if weight not in critic]
        super().__init__(policy, generator, checked.learn, Optimizer(actor, checked.learn))
        self.n_sample = checked.collect.n_sample
        self.loss: float | None = None  # the latest on held-out pairs

    def update(self, examples: Examples, progress: Progress) -> dict[str, float]:
        scheduled = self.follow_schedules(progress)
        for minibatch in examples.shown.shuffled(self.learn.batch_size, self.generator):
            distribution = self.policy.distribution(*minibatch.inputs)
            surprise = -distribution.log_prob(minibatch.action).mean()
            entropy = distribution.entropy().mean()
            loss = surprise - self.entropy_weight * entropy
            self.record("train/grad_norm", self.optimizer.descend(loss))
            self.record("loss/policy", surprise)
            self.record("policy/entropy", entropy)
            self.record_gaussian(distribution)
        figures = self.finish_update(progress) | scheduled
        if len(examples.held_out):
            with self.policy.eval_mode():
                figures["loss/held_out"] = self.loss = self._mean_loss(examples.held_out)
        return figures

    @torch.no_grad()
    def _mean_loss(self, batch: Batch) -> float:
        pieces = torch.arange(len(batch), device=self.policy.device).split(ROWS_AT_ONCE)
        total = sum(
            self.policy.distribution(*piece.inputs).log_prob(piece.action).sum()
            for piece in map(batch.take, pieces)
        )
        return -float(total) / len(batch)
