"""Finding out, from a run's own play, whether its agents play against each other."""

import logging
import math
from collections.abc import Mapping

from rl_pipeline.envs.roles import Steps

# A game is plainly zero-sum if, in nearly all of the first steps that end with scores, they cancel.
ENDINGS_SEEN = 40
BALANCED_SHARE = 0.95
TOLERANCE = 0.1  # of a typical score, which leaves room for a small cost a step

logger = logging.getLogger(__name__)


class Rivalry:
    """The teams of a run's roles, and whether one's gain is plainly the others' loss."""

    def __init__(self, teams: Mapping[str, set[int]], warns: bool) -> None:
        """`teams` may grow. `warns` is for a run that has no self-play."""
        self.is_zero_sum = False
        self._teams = teams
        self._warns = warns
        self._balanced: list[bool] = []

    @property
    def has_teams(self) -> bool:
        return len(set().union(*self._teams.values())) > 1

    def teams_of(self, role: str) -> list[int]:
        return sorted(self._teams[role])

    def note(self, steps: Steps) -> None:
        if len(self._balanced) == ENDINGS_SEEN:
            return
        scores = [outcome.score for step in steps.values() for outcome in step.outcomes]
        decided = [score for score in scores if score]
        if not decided:
            return
        typical = math.sqrt(sum(score**2 for score in decided) / len(decided))
        self._balanced.append(abs(sum(decided)) <= TOLERANCE * typical)
        if (
            len(self._balanced) == ENDINGS_SEEN
            and sum(self._balanced) >= BALANCED_SHARE * ENDINGS_SEEN
        ):
            self.is_zero_sum = True
            self._explain()

    def _explain(self) -> None:
        problem = "This game is zero-sum, so its mean score stays near 0 however well it is played."
        if not self.has_teams:
            logger.warning(
                f"{problem} The latest policy therefore counts as the best. Put its sides on"
                " different teams (Team Id, in Unity), and train with self_play=true."
            )
        elif self._warns:
            logger.warning(
                f"{problem} Where there are evaluation games, it is judged by its results against"
                " fixed opponents instead. It has no self-play, so it may go round in circles: add"
                " self_play=true."
            )
