"""What a few seeds' scores can and cannot show."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
# Below 0.05, since Welch's test is only approximate and the rate of false winners must not pass 5%.
SIGNIFICANCE = 0.04
FEWEST_SEEDS = 3
SEEDS_FOR_IQM = 10


class Contender(NamedTuple):
    name: str
    scores: Sequence[float]
    diverged: int = 0


class Verdict(NamedTuple):
    winner: int | None
    reason: str


def _variance_of_mean(scores: Sequence[float]) -> float:
    mean, count = fmean(scores), len(scores)
    return sum((score - mean) ** 2 for score in scores) / (count - 1) / count


def t_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Of the mean."""
    if len(scores) < 2:
        return None
    reach = stdtrit(len(scores) - 1, (1 + CONFIDENCE) / 2) * math.sqrt(_variance_of_mean(scores))
    return float(fmean(scores) - reach), float(fmean(scores) + reach)


def interquartile_mean(scores: Sequence[float]) -> float | None:
    cut = len(scores) // 4
    return fmean(sorted(scores)[cut:-cut]) if len(scores) >= SEEDS_FOR_IQM else None


def welch_p(one: Sequence[float], other: Sequence[float]) -> float:
    """Two-sided: the chance of a gap this large between the means, were there none."""
    first, second = _variance_of_mean(one), _variance_of_mean(other)
    gap, total = abs(fmean(one) - fmean(other)), first + second
    if total == 0:
        return float(gap == 0)
    freedom = 1 / ((first / total) ** 2 / (len(one) - 1) + (second / total) ** 2 / (len(other) - 1))
    return float(2 * stdtr(freedom, -gap / math.sqrt(total)))


def judge(contenders: Sequence[Contender]) -> Verdict:
    def undecided(why: str) -> Verdict:
        return Verdict(None, f"No clear winner: {why}.")

    scored = [index for index, each in enumerate(contenders) if each.scores]
    if not scored:
        return undecided("no run has a score")
    if len(contenders) < 2:
        return undecided("there is only one setting")
    first = max(scored, key=lambda index: fmean(contenders[index].scores))
    leader, rivals = contenders[first], [*contenders[:first], *contenders[first + 1 :]]
    if len(leader.scores) < FEWEST_SEEDS:
        has = f"{len(leader.scores)} of the {FEWEST_SEEDS} seeds that a verdict needs"
        return undecided(f"{leader.name} leads, but has only {has}")
    if leader.diverged:
        return undecided(f"{leader.name} leads, but {leader.diverged} of its seeds diverged")
    for rival in rivals:
        if len(rival.scores) < 2:
            return undecided(f"{leader.name} leads, but {rival.name} has too few scores to test")
    p, closest = max((welch_p(leader.scores, rival.scores), rival.name) for rival in rivals)
    if p >= SIGNIFICANCE:
        return undecided(
            f"{leader.name} leads, but its lead over {closest} could be luck (Welch p = {p:.2g},"
            f" and a win needs p < {SIGNIFICANCE}). More seeds may settle it"
        )
    return Verdict(first, f"Winner: {leader.name}. It beats every other (Welch p <= {p:.2g}).")
