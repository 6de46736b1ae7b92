"""Whether a measure of episodes has gone up or down in training."""

from dataclasses import dataclass
from typing import Self

from rl_pipeline.diagnosis.history import (
    SCORE,
    Row,
    Rows,
    Standing,
    standing_of,
    total_of,
    with_episodes,
)

FEWEST_EPISODES = 30  # in a stretch that is compared with another
RECENT_SHARE = 0.2  # of the steps
FEWEST_RECENT_ROWS = 3
CLEAR = 3.0  # standard errors. Noise reaches that about once in 700 looks.
VERY_CLEAR = 6.0  # for the best or the worst of many stretches, and for raising an alarm


@dataclass(frozen=True)
class Trend:
    """Where the measure stood at the start, at its best and of late."""

    start: Standing
    early: Standing  # a longer start, which shows smaller gains unless they came at once
    peak: Standing
    recent: Standing

    @classmethod
    def of(cls, rows: Rows, prefix: str) -> Self | None:
        """None while there are too few episodes to tell."""
        rows = with_episodes(rows, prefix)
        fewest = _fewest_episodes(rows, prefix)
        recent = _first(rows[::-1], prefix, fewest, len(recent_rows(rows)))[::-1]
        earlier = rows[: len(rows) - len(recent)]
        start = _first(earlier, prefix, fewest)
        if not (start and recent):
            return None
        early = _first(earlier, prefix, 10 * fewest) or earlier
        stretches = [start, recent]
        while stretch := _first(earlier, prefix, fewest, FEWEST_RECENT_ROWS):
            stretches.append(stretch)
            earlier = earlier[len(stretch) :]
        standings = [standing_of(each, prefix) for each in stretches]
        peak = max(standings, key=lambda each: each.mean - each.error)
        return cls(standings[0], standing_of(early, prefix), peak, standings[1])

    @property
    def is_up(self) -> bool:
        return max(map(self.recent.lead_over, (self.start, self.early))) > CLEAR

    @property
    def was_ever_up(self) -> bool:
        return self.is_up or self.peak.lead_over(self.start) > VERY_CLEAR


def share_gained_by_halfway(rows: Rows, prefix: str) -> float:
    """Of the gain from the start until now. It is near 1 for a measure that has levelled off."""
    now = Trend.of(rows, prefix)
    then = Trend.of(first_half(rows), prefix)
    if now is None or then is None or now.recent.mean <= now.start.mean:
        return 0.0
    return (then.recent.mean - now.start.mean) / (now.recent.mean - now.start.mean)


def first_half(rows: Rows) -> list[Row]:
    return [row for row in rows if row["env_steps"] <= rows[-1]["env_steps"] / 2]


def recent_rows(rows: Rows) -> list[Row]:
    """Those of the last fifth of the steps, and at least three."""
    if not rows:
        return []
    first, last = rows[0]["env_steps"], rows[-1]["env_steps"]
    count = sum(row["env_steps"] > last - RECENT_SHARE * (last - first) for row in rows)
    return list(rows[-max(count, FEWEST_RECENT_ROWS) :])


def _fewest_episodes(rows: Rows, prefix: str) -> float:
    """Agents that start together end in waves, the quickest first, so a stretch needs two waves."""
    calls = total_of(rows, "env_calls")
    agents = total_of(rows, "steps") / calls if calls else 0
    share = total_of(rows, f"{prefix}count") / max(total_of(rows, f"{SCORE}count"), 1)  # a level's
    return max(FEWEST_EPISODES, 2 * agents * share)


def _first(rows: Rows, prefix: str, episodes: float, fewest_rows: int = 1) -> list[Row]:
    """The fewest that hold this many episodes, or none if all of them together do not."""
    seen = 0.0
    for count, row in enumerate(rows, 1):
        seen += row[f"{prefix}count"]
        if seen >= episodes and count >= fewest_rows:
            return list(rows[:count])
    return []
