"""Behavioural cloning: make the demonstrated actions likely."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_pipeline.algos.metrics import UpdateMetrics, gaussian_metrics
from rl_pipeline.algos.schedules import Progress, batch_size_at, value_at
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import CloningSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.models.policy import Policy
from rl_pipeline.utils.state import Stateful

ROWS_AT_ONCE = 512


class Examples(NamedTuple):
    """Demonstrated pairs for one update. Only their observations, masks and actions are set."""

    shown: Batch
    held_out: Batch  # may be empty


class BC(Stateful):
    """Behavioural cloning: minimises the negative log-likelihood, less an entropy bonus.

    The critic is left alone.
    """

    saved = ("optimizer", "generator", "held_out_loss")

    def __init__(self, policy: Policy, generator: torch.Generator, **settings: Any) -> None:
        checked = CloningSettings(**settings)
        if policy.settings.memory_size:
            raise UserError(
                "algo=bc learns from single steps, so it needs model.memory_size=0. To clone into a"
                " memory, use algo=ppo cloning.demos=PATH"
            )
        self.policy = policy
        self.generator = generator
        self.learn = checked.learn
        self.n_sample = checked.collect.n_sample
        self.held_out_loss: float | None = None
        self.update_metrics = UpdateMetrics()
        critic = set(policy.critic_parameters())
        actor = [parameter for parameter in policy.parameters() if parameter not in critic]
        self.optimizer = Optimizer(policy, actor, checked.learn)

    def update(self, examples: Examples, progress: Progress) -> dict[str, float]:
        self.optimizer.learning_rate = value_at(self.learn.learning_rate, progress)
        entropy_weight = value_at(self.learn.entropy_weight, progress)
        batch_size = batch_size_at(self.learn.batch_size, progress)
        for minibatch in examples.shown.shuffled(batch_size, self.generator):
            distribution = self.policy.distribution(*minibatch.inputs)
            policy_loss = -distribution.log_prob(minibatch.action).mean()
            entropy = distribution.entropy().mean()
            self.optimizer.backward(policy_loss - entropy_weight * entropy)
            self.record("train/grad_norm", self.optimizer.step())
            self.record("loss/policy", policy_loss)
            self.record("policy/entropy", entropy)
            self.update_metrics.record(gaussian_metrics(distribution))
        self.policy.keep_std_in_bounds()

        metrics = self.update_metrics.finish(progress)
        metrics["train/learning_rate"] = self.optimizer.learning_rate
        metrics["train/entropy_weight"] = entropy_weight
        if len(examples.held_out):
            self.held_out_loss = self._mean_loss(examples.held_out)
            metrics["loss/held_out"] = self.held_out_loss
        return metrics

    def record(self, name: str, value: Tensor) -> None:
        """Log a scalar, averaged over this update."""
        self.update_metrics.record({name: value.detach()})

    def _mean_loss(self, batch: Batch) -> float:
        pieces = torch.arange(len(batch), device=self.policy.device).split(ROWS_AT_ONCE)
        with torch.no_grad(), self.policy.eval_mode():
            total = sum(
                self.policy.distribution(*piece.inputs).log_prob(piece.action).sum()
                for piece in map(batch.take, pieces)
            )
        return -float(total) / len(batch)
