"""Findings about how much the reward has to teach."""

from collections.abc import Iterator

import numpy as np

from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, counted, listed, number

PATIENCE = 20_000  # steps
SPARSE_PATIENCE = 50_000
FEWEST_CHANCES = 100  # episodes in which to be rewarded
FEWEST_FINAL_CHANCES = 20
STEPS_A_CHANCE = 1000  # a long episode counts as several
SPARSE_SHARE = 0.02  # of episodes
WAYS_TO_A_GOAL = "reward the steps towards it, or start some episodes close to it"
OUTLIER_RATIO = 100  # to the 90th percentile of the rewards' sizes
OUTLIER_SHARE = 0.02  # of steps, at most
LARGEST_USUAL_PRIZE = 10.0
# How many whole episodes' rewards an outlier outweighs. Endings are meant to pay or cost much.
OUTLIER_EPISODES = 3
OUTLIER_EPISODES_AT_AN_ENDING = 100


def reward_source(evidence: Evidence) -> str:
    """The terms that make up the reward, for a finding's `where`."""
    weights = getattr(evidence.config.reward, "weights", {})
    terms = [name for name, weight in weights.items() if weight]
    return "reward" if terms in ([], ["env"]) else f"reward ({listed(terms)})"


def no_reward(evidence: Evidence) -> Iterator[Finding]:
    """A constant reward teaches only if episodes end at different times, as in CartPole."""
    play = evidence.play
    endings_vary = play.terminations and play.shortest_episode < play.greatest_age
    is_constant = play.usual_reward != 0
    if play.reward_varies or evidence.has_other_teachers or (is_constant and endings_vary):
        return
    if is_constant and evidence.has_learnt:  # it may simply never fail
        return
    has_waited = play.steps >= PATIENCE and _chances(evidence) >= FEWEST_CHANCES
    is_over = evidence.is_final and (
        play.episodes >= FEWEST_FINAL_CHANCES or play.steps >= STEPS_A_CHANCE
    )
    if not (has_waited or is_over):
        return
    advice = (
        "Check that the code which gives the reward is ever reached. If it is only that the goal"
        f" is hard to reach by chance, {WAYS_TO_A_GOAL}."
    )
    if not evidence.config.has_reward_terms:
        key = evidence.override("reward.weights.env", 1)
        advice = f"Every weight in reward.weights is 0. Add {key} to the command."
    yield Finding(
        "no_reward",
        reward_source(evidence),
        f"The reward never varies: it was {number(play.usual_reward)} on all {play.steps:,} steps"
        f" and in {counted(play.episodes, 'whole episode')}, which gives nothing to learn from.",
        advice,
    )


def _chances(evidence: Evidence) -> float:
    return max(evidence.play.episodes, evidence.play.steps / STEPS_A_CHANCE)


def sparse_reward(evidence: Evidence) -> Iterator[Finding]:
    """Rewards that are rare, and that training has not yet made more frequent."""
    play = evidence.play
    chances = _chances(evidence)
    if evidence.has_other_teachers or not evidence.has_seen(SPARSE_PATIENCE):
        return
    most = min(SPARSE_SHARE * chances, play.steps / STEPS_A_CHANCE)
    is_rising = evidence.reward is not None and evidence.reward.is_up
    if chances >= FEWEST_CHANCES and 0 < play.better_rewards <= most and not is_rising:
        yield Finding(
            "sparse_reward",
            reward_source(evidence),
            f"Only {play.better_rewards:,} of {play.steps:,} steps, in"
            f" {counted(play.episodes, 'episode')}, paid more than the usual"
            f" {number(play.usual_reward)}. The agent too seldom finds out what it is meant to do.",
            f"Make the goal easier to find: {WAYS_TO_A_GOAL}. Where it lies at the far side of a"
            " world to explore, curiosity can help too: see docs/signals.md.",
        )


def reward_outliers(evidence: Evidence) -> Iterator[Finding]:
    """Rare rewards beside which whole episodes count for nothing."""
    if not evidence.has_seen(PATIENCE):
        return
    steps = evidence.latest
    sizes = np.abs(steps.reward)
    if not sizes.any():
        return
    typical = float(np.quantile(sizes[sizes > 0], 0.9))
    is_large = sizes > max(OUTLIER_RATIO * typical, LARGEST_USUAL_PRIZE)
    length = steps.size / max(int(steps.is_last.sum()), 1)
    an_episode = sizes[~is_large].mean() * min(length, evidence.horizon)
    episodes = np.where(steps.is_last, OUTLIER_EPISODES_AT_AN_ENDING, OUTLIER_EPISODES)
    outliers = steps.reward[is_large & (sizes > episodes * an_episode)]
    if not 0 < len(outliers) <= OUTLIER_SHARE * steps.size:
        return
    bound = float(f"{sizes[~is_large].max():.1g}")
    advice = "Look for a division by a tiny number, or a jump in a distance when something resets."
    if reward_source(evidence) == "reward":
        keys = {"weights.env": 0, "weights.clipped": 1, "clip_bounds": f"[{-bound:g},{bound:g}]"}
        words = (evidence.override(f"reward.{key}", value) for key, value in keys.items())
        advice += f" Until it is mended, add {' '.join(words)} to the command."
    yield Finding(
        "reward_outliers",
        reward_source(evidence),
        f"Nine rewards in ten are no larger than {number(typical)}, but {len(outliers):,} of the"
        f" last {steps.size:,} were huge, up to {number(max(outliers, key=abs))}. They drown out"
        " all the others.",
        advice,
    )


def no_learning_signal(evidence: Evidence) -> Iterator[Finding]:
    influence = evidence.influence if evidence.lacks_signal else None
    if influence is None:
        return
    where = reward_source(evidence)
    seen = "nothing that the agent saw or did was found to bear on its reward"
    advice = (
        "Check that the observation holds what the reward depends on, such as where the target is,"
        " and that the actions are applied."
    )
    if influence.memory_would_help:
        seen = "the right action depended only on what the agent had seen earlier, and forgotten"
        key = evidence.override("model.memory_size", 128, "a `memory` section")
        advice = f"Keep that in its observation, or give it a memory: add {key} to the command."
    elif influence.observation_predicts_reward:
        where = "actions"
        seen = "the actions were found to change neither the reward nor what the agent saw next"
        code = "OnActionReceived" if evidence.config.env.in_unity else "the env"
        advice = (
            f"Check that {code} applies them, and that they are strong enough to move anything."
        )
    yield Finding(
        "no_learning_signal",
        where,
        f"Over {influence.steps:,} steps, {seen}. The score has not risen.",
        advice,
    )
