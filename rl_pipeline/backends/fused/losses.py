"""The compiled copy of the losses in algos/losses.py, with their derivatives."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.backends.base import LossSettings
from rl_pipeline.backends.fused.arrays import Floats, Integers, compiled, span
from rl_pipeline.backends.fused.heads import Chosen, Head, differentiate, measure
from rl_pipeline.backends.fused.tables import Net, Scratch

Doubles = NDArray[np.float64]
METRIC_COUNT = 7
# What is measured of a minibatch, as means over it.
KL, CLIPPED, POLICY_LOSS, VALUE_LOSS, ENTROPY, ACTION_MEAN, LOG_STD = range(METRIC_COUNT)


class Targets(NamedTuple):
    """What the losses read of a batch, with a row for each step."""

    chosen: Chosen
    value: Floats  # [value heads, steps]
    advantage: Floats
    returns: Floats  # like value


@compiled
def advantage_scale(advantage: Floats, steps: Integers, loss: LossSettings) -> tuple[float, float]:
    """The mean and the std by which a minibatch's advantages are standardised, if they are."""
    count = len(steps)
    if not loss.standardises_advantages or count < 2:
        return 0.0, 1.0
    mean = 0.0
    for index in range(count):
        mean += advantage[steps[index]]
    mean /= count
    squares = 0.0
    for index in range(count):
        gap = advantage[steps[index]] - mean
        squares += gap * gap
    return mean, math.sqrt(squares / (count - 1)) + 1e-8


@compiled
def policy_loss(
    net: Net,
    head: Head,
    scratch: Scratch,
    targets: Targets,
    steps: Integers,
    scale: tuple[float, float],  # from `advantage_scale`
    loss: LossSettings,
    share: float,  # one step's, in the minibatch's means
    gradient: Floats,
    metrics: Doubles,
) -> None:
    """With the entropy bonus. Fills in the deltas of the actor's outputs."""
    chosen = targets.chosen
    actor = net.outputs[0]
    per_branch = -share * loss.entropy_weight
    per_entropy = (per_branch * loss.gaussian_entropy_share, per_branch)
    of_log_std = span(gradient, 0, len(head.log_std) if head.learns_log_std else 0)
    for index in range(len(steps)):
        step = steps[index]
        outputs = span(scratch.values, actor.place + index * actor.width, actor.width)
        log_prob, entropy, means, log_stds = measure(head, outputs, step, chosen)
        gain = (targets.advantage[step] - scale[0]) / scale[1]
        objective = gain * log_prob
        slope = gain  # of the objective, with respect to the log-probability
        if loss.is_ppo:
            log_ratio = log_prob - chosen.log_prob[step]
            change = math.expm1(log_ratio)
            held = min(max(change, -loss.clip_ratio), loss.clip_ratio)
            objective = min(gain * (1 + change), gain * (1 + held))
            is_clipped = abs(change) > loss.clip_ratio  # not by comparing products, which round
            slope = 0.0 if is_clipped and gain * change > 0 else gain * (1 + change)
            metrics[KL] += share * (change - log_ratio)
            metrics[CLIPPED] += share * is_clipped
        metrics[POLICY_LOSS] -= share * objective
        metrics[ENTROPY] += share * entropy
        metrics[ACTION_MEAN] += share * means
        metrics[LOG_STD] += share * log_stds
        deltas = span(scratch.deltas, actor.place + index * actor.width, actor.width)
        differentiate(head, outputs, step, chosen, -share * slope, per_entropy, deltas, of_log_std)


@compiled
def value_loss(
    net: Net,
    scratch: Scratch,
    targets: Targets,
    steps: Integers,
    loss: LossSettings,
    share: float,
    metrics: Doubles,
) -> None:
    """Fills in the deltas of the critic's outputs."""
    first, stop = loss.value_heads
    share /= stop - first
    for head in range(first, stop):
        value = span(scratch.values, net.outputs[1 + head].place, len(steps))
        deltas = span(scratch.deltas, net.outputs[1 + head].place, len(steps))
        for index in range(len(steps)):
            error = value[index] - targets.returns[head, steps[index]]
            moved = value[index] - targets.value[head, steps[index]]
            held_error = error - (moved - min(max(moved, -loss.value_clip), loss.value_clip))
            is_held = abs(moved) > loss.value_clip and abs(held_error) > abs(error)
            deltas[index] = 0.0 if is_held else share * loss.value_weight * 2 * error
            metrics[VALUE_LOSS] += share * (held_error * held_error if is_held else error * error)
