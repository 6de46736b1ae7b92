"""Findings about how episodes end, and when their reward comes."""

import math
from collections.abc import Iterator

import numpy as np

from rl_pipeline.config.env_schema import GymSettings
from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, number
from rl_pipeline.diagnosis.history import SCORE, total_of
from rl_pipeline.diagnosis.play import Steps
from rl_pipeline.diagnosis.rules.rewards import reward_source

PATIENCE = 10_000  # steps
COMPARED_EPISODES = 50
SUGGESTED_LIMIT = 1000  # steps in an episode

COSTLY_SHARE = 0.9  # of steps, for living to have a cost that cannot be avoided
GIVING_UP_SHARE = 0.8  # of episodes
GIVING_UP_MARGIN = 1.5  # how many times the ending's cost that of going on must be
SHAPED = 0.25  # the interquartile range of the costs of steps, as a share of their median
SMOOTH = 4  # and in typical changes from one step to the next
LATEST_STEPS = 1000
TRIVIAL_LENGTH = 25  # what random play does in so few steps is hardly the goal of a task

MAIN_REWARD = 0.5  # of the largest departure from the median reward
FEWEST_WAITS = 20
ENOUGH_WAITS = 100  # the first ones, from before the policy has changed much
DISCOUNTS = (0.99, 0.995, 0.999, 0.9995, 0.9999)  # to suggest
FAINT = 0.05  # what is left of a reward after three horizons
LOST = 0.001  # and after seven
MYOPIC = 0.9  # a discount under this is seldom meant


def endless_episodes(evidence: Evidence) -> Iterator[Finding]:
    """Episodes that evaluation would have to cap."""
    play = evidence.play
    limit = evidence.config.eval.max_episode_steps
    if play.greatest_age <= (limit if play.episodes else limit // 2):
        return
    seen = f"No episode has ended, and the oldest is {play.greatest_age:,} steps long."
    if play.episodes:
        seen = f"An episode has gone on for {play.greatest_age:,} steps."
    advice = "End each episode after a fixed number of steps."
    if evidence.config.env.in_unity:
        advice = "Set Max Step on the Agent in the Inspector, or call EndEpisode."
    if isinstance(evidence.config.env, GymSettings):
        key = evidence.override("env.max_episode_steps", min(SUGGESTED_LIMIT, limit))
        advice = f"Add {key} to the command, or have the env truncate its episodes."
    yield Finding(
        "endless_episodes",
        "episodes",
        f"{seen} An agent that is stuck never starts afresh, and there is no score until an end.",
        f"{advice} If they are meant to be this long, raise eval.max_episode_steps.",
    )


def ending_pays(evidence: Evidence) -> Iterator[Finding]:
    """Living costs more than failing, and training has not led the agent away from failing."""
    if not evidence.has_seen(PATIENCE) or evidence.play.episodes < COMPARED_EPISODES:
        return
    first = evidence.first
    living = first.reward[~first.is_terminal]
    early = first.episodes.where(slice(COMPARED_EPISODES))
    recent = evidence.latest.episodes.where(slice(-COMPARED_EPISODES, None))
    if not (len(living) and early.size and recent.size) or np.mean(living < 0) < COSTLY_SHARE:
        return
    gave_up = recent.is_terminal & (recent.reward <= 0)
    if gave_up.mean() < GIVING_UP_SHARE or recent.age.mean() > 1.1 * early.age.mean():
        return
    cost = float(np.median(living))
    ending = float(np.median(recent.reward[gave_up]))
    going_on = cost * evidence.horizon
    if going_on > GIVING_UP_MARGIN * ending or not _is_a_failure(evidence, ending, living, early):
        return
    key = evidence.override("reward.weights.step", f"{_step_weight(evidence, cost, ending):.3g}")
    yield Finding(
        "ending_pays",
        reward_source(evidence),
        f"It is better to die early. A step pays {number(cost)}, so going on is worth about"
        f" {number(going_on)}, while ending the episode pays {number(ending)}. Of the latest"
        f" episodes, {gave_up.mean():.0%} ended that way, after {recent.age[gave_up].mean():,.1f}"
        f" steps on average, against {early.age.mean():,.1f} at first.",
        f"Make a step cost far less than failing does. To try that, add {key} to the command.",
    )


def _step_weight(evidence: Evidence, cost: float, ending: float) -> float:
    """The weight of the term `step` that takes away the cost of living."""
    weight = float(evidence.setting("reward.weights.step", 0))
    if weight <= cost:  # so that term is the cause
        return 0
    is_all_alike = math.isclose(ending, cost, rel_tol=0.1) and not _has_a_prize(evidence)
    return weight - cost * (2 if is_all_alike else 1)  # or no reward would be left


def _has_a_prize(evidence: Evidence) -> bool:
    first = evidence.first
    return bool((first.reward[first.is_terminal] > 0).any())


def _is_a_failure(evidence: Evidence, ending: float, living: np.ndarray, early: Steps) -> bool:
    """In a race against the clock, such as Acrobot, an ending with no prize is the goal itself."""
    rows = evidence.recent_rows
    if total_of(rows, "successes") > total_of(rows, f"{SCORE}count") / 2:
        return False
    is_punished = ending < 1.5 * np.quantile(living, 0.05)
    is_quick = np.median(early.age) <= TRIVIAL_LENGTH
    is_trivial = is_quick and early.is_terminal.mean() > GIVING_UP_SHARE
    return bool(is_punished or is_trivial or _has_a_prize(evidence) or _flees(evidence, living))


def _flees(evidence: Evidence, living: np.ndarray) -> bool:
    """Whether the cost is like a distance, and episodes end far from where it is least."""
    low, usual, high = np.quantile(living, [0.25, 0.5, 0.75])
    before, after = evidence.first.pairs()
    # The cost of a random action varies too, but it jumps about.
    jump = np.median(np.abs(after.reward - before.reward)) if before.size else np.inf
    if high - low < max(SHAPED * -usual, SMOOTH * jump):
        return False
    before, after = evidence.latest.where(slice(-LATEST_STEPS, None)).pairs()
    costs = before.reward[after.is_terminal]
    return bool(len(costs) and np.median(costs) < high)


def horizon_too_short(evidence: Evidence) -> Iterator[Finding]:
    """The rewards come too late for the discount, or it is tiny and training has stalled."""
    is_fresh = evidence.began_untrained and evidence.play.kept_steps == evidence.play.steps
    if not (is_fresh and evidence.has_seen(PATIENCE)) or evidence.has_other_teachers:
        return
    if told := _late_reward(evidence) or _short_sight(evidence):
        yield Finding("horizon_too_short", "algo.collect.discount_factor", *told)


def _late_reward(evidence: Evidence) -> tuple[str, str] | None:
    """The evidence and the advice, if next to nothing is left of even the earliest rewards."""
    wait = _shortest_wait(evidence.first)
    if wait is None:
        return None
    left = evidence.discount ** (wait - 1)
    if left >= (FAINT if evidence.is_stalled else LOST):
        return None
    discount = next((each for each in DISCOUNTS if each**wait >= 0.5), DISCOUNTS[-1])
    keys = [
        evidence.override("algo.collect.discount_factor", f"{discount:g}", "`gamma`"),
        evidence.override("algo.collect.gae_lambda", f"{discount:g}", "`lambd`"),
    ]
    often = "Decision Period" if evidence.config.env.in_unity else "frame skip"
    return (
        f"The reward takes at least {number(wait)} steps to come, and a discount of"
        f" {evidence.discount:g} looks only about {number(evidence.horizon)} ahead. An episode's"
        f" first actions get {left:.1g} of the credit.",
        f"Add {' '.join(keys)} to the command, or have the agent decide less often, with a larger"
        f" {often}.",
    )


def _short_sight(evidence: Evidence) -> tuple[str, str] | None:
    """The same, for a reward on every step. An action may still take a while to change it."""
    if evidence.discount >= MYOPIC or not evidence.is_stalled or evidence.lacks_signal:
        return None
    length = evidence.play.steps / max(evidence.play.episodes, 1)
    if evidence.discount**length >= LOST:
        return None
    key = evidence.override("algo.collect.discount_factor", DISCOUNTS[0], "`gamma`")
    return (
        f"A discount of {evidence.discount:g} looks only about {number(evidence.horizon)} steps"
        f" ahead, in episodes of about {number(length)}. The score has not risen.",
        f"Add {key} to the command.",
    )


def _shortest_wait(steps: Steps) -> float | None:
    """The steps until a reward that matters, in the quickest tenth of cases."""
    departures = np.abs(steps.reward - np.median(steps.reward))
    matters = departures > MAIN_REWARD * departures.max()
    if not matters.any() and steps.reward.any():  # then only the ending makes a difference
        matters = steps.is_terminal
    places = np.flatnonzero(matters)[:ENOUGH_WAITS]
    if len(places) < FEWEST_WAITS:
        return None
    span = places[-1] + 1
    if departures[places].sum() < departures[:span].sum() / 2:  # lesser rewards show the way
        return None
    return float(min(np.quantile(steps.age[places], 0.1), span / len(places)))
