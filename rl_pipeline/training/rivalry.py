"""Finding out, from a run's own play, whether its agents play against each other."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from rl_pipeline.envs.contract import DRAW, Outcome
from rl_pipeline.envs.roles import Steps

# A game is plainly zero-sum if, in nearly all of the first steps that end with scores, they cancel.
ENDINGS_SEEN = 40
BALANCED_SHARE = 0.95
TOLERANCE = 0.1  # of a typical score, which leaves room for a small cost a step
# Over all teams, the mean result must be a draw. That is checked each time each has played so many.
GAMES_A_CHECK = 200
MOST_BIAS = 0.1

logger = logging.getLogger(__name__)


class Rivalry:
    """The teams of a run's roles, and whether one's gain is plainly the others' loss."""

    def __init__(self, teams: Mapping[str, set[int]], warns: bool) -> None:
        """`teams` may grow. `warns` is for a run that has no self-play."""
        self.is_zero_sum = False
        self.has_fair_results = True  # whether one team's win shows as another's loss
        self._results: dict[int, list[float]] = defaultdict(list)  # by team, since the last check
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
        decided = [outcome for step in steps.values() for outcome in step.outcomes if outcome.score]
        if not decided:
            return
        self._balanced.append(_cancel(decided))
        if (
            len(self._balanced) == ENDINGS_SEEN
            and sum(self._balanced) >= BALANCED_SHARE * ENDINGS_SEEN
        ):
            self.is_zero_sum = True
            self._explain()

    def note_last_reward(self, team: int, result: float) -> None:
        self._results[team].append(result)
        if len(self._results[team]) < GAMES_A_CHECK:
            return
        means = [fmean(each) for each in self._results.values() if len(each) > GAMES_A_CHECK / 4]
        self._results.clear()
        if self.has_fair_results and len(means) > 1 and abs(fmean(means) - DRAW) > MOST_BIAS:
            self.has_fair_results = False
            logger.warning(
                "A game's result is the sign of its last reward, and here there are far more"
                f" {'wins than losses' if fmean(means) > DRAW else 'losses than wins'} over all"
                " teams. So Elo and win rates mislead. End a game with a positive reward for the"
                " winner, a negative one for the loser, and exactly 0 for a draw."
            )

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


def _cancel(outcomes: list[Outcome]) -> bool:
    """Whether the agents' scores do or, since teams may differ in size, the teams' means."""
    by_team = defaultdict(list)
    for outcome in outcomes:
        by_team[outcome.team].append(outcome.score)
    limit = TOLERANCE * math.sqrt(fmean(outcome.score**2 for outcome in outcomes))
    ways = (sum, fmean) if len(by_team) > 1 else (sum,)
    return any(abs(sum(map(way, by_team.values()))) <= limit for way in ways)
