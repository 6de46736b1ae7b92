"""Deciding which policy of a run is the best."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl_pipeline.envs.contract import Outcome
from rl_pipeline.training.contest import Contest
from rl_pipeline.training.scores import Evaluation, pack_outcomes


class BestTracker:
    """Evaluates the policy in training, and keeps the best evaluation so far."""

    def __init__(
        self,
        episodes: int,
        evaluate: Callable[[], Evaluation] | None,
        contest: Contest | None = None,
    ) -> None:
        """With no `evaluate`, an evaluation is the latest `episodes` of training.

        The `contest` takes over if the game turns out to be competitive.
        """
        self.evaluation: Evaluation | None = None
        self.is_competitive = False
        self._episodes = episodes
        self._evaluate = evaluate
        self._contest = contest
        self._recent_episodes: deque[Outcome] = deque(maxlen=episodes)
        self._lessons_left = 0

    @property
    def uses_training_episodes(self) -> bool:
        return self._evaluate is None

    def note_training_episodes(self, outcomes: Sequence[Outcome], lessons_left: int) -> None:
        if self.uses_training_episodes and lessons_left != self._lessons_left:
            self._start_afresh()  # scores from an easier lesson say nothing of this one
            self._lessons_left = lessons_left
        contest = self._contest_if_on()
        self._recent_episodes += contest.training_results(outcomes) if contest else outcomes

    def evaluate(self) -> Evaluation:
        contest = self._contest_if_on()
        recent = Evaluation(list(self._recent_episodes), capped=(), deterministic=False)
        if contest is not None:
            return contest.evaluate(recent)
        return recent if self._evaluate is None else self._evaluate()

    def consider(self, evaluation: Evaluation) -> bool:
        """Keep it if it is the best so far, and say whether it is. A tie goes to the later one."""
        if self.evaluation is not None and self._is_worse(evaluation, self.evaluation):
            return False
        self.evaluation = evaluation
        if contest := self._contest_if_on():
            contest.note_best()
        return True

    def reaches(self, evaluation: Evaluation, stop_value: float | None) -> bool:
        """Whether a full set of episodes, on the last lesson, scored at least `stop_value`."""
        means_nothing = self.is_competitive and not evaluation.is_competitive
        if stop_value is None or evaluation.score is None or self._lessons_left or means_nothing:
            return False
        return self._is_full(evaluation) and evaluation.score >= stop_value

    def state_dict(self) -> dict[str, Any]:
        state = {
            "evaluation": self.evaluation and self.evaluation.state_dict(),
            "recent_episodes": pack_outcomes(self._recent_episodes),
            "lessons_left": self._lessons_left,
        }
        if self._contest is not None and self.is_competitive:
            return state | {"contest": self._contest.state_dict()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.evaluation = state["evaluation"] and Evaluation.from_state(state["evaluation"])
        self._recent_episodes += [Outcome(*fields) for fields in state["recent_episodes"]]
        self._lessons_left = state["lessons_left"]
        if self._contest is not None and "contest" in state:
            self.is_competitive = True
            self._contest.load_state_dict(state["contest"])

    def _contest_if_on(self) -> Contest | None:
        if not self.is_competitive and self._contest is not None and self._contest.is_on:
            self.is_competitive = True
            self._start_afresh()  # the mean scores so far were noise
        return self._contest if self.is_competitive else None

    def _start_afresh(self) -> None:
        self._recent_episodes.clear()
        self.evaluation = None

    def _is_worse(self, evaluation: Evaluation, best: Evaluation) -> bool:
        if evaluation.lead is not None:
            return evaluation.lead < 0
        # One lucky early episode must not stay the best against a fuller record.
        is_fuller = not self._is_full(best) and len(evaluation.scores) > len(best.scores)
        if best.ranking_score is None or is_fuller:
            return False
        return evaluation.ranking_score is None or evaluation.ranking_score < best.ranking_score

    def _is_full(self, evaluation: Evaluation) -> bool:
        return len(evaluation.scores) >= self._episodes
