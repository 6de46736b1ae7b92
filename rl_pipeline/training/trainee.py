"""One policy in training, with its algorithm, its counters and its best evaluation."""

import math
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import torch

from rl_pipeline.algos.base import Algorithm, EndsRolloutsEarly
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.training.best import BestTracker
from rl_pipeline.training.callbacks import Callback, Iteration, Update
from rl_pipeline.training.collector import Collected, Feed, RoleCollector
from rl_pipeline.training.trained import LivePolicy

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


class Trainee:
    """One policy that a run trains. The loop calls its methods in the order in which they come."""

    def __init__(
        self,
        name: str,
        role: str,
        live: LivePolicy,
        algorithm: Algorithm,
        feed: Feed,
        best: BestTracker,
    ) -> None:
        self.name = name
        self.role = role
        self.live = live
        self.config = live.config
        self.policy = live.policy
        self.algorithm = algorithm
        self.feed = feed
        self.best = best
        self.callbacks: list[Callback] = []
        self.counters = Counters(self.config.max_env_step, self.config.env.stop_value)
        self.teams = set(live.spec.teams)  # that its agents have been on
        self.facts: dict[str, Any] = {}  # for the summary
        self.initial_env_steps = 0  # made by the run that init_progress goes on from
        self._weights = [weight.detach().reshape(-1) for weight in self.policy.parameters()]
        self._has_a_rollout_under_way = False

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

    def start_rollout(self) -> None:
        """Unless one is under way, since another policy's may have filled first."""
        if not self._has_a_rollout_under_way:
            self._has_a_rollout_under_way = True
            if isinstance(self.algorithm, EndsRolloutsEarly) and isinstance(
                self.feed, RoleCollector
            ):
                self.feed.early_end = self.algorithm.early_end(self.counters.updates)
            for callback in self.callbacks:
                callback.on_rollout_start(self.counters.env_steps)

    def update(self, collected: Collected) -> None:
        counters = self.counters
        self._has_a_rollout_under_way = False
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

    def end_iteration(self, is_last: bool = False) -> None:
        """Evaluate if that is due, and decide whether to go on."""
        counters = self.counters
        steps = range(counters.last_iteration_steps, counters.env_steps)
        is_last = is_last or counters.env_steps >= counters.max_env_step
        evaluation = None
        is_best = False
        interval = self.config.eval.every_env_steps
        if is_last or is_due(steps, interval, EVALUATIONS_A_RUN, counters.max_env_step):
            evaluation = self.best.evaluate()
        for callback in self.callbacks:
            is_last |= callback.should_finish(evaluation)
        if is_last or evaluation is not None:
            evaluation = evaluation or self.best.evaluate()
            is_best = self.best.consider(evaluation)
            is_last = is_last or self.best.reaches(evaluation, counters.stop_value)
        counters.last_iteration_steps = counters.env_steps
        counters.is_done = is_last

        iteration = Iteration(steps, evaluation, is_best, is_last)
        for callback in self.callbacks:
            callback.on_iteration_end(iteration)

    def consider_training_episodes(self) -> bool:
        """Whether the policy is the best so far, where that costs nothing to find out."""
        can_change = self.best.uses_training_episodes and not self.counters.is_done
        return can_change and self.best.consider(self.best.evaluate())

    def _check_weights(self) -> None:
        """Before any callback sees the update, so that a diverged policy is never saved."""
        if not math.isfinite(torch.cat(self._weights).sum()):
            number = self.counters.updates + 1
            raise FloatingPointError(f"Update {number} left NaN or infinity in a weight.")
