"""Win rates and ratings, with their intervals, from games between fixed policies."""

import math
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from rl_pipeline.sweeps.statistics import CONFIDENCE

MEAN_RATING = 1200.0
ELO_A_LOGIT = 400 / math.log(10)
NEWTON_STEPS = 50

Table = NDArray[np.float64]  # [players, players], from the side of the row's player


class Ratings(NamedTuple):
    """On Elo's scale, each [players]."""

    value: NDArray[np.float64]
    margin: NDArray[np.float64]  # half the width of the interval

    def expected_results(self) -> NDArray[np.float64]:
        """Each player's mean result, were it to play all of the others."""
        chances = scipy.special.expit(np.subtract.outer(self.value, self.value) / ELO_A_LOGIT)
        return (chances.sum(axis=1) - 0.5) / (len(chances) - 1)


def fit_ratings(points: Table, games: Table) -> Ratings:
    """The likeliest ratings in the Bradley-Terry model. Unlike Elo's, they depend on no order.

    Each pair that has met is given one more game, a draw, so that a clean sweep has a finite gap.
    """
    has_met = games > 0
    points = points + 0.5 * has_met
    games = games + has_met
    strength = np.zeros(len(games))
    for _ in range(NEWTON_STEPS):
        chances = scipy.special.expit(np.subtract.outer(strength, strength))
        variances = games * chances * (1 - chances)
        # Only differences are known. The pseudo-inverse keeps the mean at zero.
        covariance = np.linalg.pinv(np.diag(variances.sum(axis=1)) - variances, 1e-10, True)
        strength += np.clip(covariance @ (points - games * chances).sum(axis=1), -1, 1)
    margin = scipy.stats.norm.ppf((1 + CONFIDENCE) / 2) * np.sqrt(np.diag(covariance))
    return Ratings(MEAN_RATING + ELO_A_LOGIT * (strength - strength.mean()), ELO_A_LOGIT * margin)


def win_interval(wins: int, games: int) -> tuple[float, float]:
    """Wilson's interval of a win rate."""
    low, high = scipy.stats.binomtest(wins, games).proportion_ci(CONFIDENCE, method="wilson")
    return float(low), float(high)
