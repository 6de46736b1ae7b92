"""The metrics of one update."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.base import Metrics, Scalar
from rl_pipeline.backends.peers import ALONE, Peers
from rl_pipeline.data.batch import Batch, Target
from rl_pipeline.data.statistics import mean_and_variance
from rl_pipeline.models.distribution import ActionDistribution


class UpdateMetrics:
    """Gathers metrics during an update, and averages each over the times that it was recorded."""

    def __init__(self) -> None:
        self._recorded: dict[str, list[Scalar]] = defaultdict(list)

    def record(self, metrics: Metrics, section: str | None = None) -> None:
        """Tensors are read only in `finish`, so that the minibatch loop never waits for a GPU."""
        for name, value in metrics.items():
            self._recorded[f"{section}/{name}" if section else name].append(value)

    @property
    def optimizer_steps(self) -> int:
        return len(self._recorded.get("train/grad_norm", ()))

    def finish(self, progress: Progress) -> dict[str, float]:
        """Return the means, and start afresh. Raises if a gradient was not finite."""
        means = {name: _mean(values) for name, values in self._recorded.items()}
        means["train/gradient_steps"] = self.optimizer_steps
        self._recorded.clear()
        norms = means.get("train/grad_norm", 0) + means.get("train/critic_grad_norm", 0)
        if not math.isfinite(norms):
            raise FloatingPointError(
                f"Update {progress.updates + 1} diverged: its gradient was NaN or infinity."
                " Try a lower algo.learn.learning_rate, or smaller rewards."
            )
        return means


def _mean(values: list[Scalar]) -> float:
    if isinstance(values[0], float):
        return float(sum(values)) / len(values)
    return torch.stack([torch.as_tensor(value) for value in values]).mean().item()


def target_metrics(batch: Batch, peers: Peers = ALONE) -> dict[str, float]:
    """How well the critic predicted the returns, and the size of the advantages."""
    columns = [batch.value, batch.returns, batch.advantage]
    if peers.size > 1:
        columns = list(peers.join(torch.stack(columns, dim=1)).T.contiguous())
    value, returns, advantage = (each.cpu().numpy() for each in columns)
    target_mean, _ = mean_and_variance(returns)
    error_mean, _ = mean_and_variance(returns - value)
    advantage_mean, advantage_variance = mean_and_variance(advantage)
    return {
        "value/explained_variance": explained_variance(Target(*columns[:2])),
        "value/mean": target_mean - error_mean,
        "value/target_mean": target_mean,
        "advantage/mean": advantage_mean,
        "advantage/std": math.sqrt(advantage_variance),
    }


def explained_variance(target: Target) -> float:
    """1 for a perfect critic, and 0 for a constant one or for constant returns."""
    returns = target.returns.cpu().numpy()
    _, variance = mean_and_variance(returns)
    _, error_variance = mean_and_variance(returns - target.value.cpu().numpy())
    return 1 - error_variance / variance if variance > 0 else 0.0


def gaussian_metrics(distribution: ActionDistribution) -> dict[str, Tensor]:
    """Empty where there are no continuous actions."""
    if not distribution.is_gaussian:
        return {}
    return {
        "policy/action_mean": distribution.mean.detach().mean(),
        "policy/log_std": distribution.log_std.detach().mean(),
    }
