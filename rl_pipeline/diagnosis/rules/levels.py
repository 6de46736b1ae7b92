"""A finding about one track or map among several."""

from collections.abc import Iterator
from statistics import median

from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, listed, number
from rl_pipeline.diagnosis.history import LEVEL_SCORE, LEVEL_SUCCESS, Rows
from rl_pipeline.diagnosis.trend import VERY_CLEAR, Trend, first_half

# Shares of the way from the floor to where the other levels are now.
FAILING = 0.25
LEARNT = 0.9


def one_level_fails(evidence: Evidence) -> Iterator[Finding]:
    """Hard levels are learnt late, so the run must be over, or the others learnt long ago."""
    rows = evidence.lesson_rows
    if evidence.has_opponents or not rows:
        return
    measure = LEVEL_SUCCESS if _trends(rows, LEVEL_SUCCESS) else LEVEL_SCORE
    trends = _trends(rows, measure)
    if len(trends) < 2 or not any(trend.is_up for trend in trends.values()):
        return
    # A rate's start is no guide, since the first episodes to end are often the successes.
    floor = 0.0 if measure == LEVEL_SUCCESS else min(each.start.mean for each in trends.values())
    is_over = rows[-1]["env_steps"] >= evidence.config.max_env_step
    earlier = trends if is_over else _trends(first_half(rows), measure)
    for level, trend in trends.items():
        others = {name: each.recent for name, each in trends.items() if name != level}
        usual = median(each.mean for each in others.values())
        then = median(earlier[name].recent.mean if name in earlier else floor for name in others)
        is_clear = median(each.lead_over(trend.recent) for each in others.values()) > VERY_CLEAR
        is_failing = trend.recent.mean - floor < FAILING * (usual - floor)
        # A level with small scores may have risen as far as it can.
        may_be_solved = measure == LEVEL_SCORE and trend.is_up
        if (
            is_clear
            and is_failing
            and not may_be_solved
            and then - floor >= LEARNT * (usual - floor)
        ):
            seen = f"scores {number(trend.recent.mean)} there, against {number(usual)}"
            if measure == LEVEL_SUCCESS:
                seen = f"succeeds in {trend.recent.mean:.0%} of episodes there, against {usual:.0%}"
            yield Finding(
                "one_level_fails",
                level,
                f"The agent {seen} on {listed(list(others))}.",
                "Watch it play there, and check that the level can be finished with what the agent"
                " sees and can do. If it can, train on it more often, or try another seed.",
            )


def _trends(rows: Rows, measure: str) -> dict[str, Trend]:
    """By level, for those that have had enough episodes."""
    keys = {key for row in rows for key in row if key.startswith(measure)}
    levels = sorted({key.removeprefix(measure).rpartition("/")[0] for key in keys})
    return {level: trend for level in levels if (trend := Trend.of(rows, f"{measure}{level}/"))}
