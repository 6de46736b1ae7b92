"""Findings about what the agent sees."""

from collections.abc import Iterator

import numpy as np
import torch

from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, listed, number
from rl_pipeline.diagnosis.history import SCORE
from rl_pipeline.diagnosis.trend import share_gained_by_halfway

PATIENCE = 10_000  # steps
FEWEST_EPISODES = 10  # a goal may stay the same for a whole episode
LARGEST_VECTOR = 64  # in a longer one, such as a flattened grid, constant entries are normal
LARGEST_PLAIN_VECTOR = 16  # a ray sensor is longer, and has constant entries for what it never hits
FLAT_WORLD = 1 / 3  # the share of constant entries where each position has one fixed axis
LEVELLED = 0.75  # of the score's present gain, which it must have had half the run ago
SMALL_GAIN = 2.0  # in stds of the score. A task that is learnt gains far more than luck moves it.
TOO_LARGE = 20.0  # root mean square. At the usual initial weights, that saturates most units.
TOO_SMALL = 0.01  # the greatest std in a part
CRUSHED = 1000  # how many times its middle 80% of values an entry's whole range may span


def constant_observation(evidence: Evidence) -> Iterator[Finding]:
    """A whole sensor that never changes or, if little is being learnt, some of its entries."""
    sensors = evidence.sensors
    if not evidence.has_seen(PATIENCE):
        return
    for name in sensors.parts:
        is_constant = sensors.is_constant(name)
        has_had_chances = evidence.play.episodes >= FEWEST_EPISODES or sensors.is_picture(name)
        if has_had_chances and is_constant.all():
            yield _constant_sensor(evidence, name)
        elif is_constant.any() and (harm := _sign_of_a_missing_entry(evidence, name)):
            entries = np.flatnonzero(is_constant).tolist()
            yield Finding(
                "constant_observation",
                sensors.title(name),
                f"Of its {is_constant.size} entries, counted from 0, these never changed in"
                f" {sensors.steps:,} steps: {listed(entries)}. {harm}",
                "If one of them should tell the agent something, such as where its target is, look"
                " at the code that fills it in.",
            )


def _sign_of_a_missing_entry(evidence: Evidence, name: str) -> str | None:
    """In words. A constant entry does no harm by itself, and many sound envs have some."""
    sensors = evidence.sensors
    is_constant = sensors.is_constant(name)
    if is_constant.ndim > 1 or is_constant.size > LARGEST_VECTOR:
        return None
    if evidence.lacks_signal:
        return (
            "Nothing else that the agent sees or does was found to bear on its reward, and the"
            " score has not risen."
        )
    is_one_hot = np.isin(sensors.sample[name], (0, 1)).all()  # some states may never be reached
    if is_one_hot or is_constant.size > LARGEST_PLAIN_VECTOR or is_constant.mean() <= FLAT_WORLD:
        return None
    return _low_plateau(evidence)


def _low_plateau(evidence: Evidence) -> str | None:
    """In words, if the score rose a little and then no more, as when an agent must guess."""
    score = evidence.score
    if score is None or not (evidence.began_untrained and evidence.has_seen(4 * PATIENCE)):
        return None
    start, recent = score.start, score.recent
    is_small = recent.mean - start.mean < SMALL_GAIN * recent.std
    if not (score.is_up and is_small) or share_gained_by_halfway(evidence.rows, SCORE) < LEVELLED:
        return None
    return (
        f"The score rose only from {number(start.mean)} to {number(recent.mean)}, and has levelled"
        f" off. Luck still moves it by about {number(recent.std)} from one episode to the next."
    )


def _constant_sensor(evidence: Evidence, name: str) -> Finding:
    sensors = evidence.sensors
    values = np.unique(sensors.low[name])
    what = f"was {number(values[0])} throughout" if len(values) == 1 else "never changed"
    advice = "Check that the env fills it in at each step, from the state of the game."
    if evidence.config.env.in_unity:
        advice = (
            "For a vector sensor, check CollectObservations. For a ray or grid sensor, check its"
            " detectable tags, its layer mask and its reach."
        )
        if sensors.is_picture(name):
            advice = "Check that the sensor's camera or texture is set, and faces the scene."
        if sensors.is_picture(name) and _has_no_graphics(evidence):
            key = evidence.override("env.no_graphics", False)
            advice = (
                f"A camera draws nothing in a build with no graphics. Add {key} to the command."
            )
    return Finding(
        "constant_observation",
        sensors.title(name),
        f"In {sensors.steps:,} steps it {what}, so it tells the agent nothing.",
        advice,
    )


def _has_no_graphics(evidence: Evidence) -> bool:
    return bool(evidence.setting("env.no_graphics")) and not evidence.config.env.in_editor


def unscaled_observation(evidence: Evidence) -> Iterator[Finding]:
    """A part that is of a poor size even after the policy's own scaling, if it has any."""
    policy = evidence.policy
    has_own_encoder = evidence.setting("model.encoder._target_") is not None
    if policy is None or has_own_encoder or not evidence.has_seen(PATIENCE):
        return
    sensors = evidence.sensors
    sample = sensors.sample
    for name, part in sensors.parts.items():
        if part.is_buffer or sensors.is_constant(name).all():
            continue
        raw = sample[name].reshape(len(sample[name]), -1).astype(np.float64)
        tensor = torch.from_numpy(sample[name]).to(policy.device)
        scaled = policy.inputs.scale(name, tensor).flatten(1).double().cpu().numpy()
        is_standardised = name in policy.inputs.standardised
        if flaw := _flaw_in_scale(evidence, name, raw, scaled, is_standardised):
            yield Finding("unscaled_observation", sensors.title(name), *flaw)


def _flaw_in_scale(
    evidence: Evidence, name: str, raw: np.ndarray, scaled: np.ndarray, is_standardised: bool
) -> tuple[str, str] | None:
    """The evidence and the advice. `raw` and `scaled` are [samples, entries]."""
    sensors = evidence.sensors
    low = sensors.low[name].ravel().astype(np.float64)
    high = sensors.high[name].ravel().astype(np.float64)
    advice = "Scale it in the game, so that it spans about -1 to 1."
    if not (is_standardised or sensors.is_picture(name)):
        key = evidence.override("model.obs_norm", True, "`normalize: true`")
        advice = f"Add {key} to the command, or scale it in the game to about -1 to 1."

    sizes = np.sqrt(np.square(scaled).mean(axis=0))
    if sizes[entry := int(sizes.argmax())] > TOO_LARGE:
        return (
            f"Entry {entry} runs from {number(low[entry])} to {number(high[entry])}, and is not"
            " normalised. A network learns best from numbers near 1, and larger ones drown the"
            " rest.",
            advice,
        )
    if len(sensors.parts[name].shape) > 1:
        return None
    if (
        0 < scaled.std(axis=0).max() < TOO_SMALL
        and (high - low).max() < 100 * raw.std(axis=0).max()
    ):
        return (
            f"None of its entries varies by more than {number((high - low).max())}, which is too"
            " little for a network to notice.",
            advice,
        )
    usual_low, usual_high = np.quantile(raw, [0.1, 0.9], axis=0)
    usual_span = usual_high - usual_low
    is_crushed = (usual_span > 0) & (high - low > CRUSHED * usual_span) & (high - low > CRUSHED)
    if is_standardised and is_crushed.any():
        entry = int(is_crushed.argmax())
        return (
            f"Entry {entry} is mostly between {number(usual_low[entry])} and"
            f" {number(usual_high[entry])}, but runs from {number(low[entry])} to"
            f" {number(high[entry])}. Normalising by those rare values makes the rest look alike.",
            "Clamp it in the game. A huge number that stands for `nothing found` is a usual cause.",
        )
    return None
