"""The findings of a whole run, whichever of its policies they are about."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl_pipeline.diagnosis.description import Description, describe
from rl_pipeline.diagnosis.findings import Finding
from rl_pipeline.diagnosis.monitor import Monitor
from rl_pipeline.diagnosis.rules import worst_first
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.training.trainee import Trainee


class Diagnosis:
    """Gives each policy a monitor, and tells its listeners of each new finding."""

    def __init__(self, training: Training) -> None:
        self.monitors: dict[str, Monitor] = {}  # by role
        self.listeners: list[Callable[[Finding], None]] = []
        self.training = training
        training.trainer.for_each_trainee(self._follow)

    @property
    def findings(self) -> list[Finding]:
        """Worst first."""
        named = (
            self._named(finding, monitor)
            for monitor in self.monitors.values()
            for finding in monitor.findings
        )
        return worst_first(list(named))

    def review_if_due(self, trainee: Trainee) -> None:
        monitor = self.monitors.get(trainee.role)
        if monitor is not None and monitor.is_due_a_review:
            self._review(monitor, is_final=False)

    def review_all(self, is_final: bool) -> None:
        for monitor in self.monitors.values():
            self._review(monitor, is_final)

    def descriptions(self) -> dict[str, Description]:
        """By name, for the policies that have played. An only policy has the name ""."""
        return {
            self.name_of(monitor): describe(monitor.evidence())
            for monitor in self.monitors.values()
            if monitor.play.kept_steps
        }

    def name_of(self, monitor: Monitor) -> str:
        return monitor.trainee.name if self.training.has_several else ""

    def state_dict(self) -> dict[str, Any]:
        return {
            self.training.name_of(monitor.trainee): monitor.state_dict()
            for monitor in self.monitors.values()
        }

    def load_state_dict(self, state: Mapping[str, Any], saved_policies: Sequence[str]) -> None:
        """The saved policies were built first, and any after them are new."""
        trainees = self.training.trainer.trainees.values()
        for trainee, name in zip(trainees, saved_policies, strict=False):
            if monitor := self.monitors.get(trainee.role):
                monitor.load_state_dict(state.get(name))

    def _follow(self, trainee: Trainee) -> None:
        if trainee.config.check.findings and not trainee.config.demos:
            is_first = not self.monitors
            self.monitors[trainee.role] = monitor = Monitor(trainee, times_the_game=is_first)
            trainee.callbacks.append(monitor)

    def _review(self, monitor: Monitor, is_final: bool) -> None:
        name = self.name_of(monitor)
        with optional("The run could not be checked for findings"):
            for finding in monitor.review(is_final, f"policies.{name}." if name else ""):
                for listener in self.listeners:
                    listener(self._named(finding, monitor))

    def _named(self, finding: Finding, monitor: Monitor) -> Finding:
        return finding.of_policy(self.name_of(monitor))
