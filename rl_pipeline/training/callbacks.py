"""The points at which other code can watch or steer the training loop."""

from collections.abc import Mapping
from dataclasses import dataclass

from rl_pipeline.training.collector import Collected
from rl_pipeline.training.scores import Evaluation


@dataclass(frozen=True)
class Update:
    """One rollout, and what the algorithm made of it."""

    steps: range  # the env steps that it covered
    collected: Collected
    metrics: Mapping[str, float]  # the algorithm's
    update_seconds: float  # for which the game was kept waiting


@dataclass(frozen=True)
class Iteration:
    """Where the run stands after an update, and after its evaluation if one was due."""

    steps: range
    evaluation: Evaluation | None
    is_best: bool
    is_last: bool
    is_being_evaluated: bool = False  # in the background; see `on_late_evaluation`


class Callback:
    """A trainee calls these methods, in this order. Override those that you need."""

    needs_evaluations_at_once = False  # in `should_finish`, and so never from the background

    def on_rollout_start(self, env_steps: int) -> None:
        """Before experience is collected."""

    def on_rollout_end(self, collected: Collected) -> None:
        """Before the update."""

    def on_update(self, update: Update) -> None:
        """Before any evaluation."""

    def on_late_evaluation(self, evaluation: Evaluation, is_best: bool) -> None:
        """The result for the last iteration that was evaluated in the background."""

    def should_finish(self, evaluation: Evaluation | None) -> bool:
        """Whether this policy has trained enough. `evaluation` is None if none was due."""
        return False

    def on_iteration_end(self, iteration: Iteration) -> None:
        """At this point a checkpoint can be taken."""

    def should_stop(self) -> bool:
        """Whether to end the run now, as Ctrl-C would."""
        return False

    def on_pause(self, is_best: bool) -> None:
        """The game has gone, or the run was stopped or has failed. A checkpoint can be taken."""

    def on_early_end(self) -> None:
        """After `on_pause`, if training does not go on."""
