"""Moving the env's parameters on from lesson to lesson, by ML-Agents' rules."""

import logging
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

from rl_pipeline.config.parameters import Course, Criterion, Value, lessons_of
from rl_pipeline.envs.contract import Parameterised, Statistic
from rl_pipeline.training.callbacks import Callback
from rl_pipeline.training.collector import Collected, Collector
from rl_pipeline.utils.state import Stateful

SMOOTHING = 0.25  # the share of the last check's measure that is kept

logger = logging.getLogger(__name__)


class Curriculum(Stateful):
    """Which lesson each of the env's parameters is on, and when it moves to the next."""

    saved = ("lesson", "_scores", "_smoothed")

    def __init__(self, parameters: Mapping[str, Value | Course]) -> None:
        self._lessons = {name: lessons_of(each) for name, each in parameters.items()}
        self.lesson = {name: 0 for name, lessons in self._lessons.items() if len(lessons) > 1}
        criteria = [each.until for lessons in self._lessons.values() for each in lessons[:-1]]
        self._window = max([1, *(criterion.episodes for criterion in criteria if criterion)])
        self._scores: list[float] = []  # of the latest episodes, since any lesson began
        self._scores_by_behavior: dict[str, list[float]] = {}  # for criteria that name one
        self._smoothed = dict.fromkeys(self.lesson, 0.0)

    @property
    def values(self) -> dict[str, Value]:
        return {name: each[self.lesson.get(name, 0)].value for name, each in self._lessons.items()}

    @property
    def lessons_left(self) -> int:
        return sum(len(self._lessons[name]) - 1 - number for name, number in self.lesson.items())

    def start_at(self, lessons: Mapping[str, int]) -> None:
        """Take up another run's lessons, as far as these parameters have them."""
        for name in self.lesson.keys() & lessons.keys():
            self.lesson[name] = min(max(lessons[name], 0), len(self._lessons[name]) - 1)

    def note(self, scores: list[float], behaviors: Collection[str | None] = (None,)) -> None:
        """Of a policy that these criteria follow. None is for those that name no behaviour."""
        for behavior in behaviors:
            recent = self._scores_of(behavior)
            recent[:] = (recent + scores)[-self._window :]

    def advance(
        self, progress: float, behaviors: Collection[str | None] = (None,)
    ) -> list[Criterion]:
        """Each parameter moves on by one lesson at most. Gives the criteria that were met."""
        met = []
        for name, number in self.lesson.items():
            criterion = self._lessons[name][number].until
            is_ours = criterion is not None and criterion.behavior in behaviors
            if criterion and is_ours and self._is_met(name, criterion, progress):
                met.append(criterion)
                self.lesson[name] = number + 1
                title = self._lessons[name][number + 1].name
                logger.info(f"{name} moves on to lesson {number + 1}{f' ({title})' * bool(title)}.")
        if met:
            self._scores = []
            self._scores_by_behavior = {}
        return met

    @property
    def behaviors(self) -> set[str]:
        """Those that its criteria name."""
        criteria = (lesson.until for lessons in self._lessons.values() for lesson in lessons)
        return {each.behavior for each in criteria if each and each.behavior}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scores_by_behavior": self._scores_by_behavior}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._scores_by_behavior = dict(state.get("scores_by_behavior", {}))

    def _scores_of(self, behavior: str | None) -> list[float]:
        return (
            self._scores if behavior is None else self._scores_by_behavior.setdefault(behavior, [])
        )

    def _is_met(self, name: str, criterion: Criterion, progress: float) -> bool:
        scores = self._scores_of(criterion.behavior)
        if len(scores) < criterion.episodes:
            return False
        if criterion.score is None:
            return progress > (criterion.progress or 0)
        if not scores:
            return False
        measure = fmean(scores)
        if criterion.smoothing:
            measure = SMOOTHING * self._smoothed[name] + (1 - SMOOTHING) * measure
            self._smoothed[name] = measure
        return measure > criterion.score


class CurriculumCallback(Callback):
    """Has a collector's env follow a curriculum. Lessons change between rollouts."""

    def __init__(
        self,
        curriculum: Curriculum,
        env: Parameterised,
        collector: Collector,
        max_env_step: int,
        behaviors: Collection[str | None],  # by which criteria know this callback's policy
    ) -> None:
        self._curriculum = curriculum
        self._env = env
        self._collector = collector
        self._max_env_step = max_env_step
        self._behaviors = behaviors

    def on_rollout_start(self, env_steps: int) -> None:
        if env_steps == 0:
            return
        if met := self._curriculum.advance(env_steps / self._max_env_step, self._behaviors):
            self._env.set_parameters(self._curriculum.values)
            if any(criterion.reset for criterion in met):
                self._collector.restart_episodes()

    def on_rollout_end(self, collected: Collected) -> None:
        scores = [o.score if o.own_score is None else o.own_score for o in collected.outcomes]
        self._curriculum.note([float(score) for score in scores], self._behaviors)
        collected.lessons_left = self._curriculum.lessons_left
        for name, number in self._curriculum.lesson.items():
            collected.statistics.append(Statistic(f"lesson/{name}", number, "latest"))
