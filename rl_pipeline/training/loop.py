"""The training loop: collect, update, and now and then evaluate."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

from rl_pipeline.algos.actor_critic import Algorithm
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import Outcome
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.collector import Collected, Collector
from rl_pipeline.training.scores import Evaluation

EVALUATIONS_A_RUN = 10


@dataclass(frozen=True)
class Update:
    """One turn of the loop."""

    steps: range  # the env steps that it covered
    collected: Collected
    figures: Mapping[str, float]  # the algorithm's
    update_seconds: float
    evaluation: Evaluation | None
    is_best: bool
    is_last: bool


class Hooks(Protocol):
    def after_update(self, update: Update) -> None: ...

    def after_early_end(self, is_best: bool) -> None:
        """The run was stopped, or its env failed, between two updates."""

    def wants_to_stop(self) -> bool: ...


def is_due(steps: range, every: int | None, times_a_run: int, max_env_step: int) -> bool:
    """Whether these steps passed a multiple of `every`. None means `times_a_run`, and 0 never."""
    interval = math.ceil(max_env_step / times_a_run) if every is None else every
    return interval > 0 and steps.stop // interval > steps.start // interval


class Trainer:
    def __init__(
        self,
        config: Config,
        policy: Policy,
        algorithm: Algorithm,
        collector: Collector,
        evaluate: Callable[[], Evaluation] | None,  # None: score the latest training games
    ) -> None:
        self.config = config
        self.policy = policy
        self.algorithm = algorithm
        self.collector = collector
        self._evaluate = evaluate
        self._is_updating = False
        self.env_steps = 0
        self.updates = 0
        self.training_seconds = 0.0  # collecting and updating only
        self.best_evaluation: Evaluation | None = None
        self._recent_games: deque[Outcome] = deque(maxlen=config.env.n_evaluator_episode)

    def run(self, hooks: Hooks) -> None:
        """Train until the budget is spent or `stop_value` is reached."""
        try:
            while not self._take_turn(hooks):
                if hooks.wants_to_stop():
                    raise KeyboardInterrupt
        except BaseException as error:
            if not self._is_updating:  # so the policy is whole, and worth keeping
                # Training games cost nothing to score, so the latest policy gets its chance.
                ranks = self._evaluate is None and isinstance(error, KeyboardInterrupt)
                hooks.after_early_end(is_best=ranks and self._rank(self._evaluation()))
            raise

    def _take_turn(self, hooks: Hooks) -> bool:
        """Whether it was the last."""
        budget, stop_value = self.config.max_env_step, self.config.env.stop_value
        collected = self.collector.collect()

        started, self._is_updating = perf_counter(), True
        progress = Progress(self.env_steps / budget, self.updates)
        figures = self.algorithm.update(collected.rollout, progress)
        self._check_weights()
        steps = range(self.env_steps, self.env_steps + collected.rollout.steps)
        self.env_steps, self.updates = steps.stop, self.updates + 1
        update_seconds, self._is_updating = perf_counter() - started, False
        self.training_seconds += (
            collected.env_seconds + collected.inference_seconds + update_seconds
        )
        self._recent_games += collected.outcomes

        done = self.env_steps >= budget
        evaluation, is_best = None, False
        if done or is_due(steps, self.config.eval.every_env_steps, EVALUATIONS_A_RUN, budget):
            evaluation = self._evaluation()
            is_best, score = self._rank(evaluation), evaluation.score
            if stop_value is not None and score is not None and self._is_full(evaluation):
                done |= score >= stop_value
        hooks.after_update(
            Update(steps, collected, figures, update_seconds, evaluation, is_best, done)
        )
        return done

    def state_dict(self) -> dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "training_seconds": self.training_seconds,
            "best_merit": self.best_evaluation and self.best_evaluation.merit,
            "algorithm": self.algorithm.state_dict(),
            "action_generator": self.collector.generator.get_state(),
        }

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
        total = sum(weight.detach().sum() for weight in self.policy.parameters())
        if not math.isfinite(total):
            raise FloatingPointError(f"Update {self.updates + 1} left NaN or infinity in a weight.")
