"""What every algorithm that plays has: learnt reward signals, and cloning beside its own update."""

from collections.abc import Mapping
from typing import Any

from rl_pipeline.algos.co_cloning import CoCloning
from rl_pipeline.algos.metrics import UpdateMetrics
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.algos.signals.mixture import Signals
from rl_pipeline.backends.autograd import AutogradBackend
from rl_pipeline.backends.base import Backend
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.data.rollout import Bootstrap, Rollout
from rl_pipeline.models.policy import Policy
from rl_pipeline.utils.state import Stateful, pack


class OnlineAlgorithm(Stateful):
    """The base of PPO, A2C, POCA and SAC."""

    epochs = 1

    def __init__(self, policy: Policy, optimizer: Optimizer, bootstrap: Bootstrap) -> None:
        self.policy = policy
        self.optimizer = optimizer  # which trains the actor
        self.bootstrap = bootstrap
        self.update_metrics = UpdateMetrics()
        self.signals = Signals()
        self.cloning: CoCloning | None = None
        # A run puts a faster backend here, if one supports its settings.
        self.backend: Backend = AutogradBackend(policy, optimizer)

    def use_signals(self, signals: Signals) -> None:
        """Learn from these streams of rewards too. The policy has a value head for each."""
        self.signals = signals
        self.bootstrap = self.bootstrap._replace(keeps_all=True)

    def state_dict(self) -> dict[str, Any]:
        optional = {"signals": self.signals, "cloning": self.cloning}
        return super().state_dict() | {name: pack(each) for name, each in optional.items() if each}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.signals:
            self.signals.load_state_dict(state["signals"])
        if self.cloning and "cloning" in state:  # a resumed run may add it, or leave it out
            self.cloning.load_state_dict(state["cloning"])
        super().load_state_dict(state)

    def is_warming_up(self, progress: Progress) -> bool:
        """Whether the actor is still to be left as it is."""
        return False

    def finish_update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        if self.cloning is not None:
            if not self.is_warming_up(progress):
                self.update_metrics.record(self.cloning.update(self.backend, progress))
            self.cloning.env_steps += rollout.steps
        self.policy.keep_std_in_bounds()
        return self.update_metrics.finish(progress)
