"""What a few seeds' scores can and cannot show."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import scipy  # which loads scipy.stats, a slow import, only when it is first used

CONFIDENCE = 0.95
# Below 0.05, since Welch's test is only approximate and the rate of false winners must not pass 5%.
SIGNIFICANCE = 0.04
FEWEST_SEEDS = 3
SEEDS_FOR_IQM = 10


class Contender(NamedTuple):
    """One setting in a comparison, with its seeds' scores."""

    name: str
    scores: Sequence[float]
    diverged: int = 0


class Verdict(NamedTuple):
    """Which contender won, if any did, and why."""

    winner: int | None
    reason: str


def t_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """The confidence interval of the mean, by Student's t."""
    if len(scores) < 2:
        return None
    mean = fmean(scores)
    standard_error = scipy.stats.sem(scores)
    if standard_error == 0:  # for which SciPy gives NaN
        return mean, mean
    low, high = scipy.stats.t.interval(CONFIDENCE, len(scores) - 1, mean, standard_error)
    return float(low), float(high)


def interquartile_mean(scores: Sequence[float]) -> float | None:
    """The mean of the middle half, if there are enough scores."""
    if len(scores) < SEEDS_FOR_IQM:
        return None
    return float(scipy.stats.trim_mean(scores, 0.25))


def welch_p_values(scores: Sequence[float], rivals: Sequence[Sequence[float]]) -> list[float]:
    """For each rival, the two-sided chance of so large a gap between the means, were there none."""
    mean, std, count = _summary(scores)
    means, stds, counts = np.transpose([_summary(rival) for rival in rivals])
    # One call for all, since each is slow. From summaries, since ttest_ind warns of equal scores.
    test = scipy.stats.ttest_ind_from_stats(mean, std, count, means, stds, counts, equal_var=False)
    # With no variance on either side the test is undefined, and any gap is certain.
    is_constant = (std == 0) & (stds == 0)
    return np.where(is_constant, means == mean, test.pvalue).tolist()


def _summary(scores: Sequence[float]) -> tuple[float, float, int]:
    """The mean, the sample standard deviation and the count."""
    if min(scores) == max(scores):  # exactly, or the mean's rounding could pass for a gap
        return scores[0], 0.0, len(scores)
    values = np.asarray(scores, float)
    return values.mean(), values.std(ddof=1), len(values)


def judge(contenders: Sequence[Contender]) -> Verdict:
    def undecided(why: str) -> Verdict:
        return Verdict(None, f"No clear winner: {why}.")

    scored = [index for index, each in enumerate(contenders) if each.scores]
    if not scored:
        return undecided("no run has a score")
    if len(contenders) < 2:
        return undecided("there is only one setting")
    first = max(scored, key=lambda index: fmean(contenders[index].scores))
    leader = contenders[first]
    rivals = [*contenders[:first], *contenders[first + 1 :]]
    if len(leader.scores) < FEWEST_SEEDS:
        has = f"{len(leader.scores)} of the {FEWEST_SEEDS} seeds that a verdict needs"
        return undecided(f"{leader.name} leads, but has only {has}")
    if leader.diverged:
        return undecided(f"{leader.name} leads, but {leader.diverged} of its seeds diverged")
    for rival in rivals:
        if len(rival.scores) < 2:
            return undecided(f"{leader.name} leads, but {rival.name} has too few scores to test")
    p_values = welch_p_values(leader.scores, [rival.scores for rival in rivals])
    p, closest = max(zip(p_values, (rival.name for rival in rivals), strict=True))
    if p >= SIGNIFICANCE:
        return undecided(
            f"{leader.name} leads, but its lead over {closest} could be luck (Welch p = {p:.2g},"
            f" and a win needs p < {SIGNIFICANCE}). More seeds may settle it"
        )
    return Verdict(first, f"Winner: {leader.name}. It beats every other (Welch p <= {p:.2g}).")
