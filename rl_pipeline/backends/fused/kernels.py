"""The compiled entry points: acting, valuing, a minibatch's gradient, and the optimizer's step."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.backends.base import LossSettings
from rl_pipeline.backends.fused.heads import Chosen, Head, choose, differentiate, measure
from rl_pipeline.backends.fused.layers import (
    BLOCK_ROWS,
    OUTPUTS,
    PLACE,
    Floats,
    Integers,
    Scaling,
    Scratch,
    add,
    backward,
    compiled,
    forward,
    load,
    matrix,
)
from rl_pipeline.data.statistics import mean_and_variance

Doubles = NDArray[np.float64]
METRIC_COUNT = 7
# What `minibatch_gradient` measures, as means over the minibatch.
KL, CLIPPED, POLICY_LOSS, VALUE_LOSS, ENTROPY, ACTION_MEAN, LOG_STD = range(METRIC_COUNT)
f4: Any = np.float32
NEGLIGIBLE = np.float32(1e-30)  # smaller averages become 0: subnormal floats are slow


class Net(NamedTuple):
    """A policy's weights in one array, and tables that say where each layer's are."""

    weights: Floats
    actor: Integers  # tables of layers, each ending in its output layer
    critic: Integers  # or in one for each value head
    both: Integers
    learnt_log_stds: int  # they are the first of the weights
    scaling: Scaling
    head: Head
    value_heads: int


class Steps(NamedTuple):
    """A batch as flat arrays, each with a row for each step."""

    observations: Floats
    chosen: Chosen
    value: Floats  # [value heads, steps]
    advantage: Floats
    returns: Floats  # like value


class UpdateRule(NamedTuple):
    """The settings of Adam or RMSprop, and of gradient clipping."""

    is_adam: bool
    momentum: float
    decay: float
    eps: float
    largest_norm: float


@compiled
def _output(layers: Integers, flat: Floats, rows: int) -> Floats:
    return matrix(flat, layers[-1, PLACE] * rows, rows, layers[-1, OUTPUTS])


@compiled
def _head_output(net: Net, head: int, flat: Floats, rows: int) -> Floats:
    """[rows, 1] of one value head."""
    return _output(net.critic[: len(net.critic) - net.value_heads + head + 1], flat, rows)


@compiled
def act(net: Net, scratch: Scratch, observations: Floats, noise: Floats, chosen: Chosen) -> None:
    for start in range(0, len(observations), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(observations)))
        load(observations, rows, net.scaling, scratch.values)
        forward(net.actor, net.weights, scratch, len(rows))
        choose(net.head, _output(net.actor, scratch.values, len(rows)), rows, noise, chosen)


@compiled
def values(net: Net, scratch: Scratch, observations: Floats, value: Floats) -> None:
    """Into `value`, which is [rows, value heads]."""
    for start in range(0, len(value), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(value)))
        load(observations, rows, net.scaling, scratch.values)
        forward(net.critic, net.weights, scratch, len(rows))
        for head in range(net.value_heads):
            outputs = _head_output(net, head, scratch.values, len(rows))
            for index, row in enumerate(rows):
                value[row, head] = outputs[index, 0]


@compiled
def approximate_kl(net: Net, scratch: Scratch, observations: Floats, chosen: Chosen) -> float:
    """From the weights that chose the actions to the present ones."""
    total = 0.0
    for start in range(0, len(observations), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(observations)))
        load(observations, rows, net.scaling, scratch.values)
        forward(net.actor, net.weights, scratch, len(rows))
        measured = measure(net.head, _output(net.actor, scratch.values, len(rows)), rows, chosen)
        for index, row in enumerate(rows):
            log_ratio = measured[index, 0] - chosen.log_prob[row]
            total += math.expm1(log_ratio) - log_ratio
    return total / len(observations)


@compiled
def minibatch_gradient(
    net: Net,
    scratch: Scratch,
    steps: Steps,
    minibatch: Integers,
    loss: LossSettings,
    shard: int,
    by_network: bool,  # shard 0 is the actor and shard 1 the critic; otherwise they share out rows
    gradients: Floats,  # [shards, weights]
    metrics: Doubles,  # [shards, METRIC_COUNT]
) -> None:
    """One shard's share of the minibatch. Shards share nothing that they write."""
    count = len(minibatch)
    shards = len(gradients)
    gradient = gradients[shard]
    metrics[shard] = 0
    advantage = np.empty(count, np.float32)
    for index, step in enumerate(minibatch):
        advantage[index] = steps.advantage[step]
    if loss.standardises_advantages and count > 1:
        mean, variance = mean_and_variance(advantage)
        std = math.sqrt(variance * count / (count - 1)) + 1e-8
        for index in range(count):
            advantage[index] = (advantage[index] - mean) / std

    first, last = count * shard // shards, count * (shard + 1) // shards
    layers = net.both
    has_critic = loss.value_heads[0] < loss.value_heads[1]
    if not has_critic:
        layers = net.actor
        gradient[:] = 0
    if by_network:
        first, last = 0, count
        layers = net.critic if shard else net.actor
        gradient[:] = 0
    spare = np.zeros(len(gradient) if last - first > BLOCK_ROWS else 0, np.float32)
    for start in range(first, last, BLOCK_ROWS):
        span = slice(start, min(start + BLOCK_ROWS, last))
        rows = minibatch[span]
        into = gradient if start == first else spare
        share = 1 / count
        load(steps.observations, rows, net.scaling, scratch.values)
        forward(layers, net.weights, scratch, len(rows))
        if not by_network or shard == 0:
            _policy_loss(
                net, scratch, steps, rows, advantage[span], loss, share, into, metrics[shard]
            )
        if has_critic and (not by_network or shard == 1):
            _value_loss(net, scratch, steps, rows, loss, share, metrics[shard])
        backward(layers, net.weights, scratch, len(rows), into)
        if start != first:
            add(gradient, spare)


@compiled
def _policy_loss(
    net: Net,
    scratch: Scratch,
    steps: Steps,
    rows: Integers,
    advantage: Floats,
    loss: LossSettings,
    share: float,  # one step's, in the minibatch's means
    gradient: Floats,
    metrics: Doubles,
) -> None:
    """With the entropy bonus. Fills in the deltas of the actor's outputs."""
    chosen = steps.chosen
    outputs = _output(net.actor, scratch.values, len(rows))
    measured = measure(net.head, outputs, rows, chosen)
    per_log_prob = np.empty(len(rows), np.float32)
    for index, row in enumerate(rows):
        log_prob = measured[index, 0]
        gain = advantage[index]
        objective = gain * log_prob
        slope = gain  # of the objective, with respect to the log-probability
        if loss.is_ppo:
            log_ratio = log_prob - chosen.log_prob[row]
            change = math.expm1(log_ratio)
            held = min(max(change, -loss.clip_ratio), loss.clip_ratio)
            objective = min(gain * (1 + change), gain * (1 + held))
            is_clipped = abs(change) > loss.clip_ratio  # not by comparing products, which round
            slope = 0.0 if is_clipped and gain * change > 0 else gain * (1 + change)
            metrics[KL] += share * (change - log_ratio)
            metrics[CLIPPED] += share * is_clipped
        per_log_prob[index] = -share * slope
        metrics[POLICY_LOSS] -= share * objective
        for column in range(3):
            metrics[ENTROPY + column] += share * measured[index, 1 + column]

    per_branch = -share * loss.entropy_weight
    per_entropy = (per_branch * loss.gaussian_entropy_share, per_branch)
    of_log_std = gradient[: net.learnt_log_stds]
    of_log_std[:] = 0
    deltas = _output(net.actor, scratch.deltas, len(rows))
    differentiate(net.head, outputs, rows, chosen, per_log_prob, per_entropy, deltas, of_log_std)


@compiled
def _value_loss(
    net: Net,
    scratch: Scratch,
    steps: Steps,
    block: Integers,
    loss: LossSettings,
    share: float,
    metrics: Doubles,
) -> None:
    """Fills in the deltas of the critic's outputs."""
    first, stop = loss.value_heads
    share /= stop - first
    for head in range(net.value_heads):
        value = _head_output(net, head, scratch.values, len(block))
        deltas = _head_output(net, head, scratch.deltas, len(block))
        if not first <= head < stop:
            deltas[:] = 0
            continue
        for index, step in enumerate(block):
            error = value[index, 0] - steps.returns[head, step]
            moved = value[index, 0] - steps.value[head, step]
            held_error = error - (moved - min(max(moved, -loss.value_clip), loss.value_clip))
            is_held = abs(moved) > loss.value_clip and abs(held_error) > abs(error)
            deltas[index, 0] = 0.0 if is_held else share * loss.value_weight * 2 * error
            metrics[VALUE_LOSS] += share * (held_error if is_held else error) ** 2


@compiled
def optimizer_step(
    weights: Floats,
    gradients: Floats,  # [shards, weights], which is left with their sum in shard 0
    momenta: Floats,
    squares: Floats,
    rule: UpdateRule,
    learning_rate: float,
    step: int,  # from 1
) -> float:
    """As `Optimizer.step`. Gives the gradient's norm before clipping."""
    gradient = gradients[0]
    total = 0.0
    for shard in range(1, len(gradients)):
        add(gradient, gradients[shard])
    for at in range(len(gradient)):
        total += np.float64(gradient[at]) ** 2
    norm = math.sqrt(total)

    clip = f4(min(rule.largest_norm / (norm + 1e-6), 1.0))
    eps = f4(rule.eps)
    momentum = f4(rule.momentum)
    decay = f4(rule.decay)
    of_square = f4(1 - rule.decay)
    if rule.is_adam:
        of_gradient = f4(1 - rule.momentum)
        rate = f4(learning_rate / (1 - rule.momentum**step))
        unbias = f4(1 / math.sqrt(1 - rule.decay**step))
        for at in range(len(weights)):
            clipped = clip * gradient[at]
            mean = _flushed(momentum * momenta[at] + of_gradient * clipped)
            square = _flushed(decay * squares[at] + of_square * clipped * clipped)
            momenta[at] = mean
            squares[at] = square
            weights[at] -= rate * mean / (np.sqrt(square) * unbias + eps)
    else:
        rate = f4(learning_rate)
        for at in range(len(weights)):
            clipped = clip * gradient[at]
            square = _flushed(decay * squares[at] + of_square * clipped * clipped)
            move = _flushed(momentum * momenta[at] + clipped / (np.sqrt(square) + eps))
            momenta[at] = move if momentum else f4(0)
            squares[at] = square
            weights[at] -= rate * move
    return norm


@compiled
def _flushed(average: Any) -> Any:
    return np.float32(0) if abs(average) < NEGLIGIBLE else average
