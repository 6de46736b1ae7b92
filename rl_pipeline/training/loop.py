"""The training loop: collect, update, and now and then evaluate."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

import torch

from rl_pipeline.algos.learner import Algorithm
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import Outcome
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.collector import Collected, Source
from rl_pipeline.training.scores import Evaluation, pack_games
from rl_pipeline.utils.state import Stateful

EVALUATIONS_A_RUN = 10


@dataclass(frozen=True)
class Update:
    steps: range  # the env steps that it covered
    collected: Collected
    figures: Mapping[str, float]  # the algorithm's
    update_seconds: float


@dataclass(frozen=True)
class Review:
    """Where the run stands after an update."""

    steps: range
    evaluation: Evaluation | None
    is_best: bool
    is_last: bool


class Hooks(Protocol):
    def after_update(self, update: Update) -> None: ...

    def after_review(self, review: Review) -> None: ...

    def after_early_end(self, is_best: bool) -> None:
        """The run was stopped, or its env failed, between two updates."""

    def wants_to_stop(self) -> bool: ...


def is_due(steps: range, every: int | None, times_a_run: int, max_env_step: int) -> bool:
    """Whether these steps passed a multiple of `every`. None means `times_a_run`, and 0 never."""
    interval = math.ceil(max_env_step / times_a_run) if every is None else every
    return interval > 0 and steps.stop // interval > steps.start // interval


class Trainer(Stateful):
    saved = (
        *("env_steps", "updates", "training_seconds", "is_done", "algorithm", "source"),
        *(
            "_budget",
            "_stop_value",
            "_reviewed_steps",
            "_schedules_from",
            "_fraction",
            "_lessons_left",
        ),
    )

    def __init__(
        self,
        config: Config,
        policy: Policy,
        algorithm: Algorithm,
        source: Source,
        evaluate: Callable[[], Evaluation] | None,  # None: score the latest training games
    ) -> None:
        self.config = config
        self.policy = policy
        self.algorithm = algorithm
        self.source = source
        self._evaluate = evaluate
        self._weights = [weight.detach().reshape(-1) for weight in policy.parameters()]
        self._is_updating = False
        self.env_steps = 0
        self.updates = 0
        self.training_seconds = 0.0  # collecting and updating only
        self.is_done = False
        self.best_evaluation: Evaluation | None = None
        self._budget, self._stop_value = config.max_env_step, config.env.stop_value
        self._reviewed_steps = 0
        self._lessons_left = 0
        self._fraction = 0.0  # how far along their schedules the last update's settings were
        self._schedules_from = (0, 0.0)  # the env steps and that fraction when the budget was set
        self._recent_games: deque[Outcome] = deque(maxlen=config.env.n_evaluator_episode)

    def run(self, hooks: Hooks) -> None:
        """Train until the budget is spent or `stop_value` is reached."""
        try:
            while not self.is_done:
                if self._reviewed_steps == self.env_steps < self._budget:
                    self._learn(hooks)
                self._review(hooks)
                if not self.is_done and hooks.wants_to_stop():
                    raise KeyboardInterrupt
        except BaseException as error:
            if self.source.can_be_saved and not self._is_updating:  # so the policy is whole
                # Training games cost nothing to score, so the latest policy gets its chance.
                ranks = self._evaluate is None and isinstance(error, KeyboardInterrupt)
                hooks.after_early_end(is_best=ranks and self._rank(self._evaluation()))
            raise

    @property
    def progress(self) -> Progress:
        steps, fraction = self._schedules_from
        share = (self.env_steps - steps) / max(self._budget - steps, 1)
        return Progress(fraction + (1 - fraction) * share, self.updates)

    def _learn(self, hooks: Hooks) -> None:
        collected = self.source.collect()
        started, self._is_updating = perf_counter(), True
        progress = self.progress
        figures = self.algorithm.update(collected.experience, progress)
        self._check_weights()
        steps = range(self.env_steps, self.env_steps + collected.steps)
        self.env_steps, self.updates, self._fraction = steps.stop, self.updates + 1, progress[0]
        seconds = perf_counter() - started
        self.training_seconds += collected.env_seconds + collected.inference_seconds + seconds
        if self._evaluate is None and collected.lessons_left != self._lessons_left:
            self._recent_games.clear()  # scores from an easier lesson say nothing of this one
            self.best_evaluation, self._lessons_left = None, collected.lessons_left
        self._recent_games += collected.outcomes
        hooks.after_update(Update(steps, collected, figures, seconds))
        self._is_updating = False

    def _review(self, hooks: Hooks) -> None:
        """Apart from the update, so that a run stopped in an evaluation resumes with it."""
        steps, stop_value = range(self._reviewed_steps, self.env_steps), self._stop_value
        done, evaluation, is_best = self.env_steps >= self._budget, None, False
        if done or is_due(steps, self.config.eval.every_env_steps, EVALUATIONS_A_RUN, self._budget):
            evaluation = self._evaluation()
            is_best, score = self._rank(evaluation), evaluation.score
            if stop_value is not None and score is not None and self._is_full(evaluation):
                done |= score >= stop_value and not self._lessons_left
        self._reviewed_steps, self.is_done = self.env_steps, done
        hooks.after_review(Review(steps, evaluation, is_best, done))

    def state_dict(self) -> dict[str, Any]:
        best = self.best_evaluation and self.best_evaluation.state_dict()
        return super().state_dict() | {"best": best, "recent_games": pack_games(self._recent_games)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.best_evaluation = state["best"] and Evaluation.from_state(state["best"])
        self._recent_games += [Outcome(*game) for game in state["recent_games"]]
        if self._stop_value != self.config.env.stop_value:
            self._stop_value, self.is_done = self.config.env.stop_value, False
        if self._budget != self.config.max_env_step:  # schedules go on from where they stand
            self._budget, self.is_done = self.config.max_env_step, False
            self._schedules_from = (self.env_steps, self._fraction)

    def _rank(self, evaluation: Evaluation) -> bool:
        """Whether this is the best policy so far. A tie goes to the one with more training."""
        merit, best = evaluation.merit, self.best_evaluation
        if best is not None and best.merit is not None:
            # One lucky early episode must not hold the title against a fuller record.
            is_fuller = not self._is_full(best) and len(evaluation.scores) > len(best.scores)
            if not is_fuller and (merit is None or merit < best.merit):
                return False
        self.best_evaluation = evaluation
        return True

    def _is_full(self, evaluation: Evaluation) -> bool:
        return len(evaluation.scores) >= self.config.env.n_evaluator_episode

    def _evaluation(self) -> Evaluation:
        if self._evaluate is not None:
            return self._evaluate()
        return Evaluation(list(self._recent_games), capped=(), deterministic=False)

    def _check_weights(self) -> None:
        """Before any hook runs, so that a diverged policy never reaches a checkpoint."""
        if not math.isfinite(torch.cat(self._weights).sum()):
            raise FloatingPointError(f"Update {self.updates + 1} left NaN or infinity in a weight.")
