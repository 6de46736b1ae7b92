"""Deciding which policy of a run is the best."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl_pipeline.envs.contract import Outcome
from rl_pipeline.training.scores import Evaluation, pack_outcomes


class BestTracker:
    """Evaluates the policy in training, and keeps the best evaluation so far."""

    def __init__(self, episodes: int, evaluate: Callable[[], Evaluation] | None) -> None:
        """With no `evaluate`, an evaluation is the latest `episodes` of training."""
        self.evaluation: Evaluation | None = None
        self._episodes = episodes
        self._evaluate = evaluate
        self._recent_episodes: deque[Outcome] = deque(maxlen=episodes)
        self._lessons_left = 0

    @property
    def uses_training_episodes(self) -> bool:
        return self._evaluate is None

    def note_training_episodes(self, outcomes: Sequence[Outcome], lessons_left: int) -> None:
        if self.uses_training_episodes and lessons_left != self._lessons_left:
            self._recent_episodes.clear()  # scores from an easier lesson say nothing of this one
            self.evaluation = None
            self._lessons_left = lessons_left
        self._recent_episodes += outcomes

    def evaluate(self) -> Evaluation:
        if self._evaluate is not None:
            return self._evaluate()
        return Evaluation(list(self._recent_episodes), capped=(), deterministic=False)

    def consider(self, evaluation: Evaluation) -> bool:
        """Keep it if it is the best so far, and say whether it is. A tie goes to the later one."""
        best = self.evaluation
        if best is not None and best.ranking_score is not None:
            # One lucky early episode must not stay the best against a fuller record.
            is_fuller = not self._is_full(best) and len(evaluation.scores) > len(best.scores)
            score = evaluation.ranking_score
            if not is_fuller and (score is None or score < best.ranking_score):
                return False
        self.evaluation = evaluation
        return True

    def reaches(self, evaluation: Evaluation, stop_value: float | None) -> bool:
        """Whether a full set of episodes, on the last lesson, scored at least `stop_value`."""
        if stop_value is None or evaluation.score is None or self._lessons_left:
            return False
        return self._is_full(evaluation) and evaluation.score >= stop_value

    def state_dict(self) -> dict[str, Any]:
        return {
            "evaluation": self.evaluation and self.evaluation.state_dict(),
            "recent_episodes": pack_outcomes(self._recent_episodes),
            "lessons_left": self._lessons_left,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.evaluation = state["evaluation"] and Evaluation.from_state(state["evaluation"])
        self._recent_episodes += [Outcome(*fields) for fields in state["recent_episodes"]]
        self._lessons_left = state["lessons_left"]

    def _is_full(self, evaluation: Evaluation) -> bool:
        return len(evaluation.scores) >= self._episodes
