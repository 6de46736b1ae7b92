"""The env in plain words, as one policy has met it."""

from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import counted, listed, number
from rl_pipeline.diagnosis.history import SCORE, standing_of, total_of, with_episodes
from rl_pipeline.diagnosis.rules.speed import TIMES, time_shares
from rl_pipeline.diagnosis.sensors import SensorRecord
from rl_pipeline.envs.contract import Outcome, PartSpec, Picture
from rl_pipeline.models.pictures import layout_of

SENSOR_HEADINGS = ("Sensor", "Shape", "Range", "What it shows")
SHOWN_FRAMES = 6
LEAST_BRIGHTNESS = 32  # bytes that stay below it are codes, and are stretched to be seen


class Description(NamedTuple):
    """What `check` prints before its findings."""

    sensors: list[tuple[str, ...]]  # a row for each, under SENSOR_HEADINGS
    facts: dict[str, str]  # by their labels
    frames: dict[str, list[Picture]]  # by camera


def describe(
    evidence: Evidence,
    raw: SensorRecord | None = None,  # the env's own sensors, if the policy sees something else
    random_play: Sequence[Outcome] | None = None,
) -> Description:
    """There must be some steps in the evidence."""
    layout = evidence.setting("model.image_layout", "auto")
    sensors = raw or evidence.sensors
    rows = [_sensor_row(sensors, name, layout) for name in sensors.parts]
    frames = {
        sensors.title(name): _frames(sensors, name, layout)
        for name in filter(sensors.is_picture, sensors.parts)
    }
    facts = {
        "Sensors": f"The table covers the first {sensors.steps:,} observations.",
        "Policy sees": raw and _seen_by_the_policy(evidence.sensors),
        "Actions": _actions(evidence),
        "Episodes": _episodes(evidence),
        "Reward": _reward(evidence),
        "Terms": _terms(evidence),
        "Random play": random_play is not None and _random_play(random_play),
        "Training": _training(evidence),
        "Time": _time(evidence),
    }
    return Description(rows, {label: text for label, text in facts.items() if text}, frames)


def _sensor_row(sensors: SensorRecord, name: str, layout: str) -> tuple[str, ...]:
    part = sensors.parts[name]
    is_constant = sensors.is_constant(name)
    if is_constant.all():
        note = "never changes"
    elif part.is_buffer:
        count = sensors.sample[name].any(axis=-1).sum(axis=-1)
        note = f"a list of {count.min()} to {count.max()} entities"
    elif sensors.is_picture(name):
        shape = layout_of(part, layout)
        note = (
            f"{shape.width} x {shape.height} with {counted(shape.channels, 'channel')};"
            f" {1 - is_constant.mean():.0%} of it changes"
        )
    elif is_constant.any():
        note = f"constant entries, counted from 0: {listed(np.flatnonzero(is_constant).tolist())}"
    else:
        note = "changes" if is_constant.size == 1 else "every entry changes"
    return sensors.title(name), _shape(part), _range(sensors, name), note


def _shape(part: PartSpec) -> str:
    return " x ".join(map(str, part.shape)) or "1"


def _range(sensors: SensorRecord, name: str) -> str:
    ends = (float(sensors.low[name].min()), float(sensors.high[name].max()))
    return " to ".join(dict.fromkeys(map(number, ends)))


def _seen_by_the_policy(seen: SensorRecord) -> str:
    parts = (
        f"{seen.title(name)} of shape {_shape(part)}, from {_range(seen, name)}"
        for name, part in seen.parts.items()
    )
    return f"{'; '.join(parts)}."


def _frames(sensors: SensorRecord, name: str, layout: str) -> list[Picture]:
    sample = sensors.sample[name]
    chosen = np.linspace(0, len(sample) - 1, min(len(sample), SHOWN_FRAMES), dtype=np.int64)
    low = min(float(sensors.low[name].min()), 0)
    high = max(float(sensors.high[name].max()), 1)
    if sample.dtype == np.uint8 and high >= LEAST_BRIGHTNESS:
        high = 255
    channels_last = layout_of(sensors.parts[name], layout).channels_last
    return [_as_picture((each - low) / (high - low), channels_last) for each in sample[chosen]]


def _as_picture(values: NDArray[Any], channels_last: bool) -> Picture:
    """From values in [0, 1]. Of a stack it is the newest, and any but three channels are grey."""
    values = values.reshape(-1, *(1, *values.shape)[-3:])[-1]  # three axes, whatever it had
    if not channels_last:
        values = np.moveaxis(values, 0, -1)
    if values.shape[-1] != 3:
        values = values.max(axis=-1, keepdims=True).repeat(3, axis=-1)
    return np.asarray(255 * values, np.uint8)


def _actions(evidence: Evidence) -> str:
    action = evidence.spec.action
    kinds = []
    if action.continuous:
        kinds.append(f"{action.continuous} continuous, each from -1 to 1")
    if action.branches:
        branches = "one branch" if len(action.branches) == 1 else "branches"
        masks = ", some of which are masked at times" * evidence.spec.has_masks
        kinds.append(f"{branches} of {listed(action.branches)} choices{masks}")
    text = ", and ".join(kinds)
    return f"{text[0].upper()}{text[1:]}."


def _episodes(evidence: Evidence) -> str:
    play = evidence.play
    if not play.episodes:
        return (
            f"None ended in {play.steps:,} steps. The oldest is {play.greatest_age:,} steps long."
        )
    lengths = f"{play.shortest_episode:,} to {play.longest_episode:,} steps"
    if play.shortest_episode == play.longest_episode:
        lengths = counted(play.longest_episode, "step")
    elif (first := evidence.first.episodes).size:
        lengths += f" (at first, typically {np.median(first.age[:100]):,.0f})"
    cut_off = 1 - play.terminations / play.episodes
    return f"{play.episodes:,} ended, after {lengths}. A time limit cut off {cut_off:.0%} of them."


def _reward(evidence: Evidence) -> str:
    play = evidence.play
    others = play.better_rewards + play.worse_rewards
    if not others:
        return f"It is {number(play.usual_reward)} on every step."
    rewards = np.concatenate([evidence.first.reward, evidence.latest.reward])
    span = f"from {number(rewards.min())} to {number(rewards.max())}"
    if others > play.steps / 2:
        return f"It varies from step to step, {span}."
    return (
        f"It is {number(play.usual_reward)} on most steps, and something else on one step in"
        f" {play.steps / others:,.0f}. It runs {span}."
    )


def _terms(evidence: Evidence) -> str | None:
    play = evidence.play
    weights = getattr(evidence.config.reward, "weights", {})
    totals = {name: total for name, total in play.reward_terms.items() if weights.get(name, 1)}
    if list(totals) in ([], ["env"]):
        return None
    means = (f"{name} {number(1000 * total / play.kept_steps)}" for name, total in totals.items())
    return f"In a thousand steps: {', '.join(means)}."


def _random_play(outcomes: Sequence[Outcome]) -> str:
    if not outcomes:
        return "It finished no episode."
    scores = [float(outcome.score) for outcome in outcomes]
    return (
        f"It scores {number(fmean(scores))} (std {number(pstdev(scores))}, best"
        f" {number(max(scores))}) over {counted(len(scores), 'episode')}."
    )


def _training(evidence: Evidence) -> str:
    if not evidence.rows:
        return "There was no time for an update, so only the game itself was judged."
    steps = evidence.rows[-1]["env_steps"]
    length = f"{steps:,.0f} steps and {counted(evidence.updates, 'update')}"
    score = evidence.score
    if score is not None:
        ends = (
            f"from {number(score.start.mean)}, over the first {score.start.episodes:,} episodes,"
            f" to {number(score.recent.mean)}"
        )
        doubt = "" if score.is_up else ", which is no clear gain"
        return f"In {length}, the score went {ends}{doubt}."
    doubt = "It is too soon to see a trend."
    if evidence.has_opponents:
        doubt = "Against opponents that learn too, that shows no trend."
    if recent := with_episodes(evidence.recent_rows, SCORE):
        return f"After {length}, it scores {number(standing_of(recent, SCORE).mean)}. {doubt}"
    return f"It made {length}."


def _time(evidence: Evidence) -> str | None:
    rows = evidence.rows
    seconds = sum(total_of(rows, key) for key in TIMES)
    if not seconds:
        return None
    return f"{total_of(rows, 'steps') / seconds:,.0f} steps a second: {time_shares(rows)}."
