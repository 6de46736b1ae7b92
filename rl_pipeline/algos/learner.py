"""What every algorithm here shares: an optimiser, its schedules, and the figures to log."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.schema import DescentSettings
from rl_pipeline.models.distribution import ActionDistribution
from rl_pipeline.models.policy import Policy
from rl_pipeline.utils.state import Stateful


class Algorithm(Protocol):
    """Its constructor is given `policy`, and `generator` for any randomness."""

    n_sample: int  # the steps it wants in each rollout

    def update(self, rollout: Any, progress: Progress, /) -> Mapping[str, float]:
        """Improve the policy in place from a Rollout, and return figures to log."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python values only."""

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


def require_finite(gradient_norm: float, progress: Progress) -> None:
    if not math.isfinite(gradient_norm):
        raise FloatingPointError(
            f"Update {progress.updates + 1} diverged: its gradient was NaN or infinity."
            " Try a lower algo.learn.learning_rate, or smaller rewards."
        )


class Learner(Stateful):
    saved: ClassVar[tuple[str, ...]] = ("optimizer", "generator")

    def __init__(
        self,
        policy: Policy,
        generator: torch.Generator,
        learn: DescentSettings,
        optimizer: Optimizer,
    ) -> None:
        self.policy = policy
        self.generator = generator
        self.learn = learn
        self.optimizer = optimizer
        self.entropy_weight = 0.0
        self._figures: dict[str, list[Tensor]] = defaultdict(list)

    def follow_schedules(self, progress: Progress) -> dict[str, float]:
        self.optimizer.learning_rate = value_at(self.learn.learning_rate, progress)
        self.entropy_weight = value_at(self.learn.entropy_weight, progress)
        return {
            "train/learning_rate": self.optimizer.learning_rate,
            "train/entropy_weight": self.entropy_weight,
        }

    def record(self, name: str, figure: Tensor) -> None:
        """Log a scalar, averaged over this update."""
        self._figures[name].append(figure.detach())

    def record_gaussian(self, distribution: ActionDistribution) -> None:
        if distribution.is_gaussian:
            self.record("policy/action_mean", distribution.mean.detach().mean())
            self.record("policy/log_std", distribution.log_std.detach().mean())

    def finish_update(self, progress: Progress) -> dict[str, float]:
        """Figures stay tensors until here, so that the minibatch loop never waits for a GPU."""
        self.policy.keep_std_in_bounds()
        means = {name: torch.stack(seen).mean().item() for name, seen in self._figures.items()}
        steps = len(self._figures["train/grad_norm"])
        self._figures.clear()
        require_finite(sum(means[name] for name in means if name.endswith("grad_norm")), progress)
        return means | {"train/gradient_steps": steps}
