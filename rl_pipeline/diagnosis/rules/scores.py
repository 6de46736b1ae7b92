"""Findings about the course of the score."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, number
from rl_pipeline.diagnosis.history import (
    REWARD,
    Rows,
    Standing,
    total_of,
    values_of,
    with_episodes,
)
from rl_pipeline.diagnosis.trend import VERY_CLEAR, Trend, recent_rows, share_gained_by_halfway

PATIENCE = 10_000  # steps
REAL_DROP = 0.5  # of the std of the score over episodes, and of what had been gained
ROUNDING = 1e-3
RISKY_KL = 0.05
COLLAPSE = 0.75  # of what had been gained
PLATEAU = 0.9  # of the reward's present gain, which it must have had half the run ago


def reward_up_score_down(evidence: Evidence) -> Iterator[Finding]:
    """The score has fallen as the reward rose, or has stayed put while the reward rose in full."""
    score = evidence.score
    if score is None or evidence.reward is None or score.recent.env_steps < PATIENCE:
        return
    rows = evidence.lesson_rows
    course = f"has stayed near {number(score.recent.mean)}"
    since_the_peak = [row for row in rows if row["env_steps"] >= score.peak.env_steps]
    has_fallen = True
    if _is_far_below(score.recent, score.start, score.start):
        course = f"has fallen from {number(score.start.mean)} to {number(score.recent.mean)}"
    elif _is_far_below(score.recent, score.peak, score.start):  # the trick was found later
        course = f"has fallen from {number(score.peak.mean)} to {number(score.recent.mean)}"
        rows = since_the_peak
    else:
        has_fallen = False

    reward = Trend.of(rows, REWARD)
    if reward is None or reward.recent.lead_over(reward.start) < VERY_CLEAR:
        return
    term, pay = _term_that_rose(rows)
    # Learning to avoid a penalty often comes before learning the task, so that does not count.
    has_levelled = share_gained_by_halfway(rows, REWARD) > PLATEAU
    is_farmed = evidence.is_score_flat and pay > 0 and has_levelled
    if (has_fallen or is_farmed) and not _is_a_remedy(term, evidence):
        yield Finding(
            "reward_up_score_down",
            "reward" if term == "env" else f"reward ({term})",
            f"An episode's reward has risen from {number(reward.start.mean)} to"
            f" {number(reward.recent.mean)}, while its score {course}. The agent has found a way"
            " to be paid without doing the task.",
            _advice_on(term, evidence),
        )


def _is_a_remedy(term: str, evidence: Evidence) -> bool:
    """Clipping outliers and cancelling a cost of living are meant to depart from the game's sum."""
    if term == "step" and evidence.play.kept_steps:
        return float(np.median(evidence.latest.reward)) < ROUNDING
    return term == "clipped"


def _is_far_below(recent: Standing, before: Standing, start: Standing) -> bool:
    drop = before.mean - recent.mean
    is_large = drop > REAL_DROP * max(before.std, before.mean - start.mean)
    return is_large and before.lead_over(recent) > VERY_CLEAR


def _term_that_rose(rows: Rows) -> tuple[str, float]:
    """The one whose pay for an episode has grown the most, and that pay."""

    def pay(some: Rows, key: str) -> float:
        length = total_of(some, "steps") / total_of(some, f"{REWARD}count")
        return fmean(values_of(some, key) or [0]) * length

    rows = with_episodes(rows, REWARD)
    recent = recent_rows(rows)
    terms = [key for key in rows[-1] if key.startswith("reward/")] or ["reward/env"]
    key = max(terms, key=lambda key: pay(recent, key) - pay(rows[:2], key))
    return key.removeprefix("reward/"), pay(recent, key)


def _advice_on(term: str, evidence: Evidence) -> str:
    if term == "env":
        return "Watch it play, and see which of the game's rewards it collects. Shrink that one."
    key = evidence.override(f"reward.weights.{term}", 0)
    return f"The term {term} has gained the most. Shrink its weight, or add {key} to the command."


def score_collapsed(evidence: Evidence) -> Iterator[Finding]:
    """Dips are normal, so most of the gain must have been gone for a fifth of the run."""
    score = evidence.score
    if score is None or score.recent.env_steps < PATIENCE:
        return
    floor = score.start
    gain = score.peak.mean - floor.mean
    is_clear = min(map(score.peak.lead_over, (floor, score.recent))) > VERY_CLEAR
    is_lost = score.peak.mean - score.recent.mean > COLLAPSE * gain
    if not (is_clear and is_lost and gain > floor.std):
        return
    since = [row for row in evidence.rows if row["env_steps"] >= score.peak.env_steps]
    advice = (
        "The updates were small, so look at what changes in the game as it runs: objects that pile"
        " up, or a state that is never reset."
    )
    if max(values_of(since, "policy/approx_kl"), default=0) > RISKY_KL:
        rate = float(evidence.setting("algo.learn.learning_rate", 0))
        key = evidence.override("algo.learn.learning_rate", f"{rate / 4:.1g}", "`learning_rate`")
        advice = f"Some updates since then were large. Add {key} to the command."
    yield Finding(
        "score_collapsed",
        "score",
        f"It rose from {number(floor.mean)} to {number(score.peak.mean)} by step"
        f" {score.peak.env_steps:,}, and has fallen back to {number(score.recent.mean)}.",
        f"{advice} A run keeps the best policy that it evaluated.",
    )
