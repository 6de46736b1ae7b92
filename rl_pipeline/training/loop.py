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
        self.evaluate = evaluate or self._score_recent_games
        self.env_steps = 0
        self.updates = 0
        self.training_seconds = 0.0  # collecting and updating only
        self.best_merit: float | None = None
        self._recent_games: deque[Outcome] = deque(maxlen=config.env.n_evaluator_episode)

    def run(self, hooks: Hooks) -> bool:
        """Train until the budget is spent or `stop_value` is reached. False if stopped sooner."""
        budget, stop_value = self.config.max_env_step, self.config.env.stop_value
        while True:
            collected = self.collector.collect()
            started = perf_counter()
            progress = Progress(self.env_steps / budget, self.updates)
            figures = self.algorithm.update(collected.rollout, progress)
            self._check_weights()
            update_seconds = perf_counter() - started

            steps = range(self.env_steps, self.env_steps + collected.rollout.steps)
            self.env_steps = steps.stop
            self.updates += 1
            self.training_seconds += (
                collected.env_seconds + collected.inference_seconds + update_seconds
            )
            self._recent_games += collected.outcomes

            done = self.env_steps >= budget
            evaluation, is_best = None, False
            if done or is_due(steps, self.config.eval.every_env_steps, EVALUATIONS_A_RUN, budget):
                evaluation = self.evaluate()
                is_best = self._rank(evaluation)
                score = evaluation.score
                done |= stop_value is not None and score is not None and score >= stop_value

            is_last = done or hooks.wants_to_stop()
            hooks.after_update(
                Update(steps, collected, figures, update_seconds, evaluation, is_best, is_last)
            )
            if is_last:
                return done

    def state_dict(self) -> dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "training_seconds": self.training_seconds,
            "best_merit": self.best_merit,
            "algorithm": self.algorithm.state_dict(),
            "action_generator": self.collector.generator.get_state(),
        }

    def _rank(self, evaluation: Evaluation) -> bool:
        """Whether this is the best policy so far. A tie goes to the one with more training."""
        merit = evaluation.merit
        if self.best_merit is not None and (merit is None or merit < self.best_merit):
            return False
        self.best_merit = merit
        return True

    def _score_recent_games(self) -> Evaluation:
        return Evaluation(list(self._recent_games), capped=(), deterministic=False)

    def _check_weights(self) -> None:
        """Before any hook runs, so that a diverged policy never reaches a checkpoint."""
        total = sum(weight.detach().sum() for weight in self.policy.parameters())
        if not math.isfinite(total):
            raise FloatingPointError(f"Update {self.updates + 1} left NaN or infinity in a weight.")
