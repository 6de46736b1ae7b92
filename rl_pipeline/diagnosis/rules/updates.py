"""Findings about what the updates do to the actor and the critic."""

import math
from collections.abc import Iterator
from statistics import fmean, median

import numpy as np

from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, listed, number
from rl_pipeline.diagnosis.history import REWARD, Standing, standing_of, values_of, with_episodes
from rl_pipeline.models.distribution import HALF_LOG_TWO_PI

PATIENCE = 10_000  # steps
USUAL_LEARNING_RATE = 3e-4

LARGE_KL = 0.25  # for each part of the action, in the typical update
HUGE_KL = 1.0  # in any one update, if the score has suffered
FEWEST_UPDATES = 3

LATEST_ACTIONS = 5000
WIDE_STD = 3.0  # three samples in four then fall outside [-1, 1]
SATURATED = 0.9  # of steps

NARROW_STD = 0.05
NO_CHOICE = 0.05  # of the entropy of choosing evenly

CRITIC_UPDATES = 20
POOR_FIT = 0.3  # explained variance, which the critic must be under and a regression over


def updates_too_large(evidence: Evidence) -> Iterator[Finding]:
    divergences = values_of(evidence.rows, "policy/approx_kl")
    if len(divergences) < FEWEST_UPDATES or _began_without_noise(evidence):
        return
    action = evidence.spec.action
    parts = math.sqrt(action.continuous + len(action.branches))
    usual = median(values_of(evidence.recent_rows, "policy/approx_kl") or [0])
    if usual > LARGE_KL * parts:
        seen = f"An update typically moves the policy by a KL divergence of {number(usual)}"
    elif max(divergences) > HUGE_KL * parts and evidence.is_stalled:
        seen = (
            "The score is no higher than at the start, and an update moved the policy by a KL"
            f" divergence of {number(max(divergences))}"
        )
    else:
        return
    rate = float(evidence.setting("algo.learn.learning_rate", USUAL_LEARNING_RATE))
    lower = f"{min(rate / 3, USUAL_LEARNING_RATE):.1g}"
    keys = [evidence.override("algo.learn.learning_rate", lower, "`learning_rate`")]
    if evidence.setting("algo.learn.target_kl", "absent") is None:
        keys.append(evidence.override("algo.learn.target_kl", 0.03))
    yield Finding(
        "updates_too_large",
        "algo.learn.learning_rate",
        f"{seen}, where 0.01 to 0.05 is sound. A step that large undoes what was learnt.",
        f"The learning rate is {rate:g}. Add {' '.join(keys)} to the command.",
    )


def _began_without_noise(evidence: Evidence) -> bool:
    """The least change to such a policy is a large divergence."""
    return bool(evidence.setting("model.initial_log_std", 0) < math.log(2 * NARROW_STD))


def saturated_actions(evidence: Evidence) -> Iterator[Finding]:
    """Full throttle is often right, so the limits count only if the policy cannot leave them."""
    if not (evidence.spec.action.continuous and evidence.has_seen(PATIENCE) and evidence.rows):
        return
    sampled = evidence.latest.continuous[-LATEST_ACTIONS:]
    above = np.mean(sampled >= 1, axis=0)  # this and the next two are [actions]
    below = np.mean(sampled <= -1, axis=0)
    clipped = above + below
    std = _std(evidence)
    if std is not None and std > WIDE_STD:
        yield Finding(
            "saturated_actions",
            "actions",
            f"{clipped.mean():.0%} of the continuous actions are clipped to -1 or 1, since their"
            f" noise has a standard deviation of {number(std)}. The agent cannot act gently.",
            f"Add {_key_for_less_noise(evidence)} to the command.",
        )
        return
    is_stuck = np.maximum(above, below) > SATURATED
    is_saturated = clipped > SATURATED if evidence.is_stalled else is_stuck & is_stuck.all()
    if is_saturated.any():
        actions = np.flatnonzero(is_saturated).tolist()
        yield Finding(
            "saturated_actions",
            "actions",
            f"Continuous action {listed(actions)}, counted from 0, is clipped to -1 or 1 on"
            f" {clipped[is_saturated].mean():.0%} of steps. Beyond the limit a change makes no"
            " difference, so the agent has stopped learning it.",
            "Actions span -1 to 1, so multiply them in the game by the most that is ever needed,"
            " and check that the reward does not simply pay for the extreme.",
        )


def _std(evidence: Evidence) -> float | None:
    log_stds = values_of(evidence.recent_rows, "policy/log_std")
    return math.exp(log_stds[-1]) if log_stds else None


def _key_for_less_noise(evidence: Evidence) -> str:
    if evidence.setting("model.initial_log_std", 0) > 0:
        return evidence.override("model.initial_log_std", 0)
    return evidence.override("algo.learn.entropy_weight", 0, "`beta`")


def entropy_collapse(evidence: Evidence) -> Iterator[Finding]:
    """A policy that has solved its task is sure of itself too, so there must be a sign of harm."""
    reward = evidence.reward
    certainty = _certainty(evidence)
    if certainty is None or reward is None or not evidence.has_seen(PATIENCE):
        return
    recent = reward.recent
    has_fallen = reward.was_ever_up and not reward.is_up  # which is a collapse of the score
    if evidence.is_stalled and not reward.was_ever_up:
        harm = f"An episode pays it {number(recent.mean)}, which is no more than at the start."
    elif not has_fallen and (best := _prize_given_up(evidence, recent)) is not None:
        harm = (
            f"It has settled for {number(recent.mean)}, though an episode once paid {number(best)}."
        )
    else:
        return
    advice = (
        "Look for a small, sure reward or a harsh penalty that makes a dull habit the safest, and"
        " soften it. A larger algo.learn.entropy_weight (beta) also keeps it exploring for longer."
    )
    if _began_without_noise(evidence):
        key = evidence.override("model.initial_log_std", 0)
        advice = f"It had next to no noise from the start. Add {key} to the command."
    yield Finding(
        "entropy_collapse",
        "policy",
        f"The agent has stopped exploring: {certainty}. {harm}",
        advice,
    )


def _prize_given_up(evidence: Evidence, recent: Standing) -> float | None:
    """The best of the first episodes, if as many recent ones have come nowhere near it."""
    rows = with_episodes(evidence.lesson_rows, REWARD)
    counts = np.cumsum([row[f"{REWARD}count"] for row in rows])
    first = rows[: np.count_nonzero(counts <= recent.episodes)]
    if not first:
        return None
    early = standing_of(first, REWARD)
    is_far_short = early.best - recent.best > max(3 * recent.std, (early.best - early.mean) / 2)
    return early.best if is_far_short else None


def _certainty(evidence: Evidence) -> str | None:
    """In words, if no part of the action has much randomness left."""
    action = evidence.spec.action
    entropies = [
        row["policy/entropy"] - action.continuous * _gaussian_entropy(row.get("policy/log_std", 0))
        for row in evidence.rows
        if "policy/entropy" in row
    ]
    if len(entropies) < FEWEST_UPDATES:
        return None
    words = []
    if action.continuous:
        std = _std(evidence)
        if std is None or std > NARROW_STD:
            return None
        words.append(f"the noise in its actions has a standard deviation of {number(std)}")
    if action.branches:
        even = max(entropies) if evidence.spec.has_masks else sum(map(math.log, action.branches))
        entropy = max(fmean(entropies[-FEWEST_UPDATES:]), 0)
        if entropy >= NO_CHOICE * even:
            return None
        words.append(f"the entropy of its choices is {entropy:.3f}, of a possible {even:.2f}")
    return ", and ".join(words)


def _gaussian_entropy(log_std: float) -> float:
    return log_std + 0.5 + HALF_LOG_TWO_PI


def critic_not_fitting(evidence: Evidence) -> Iterator[Finding]:
    """A critic explains nothing of returns that are all alike, so it must never have fitted."""
    fits = values_of(evidence.rows, "value/explained_variance")
    if evidence.updates < CRITIC_UPDATES or not evidence.has_seen(4 * PATIENCE) or not fits:
        return
    stretches = np.array_split(fits, min(len(fits), 5))
    best = max(float(np.median(each)) for each in stretches)
    if best >= POOR_FIT or not evidence.began_untrained:
        return
    influence = evidence.influence
    if influence is None or influence.return_predictability < max(POOR_FIT, 2 * best):
        return
    yield Finding(
        "critic_not_fitting",
        "critic",
        f"After {evidence.updates:,} updates it explains {max(np.median(stretches[-1]), 0):.0%} of"
        f" the variance of the returns, where a simple regression explains"
        f" {influence.return_predictability:.0%}. So the actor is judged against a poor baseline.",
        _advice_for_the_critic(evidence),
    )


def _advice_for_the_critic(evidence: Evidence) -> str:
    own_rate = evidence.setting("algo.learn.critic_learning_rate")
    targets = values_of(evidence.recent_rows, "value/target_mean")
    if evidence.setting("algo.learn.value_weight", 1) < 0.05 and own_rate is None:
        key = evidence.override("algo.learn.value_weight", 0.5)
        return f"Its loss has next to no weight. Add {key} to the command."
    if evidence.setting("algo.learn.value_norm") is False and targets:
        key = evidence.override("algo.learn.value_norm", True)
        return (
            f"Its targets, near {number(fmean(targets))}, are not scaled. Add {key} to the command."
        )
    if own_rate is not None:
        key = evidence.override("algo.learn.critic_learning_rate", 1e-3)
        return f"Its learning rate is {own_rate:g}. Add {key} to the command."
    rate = evidence.setting("algo.learn.learning_rate", USUAL_LEARNING_RATE)
    if rate < USUAL_LEARNING_RATE / 5:
        key = evidence.override("algo.learn.learning_rate", USUAL_LEARNING_RATE, "`learning_rate`")
        return f"The learning rate is only {rate:g}. Add {key} to the command."
    return "Try wider layers, more epochs, or a lower discount, which makes returns less noisy."
