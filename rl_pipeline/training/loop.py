"""The training loop: collect, update, and now and then evaluate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

import torch

from rl_pipeline.algos.base import Algorithm
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.config.schema import Config
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.best import BestTracker
from rl_pipeline.training.callbacks import Callback, Iteration, Update
from rl_pipeline.training.collector import Source
from rl_pipeline.training.scores import Evaluation

EVALUATIONS_A_RUN = 10


def interval_of(every: int | None, times_a_run: int, max_env_step: int) -> int:
    """The steps that an `every_env_steps` key stands for. None means `times_a_run`, and 0 never."""
    return math.ceil(max_env_step / times_a_run) if every is None else every


def is_due(steps: range, every: int | None, times_a_run: int, max_env_step: int) -> bool:
    """Whether these steps passed a multiple of the interval."""
    interval = interval_of(every, times_a_run, max_env_step)
    return interval > 0 and steps.stop // interval > steps.start // interval


@dataclass
class Counters:
    """How far training has come, and where it ends. The fields are keys of a checkpoint."""

    max_env_step: int
    stop_value: float | None
    env_steps: int = 0
    updates: int = 0
    training_seconds: float = 0.0  # collecting and updating only
    is_done: bool = False
    last_iteration_steps: int = 0  # env_steps when the last iteration ended
    last_fraction: float = 0.0  # how far along their schedules the last update's settings were
    # Where schedules go on from, after max_env_step has been changed.
    schedule_start_steps: int = 0
    schedule_start_fraction: float = 0.0

    @property
    def progress(self) -> Progress:
        steps_to_go = max(self.max_env_step - self.schedule_start_steps, 1)
        share = (self.env_steps - self.schedule_start_steps) / steps_to_go
        start = self.schedule_start_fraction
        return Progress(start + (1 - start) * share, self.updates)

    def set_goal(self, max_env_step: int, stop_value: float | None) -> None:
        """A new goal reopens a finished run. Its schedules go on from where they stand."""
        if stop_value != self.stop_value:
            self.stop_value = stop_value
            self.is_done = False
        if max_env_step != self.max_env_step:
            self.max_env_step = max_env_step
            self.is_done = False
            self.schedule_start_steps = self.env_steps
            self.schedule_start_fraction = self.last_fraction

    def stretch_schedules(self, max_env_step: int) -> None:
        """Set a new goal, and put the schedules where they would be had it been the first."""
        self.set_goal(max_env_step, self.stop_value)
        self.schedule_start_steps = 0
        self.schedule_start_fraction = 0.0
        self.last_fraction = self.progress.fraction


class Trainer:
    """Trains one policy: it gets experience from a source, and has an algorithm learn from it."""

    def __init__(
        self,
        config: Config,
        policy: Policy,
        algorithm: Algorithm,
        source: Source,
        evaluate: Callable[[], Evaluation] | None,  # None: score the latest training episodes
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.policy = policy
        self.algorithm = algorithm
        self.source = source
        self.callbacks = list(callbacks)
        self.counters = Counters(config.max_env_step, config.env.stop_value)
        self.best = BestTracker(config.env.n_evaluator_episode, evaluate)
        self._evaluation_interval = config.eval.every_env_steps
        self._weights = [weight.detach().reshape(-1) for weight in policy.parameters()]
        self._is_updating = False

    def run(self) -> None:
        """Train until `max_env_step` or `stop_value` is reached."""
        try:
            if self._was_stopped_mid_iteration():
                self._end_iteration()
            while not self.counters.is_done:
                self._collect_and_update()
                self._end_iteration()
        except BaseException as error:
            if self.source.can_be_saved and not self._is_updating:  # so the policy is whole
                self._end_early(was_interrupted=isinstance(error, KeyboardInterrupt))
            raise

    def pause(self) -> None:
        """The env calls this when it must wait for its game, so that the policy can be saved."""
        is_best = self._consider_training_episodes()
        for callback in self.callbacks:
            callback.on_pause(is_best)

    def _collect_and_update(self) -> None:
        counters = self.counters
        for callback in self.callbacks:
            callback.on_rollout_start(counters.env_steps)
        collected = self.source.collect()
        self._is_updating = True
        for callback in self.callbacks:
            callback.on_rollout_end(collected)

        started = perf_counter()
        progress = counters.progress
        metrics = self.algorithm.update(collected.experience, progress)
        self._check_weights()
        seconds = perf_counter() - started

        steps = range(counters.env_steps, counters.env_steps + collected.steps)
        counters.env_steps = steps.stop
        counters.updates += 1
        counters.last_fraction = progress.fraction
        counters.training_seconds += collected.env_seconds + collected.inference_seconds + seconds
        self.best.note_training_episodes(collected.outcomes, collected.lessons_left)
        update = Update(steps, collected, metrics, seconds)
        for callback in self.callbacks:
            callback.on_update(update)
        self._is_updating = False

    def _end_iteration(self) -> None:
        """Evaluate if that is due, and decide whether to go on."""
        counters = self.counters
        steps = range(counters.last_iteration_steps, counters.env_steps)
        is_last = counters.env_steps >= counters.max_env_step
        evaluation = None
        is_best = False
        interval = self._evaluation_interval
        if is_last or is_due(steps, interval, EVALUATIONS_A_RUN, counters.max_env_step):
            evaluation = self.best.evaluate()
            is_best = self.best.consider(evaluation)
            is_last = is_last or self.best.reaches(evaluation, counters.stop_value)
        counters.last_iteration_steps = counters.env_steps
        counters.is_done = is_last

        iteration = Iteration(steps, evaluation, is_best, is_last)
        for callback in self.callbacks:
            callback.on_iteration_end(iteration)
        if not is_last and any(callback.should_stop() for callback in self.callbacks):
            raise KeyboardInterrupt

    def _was_stopped_mid_iteration(self) -> bool:
        """Whether a resumed run has an update behind it that it has yet to evaluate."""
        counters = self.counters
        is_spent = counters.env_steps >= counters.max_env_step
        is_behind = counters.last_iteration_steps < counters.env_steps
        return not counters.is_done and (is_behind or is_spent)

    def _end_early(self, was_interrupted: bool) -> None:
        is_best = was_interrupted and self._consider_training_episodes()
        for callback in self.callbacks:
            callback.on_early_end(is_best)

    def _consider_training_episodes(self) -> bool:
        """Whether the policy is the best so far, where that costs nothing to find out."""
        return self.best.uses_training_episodes and self.best.consider(self.best.evaluate())

    def _check_weights(self) -> None:
        """Before any callback sees the update, so that a diverged policy is never saved."""
        if not math.isfinite(torch.cat(self._weights).sum()):
            number = self.counters.updates + 1
            raise FloatingPointError(f"Update {number} left NaN or infinity in a weight.")
