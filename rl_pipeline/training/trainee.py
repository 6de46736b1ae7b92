"""One policy in training, with its algorithm, its counters and its best evaluation."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

import torch

from rl_pipeline.algos.base import EndsRolloutsEarly
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.training.background import BackgroundEvaluation
from rl_pipeline.training.best import BestTracker
from rl_pipeline.training.callbacks import Callback, Iteration, Update
from rl_pipeline.training.collector import Collected, Feed, RoleCollector
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.trained import LivePolicy
from rl_pipeline.training.updater import Metrics, Updater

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


class _UpdateUnderWay(NamedTuple):
    collected: Collected
    progress: Progress
    finish: Callable[[], Metrics]
    seconds_to_start: float


class Trainee:
    """One policy that a run trains. The loop calls its methods in the order in which they come."""

    def __init__(
        self,
        name: str,
        role: str,
        live: LivePolicy,
        updater: Updater,
        feed: Feed,
        best: BestTracker,
        background: BackgroundEvaluation | None = None,
    ) -> None:
        self.name = name
        self.role = role
        self.live = live
        self.config = live.config
        self.policy = live.policy
        self.algorithm = updater.algorithm
        self.feed = feed
        self.best = best
        self.callbacks: list[Callback] = []
        self.counters = Counters(self.config.max_env_step, self.config.env.stop_value)
        self.teams = set(live.spec.teams)  # that its agents have been on
        self.facts: dict[str, Any] = {}  # for the summary
        self.initial_env_steps = 0  # made by the run that init_progress goes on from
        self._weights = [weight.detach().reshape(-1) for weight in self.policy.parameters()]
        self._updater = updater
        self._background = background
        self._has_a_rollout_under_way = False
        self._has_reached_stop_value = False  # in an evaluation in the background
        self._under_way: _UpdateUnderWay | None = None

    @property
    def spec(self) -> EnvSpec:
        """The env's own, with what training has found out about it."""
        return replace(
            self.live.spec,
            has_masks=self.live.spec.has_masks or self.feed.has_masks,
            teams=tuple(sorted(self.teams)),
            is_competitive=self.best.is_competitive,
        )

    @property
    def playable(self) -> LivePolicy:
        """Its policy as it now is, for when training is over and its backend has gone."""
        return replace(self.live, spec=self.spec, actor=self.policy)

    def start_at(self, env_steps: int, updates: int) -> None:
        """Count on from another run's steps and updates, which also places the schedules."""
        counters = self.counters
        self.initial_env_steps = env_steps
        counters.env_steps = env_steps
        counters.last_iteration_steps = env_steps
        counters.updates = updates
        counters.last_fraction = counters.progress.fraction

    @property
    def was_stopped_mid_iteration(self) -> bool:
        """Whether a resumed run has an update behind it that it has yet to evaluate."""
        counters = self.counters
        is_spent = counters.env_steps >= counters.max_env_step
        is_behind = counters.last_iteration_steps < counters.env_steps
        return not counters.is_done and (is_behind or is_spent)

    @property
    def steps_played(self) -> int:
        """Up to the rollout that is being collected."""
        under_way = self._under_way
        return self.counters.env_steps + (under_way.collected.steps if under_way else 0)

    @property
    def is_updating(self) -> bool:
        return self._under_way is not None

    def can_play_after(self, collected: Collected) -> bool:
        """Whether another rollout is to be collected during the update from this one."""
        has_budget = self.counters.env_steps + collected.steps < self.counters.max_env_step
        return self._updater.is_threaded and has_budget

    def start_rollout(self) -> None:
        """Unless one is under way, since another policy's may have filled first."""
        if not self._has_a_rollout_under_way:
            self._has_a_rollout_under_way = True
            feed = self.feed
            if isinstance(feed, RoleCollector) and isinstance(self.algorithm, EndsRolloutsEarly):
                feed.early_end = self.algorithm.early_end(self.counters.progress)
            for callback in self.callbacks:
                callback.on_rollout_start(self.steps_played)

    def end_rollout(self, collected: Collected) -> None:
        self._has_a_rollout_under_way = False
        for callback in self.callbacks:
            callback.on_rollout_end(collected)

    def start_update(self, collected: Collected) -> None:
        self._updater.prepare()
        started = perf_counter()
        if self._updater.is_threaded:  # the next rollout overwrites this one
            collected = replace(collected, experience=copy.deepcopy(collected.experience))
        progress = self.counters.progress
        finish = self._updater.start(collected.experience, progress)
        self._under_way = _UpdateUnderWay(collected, progress, finish, perf_counter() - started)

    def finish_update(self) -> None:
        assert self._under_way is not None
        counters = self.counters
        collected, progress, finish, seconds = self._under_way
        self._under_way = None
        started = perf_counter()
        metrics = finish()
        self._check_weights()
        seconds += perf_counter() - started

        steps = range(counters.env_steps, counters.env_steps + collected.steps)
        counters.env_steps = steps.stop
        counters.updates += 1
        counters.last_fraction = progress.fraction
        counters.training_seconds += collected.env_seconds + collected.inference_seconds + seconds
        self.best.note_training_episodes(collected.outcomes, collected.lessons_left)
        update = Update(steps, collected, metrics, seconds)
        for callback in self.callbacks:
            callback.on_update(update)

    def end_iteration(self, is_last: bool = False) -> None:
        """Evaluate if that is due, and decide whether to go on."""
        counters = self.counters
        steps = range(counters.last_iteration_steps, counters.env_steps)
        is_last = is_last or counters.env_steps >= counters.max_env_step
        interval = self.config.eval.every_env_steps
        is_wanted = is_last or is_due(steps, interval, EVALUATIONS_A_RUN, counters.max_env_step)
        self.take_late_evaluation(waits=is_wanted)
        is_last |= self._has_reached_stop_value
        is_urgent = any(callback.needs_evaluations_at_once for callback in self.callbacks)

        evaluation = None
        is_best = False
        if is_last or (is_wanted and (is_urgent or self._background is None)):
            evaluation = self._evaluate()
        for callback in self.callbacks:
            is_last |= callback.should_finish(evaluation)
        if is_last or evaluation is not None:
            evaluation = evaluation or self._evaluate()
            is_best = self.best.consider(evaluation)
            is_last = is_last or self.best.reaches(evaluation, counters.stop_value)
        elif is_wanted and self._background is not None:
            self._background.start(self.best.evaluate)
        counters.last_iteration_steps = counters.env_steps
        counters.is_done = is_last

        iteration = Iteration(steps, evaluation, is_best, is_last, is_wanted and evaluation is None)
        for callback in self.callbacks:
            callback.on_iteration_end(iteration)

    @property
    def has_late_evaluation(self) -> bool:
        return self._background is not None and self._background.has_succeeded

    def take_late_evaluation(self, waits: bool = False) -> None:
        """Act on the one in the background, if it has ended."""
        evaluation = self._background.take_result(waits) if self._background else None
        if evaluation is not None:
            is_best = self.best.consider(evaluation)
            self._has_reached_stop_value = self.best.reaches(evaluation, self.counters.stop_value)
            for callback in self.callbacks:
                callback.on_late_evaluation(evaluation, is_best)

    def consider_training_episodes(self) -> bool:
        """Whether the policy is the best so far, where that costs nothing to find out."""
        can_change = self.best.uses_training_episodes and not self.counters.is_done
        return can_change and self.best.consider(self.best.evaluate())

    def _evaluate(self) -> Evaluation:
        """Now, and after any evaluation that is under way."""
        if self._background is None:
            return self.best.evaluate()
        self.take_late_evaluation(waits=True)
        self._background.start(self.best.evaluate)
        evaluation = self._background.take_result(waits=True)
        assert evaluation is not None
        return evaluation

    def _check_weights(self) -> None:
        """Before any callback sees the update, so that a diverged policy is never saved."""
        if not math.isfinite(torch.cat(self._weights).sum()):
            number = self.counters.updates + 1
            raise FloatingPointError(f"Update {number} left NaN or infinity in a weight.")
