"""The compiled entry points: acting, valuing, a minibatch's gradient, and the optimiser's step."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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

Doubles = NDArray[np.float64]
# What `minibatch_gradient` measures, as means over the minibatch.
KL, CLIPPED, POLICY_LOSS, VALUE_LOSS, ENTROPY, ACTION_MEAN, LOG_STD = range(7)
f4: Any = np.float32
NEGLIGIBLE = np.float32(1e-30)  # smaller averages become 0: subnormal floats are slow


class Net(NamedTuple):
    weights: Floats
    actor: Integers  # tables of layers, each ending in its output layer
    critic: Integers
    both: Integers
    learnt_log_stds: int  # they are the first of the weights
    scaling: Scaling
    head: Head


class Steps(NamedTuple):
    """A rollout. The last four arrays have an entry for each complete row."""

    observations: Floats
    chosen: Chosen
    rows: Integers
    value: Floats
    advantage: Floats
    returns: Floats


class Loss(NamedTuple):
    clip_ratio: float  # negative for the plain policy gradient
    value_clip: float
    value_weight: float
    entropy_weight: float
    standardises: bool


class Descent(NamedTuple):
    is_adam: bool
    momentum: float
    decay: float
    eps: float
    largest_norm: float


@compiled
def _output(layers: Integers, flat: Floats, rows: int) -> Floats:
    return matrix(flat, layers[-1, PLACE] * rows, rows, layers[-1, OUTPUTS])


@compiled
def act(net: Net, scratch: Scratch, observations: Floats, noise: Floats, chosen: Chosen) -> None:
    for start in range(0, len(observations), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(observations)))
        load(observations, rows, net.scaling, scratch.values)
        forward(net.actor, net.weights, scratch, len(rows))
        choose(net.head, _output(net.actor, scratch.values, len(rows)), rows, noise, chosen)


@compiled
def criticise(net: Net, scratch: Scratch, observations: Floats, value: Floats) -> None:
    for start in range(0, len(value), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(value)))
        load(observations, rows, net.scaling, scratch.values)
        forward(net.critic, net.weights, scratch, len(rows))
        outputs = _output(net.critic, scratch.values, len(rows))
        for index, row in enumerate(rows):
            value[row] = outputs[index, 0]


@compiled
def drift(net: Net, scratch: Scratch, steps: Steps) -> float:
    """The approximate KL from the policy that acted."""
    total = 0.0
    for start in range(0, len(steps.rows), BLOCK_ROWS):
        rows = steps.rows[start : start + BLOCK_ROWS]
        load(steps.observations, rows, net.scaling, scratch.values)
        forward(net.actor, net.weights, scratch, len(rows))
        now = measure(net.head, _output(net.actor, scratch.values, len(rows)), rows, steps.chosen)
        for index, row in enumerate(rows):
            log_ratio = now[index, 0] - steps.chosen.log_prob[row]
            total += math.expm1(log_ratio) - log_ratio
    return total / len(steps.rows)


@compiled
def moments(values: Floats) -> tuple[float, float]:
    """The mean and the variance."""
    mean, squares = 0.0, 0.0
    for value in values:
        mean += value
    count = max(len(values), 1)
    mean /= count
    for value in values:
        squares += (value - mean) ** 2
    return mean, squares / count


@compiled
def minibatch_gradient(
    net: Net,
    scratch: Scratch,
    steps: Steps,
    minibatch: Integers,
    lane: int,
    by_network: bool,  # lane 0 is the actor and lane 1 the critic; otherwise they share out rows
    loss: Loss,
    gradients: Floats,  # [lanes, weights]
    figures: Doubles,  # [lanes, 7], added to
) -> None:
    """One lane's share of the minibatch. Lanes share nothing that they write."""
    count, lanes, gradient = len(minibatch), len(gradients), gradients[lane]
    advantage = np.empty(count, np.float32)
    for index, step in enumerate(minibatch):
        advantage[index] = steps.advantage[step]
    if loss.standardises and count > 1:
        mean, variance = moments(advantage)
        std = math.sqrt(variance * count / (count - 1)) + 1e-8
        for index in range(count):
            advantage[index] = (advantage[index] - mean) / std

    first, last, layers = count * lane // lanes, count * (lane + 1) // lanes, net.both
    if by_network:
        first, last, layers = 0, count, net.critic if lane else net.actor
        gradient[:] = 0
    spare = np.zeros(len(gradient) if last - first > BLOCK_ROWS else 0, np.float32)
    for start in range(first, last, BLOCK_ROWS):
        span = slice(start, min(start + BLOCK_ROWS, last))
        block, into, share = minibatch[span], gradient if start == first else spare, 1 / count
        rows = np.empty(len(block), np.int64)
        for index, step in enumerate(block):
            rows[index] = steps.rows[step]
        load(steps.observations, rows, net.scaling, scratch.values)
        forward(layers, net.weights, scratch, len(rows))
        if not by_network or lane == 0:
            _policy_loss(
                net, scratch, steps, rows, advantage[span], loss, share, into, figures[lane]
            )
        if not by_network or lane == 1:
            _value_loss(net, scratch, steps, block, loss, share, figures[lane])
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
    loss: Loss,
    share: float,  # one step's, in the minibatch's means
    gradient: Floats,
    figures: Doubles,
) -> None:
    """With the entropy bonus. Fills in the deltas of the actor's outputs."""
    outputs, chosen = _output(net.actor, scratch.values, len(rows)), steps.chosen
    measured, per_log_prob = measure(net.head, outputs, rows, chosen), np.empty(len(rows), "f4")
    for index, row in enumerate(rows):
        log_prob, gain = measured[index, 0], advantage[index]
        objective, slope = gain * log_prob, gain
        if loss.clip_ratio >= 0:
            log_ratio = log_prob - chosen.log_prob[row]
            change = math.expm1(log_ratio)
            held = min(max(change, -loss.clip_ratio), loss.clip_ratio)
            objective = min(gain * (1 + change), gain * (1 + held))
            is_clipped = abs(change) > loss.clip_ratio  # not by comparing products, which round
            slope = 0.0 if is_clipped and gain * change > 0 else gain * (1 + change)
            figures[KL] += share * (change - log_ratio)
            figures[CLIPPED] += share * is_clipped
        per_log_prob[index] = -share * slope
        figures[POLICY_LOSS] -= share * objective
        for column in range(3):
            figures[ENTROPY + column] += share * measured[index, 1 + column]

    of_log_std, per_entropy = gradient[: net.learnt_log_stds], -share * loss.entropy_weight
    of_log_std[:] = 0
    deltas = _output(net.actor, scratch.deltas, len(rows))
    differentiate(net.head, outputs, rows, chosen, per_log_prob, per_entropy, deltas, of_log_std)


@compiled
def _value_loss(
    net: Net,
    scratch: Scratch,
    steps: Steps,
    block: Integers,
    loss: Loss,
    share: float,
    figures: Doubles,
) -> None:
    """Fills in the deltas of the critic's outputs."""
    value = _output(net.critic, scratch.values, len(block))
    deltas = _output(net.critic, scratch.deltas, len(block))
    for index, step in enumerate(block):
        error, moved = value[index, 0] - steps.returns[step], value[index, 0] - steps.value[step]
        held_error = error - (moved - min(max(moved, -loss.value_clip), loss.value_clip))
        is_held = abs(moved) > loss.value_clip and abs(held_error) > abs(error)
        deltas[index, 0] = 0.0 if is_held else share * loss.value_weight * 2 * error
        figures[VALUE_LOSS] += share * (held_error if is_held else error) ** 2


@compiled
def descend(
    weights: Floats,
    gradients: Floats,  # [lanes, weights], which is left with their sum in lane 0
    momenta: Floats,
    squares: Floats,
    descent: Descent,
    learning_rate: float,
    step: int,  # from 1
) -> float:
    """As `Optimizer.descend`. Gives the gradient's norm before clipping."""
    gradient, total = gradients[0], 0.0
    for lane in range(1, len(gradients)):
        add(gradient, gradients[lane])
    for at in range(len(gradient)):
        total += np.float64(gradient[at]) ** 2
    norm = math.sqrt(total)

    clip, eps = f4(min(descent.largest_norm / (norm + 1e-6), 1.0)), f4(descent.eps)
    momentum, decay, of_square = f4(descent.momentum), f4(descent.decay), f4(1 - descent.decay)
    if descent.is_adam:
        of_gradient = f4(1 - descent.momentum)
        rate = f4(learning_rate / (1 - descent.momentum**step))
        unbias = f4(1 / math.sqrt(1 - descent.decay**step))
        for at in range(len(weights)):
            clipped = clip * gradient[at]
            mean = _flushed(momentum * momenta[at] + of_gradient * clipped)
            square = _flushed(decay * squares[at] + of_square * clipped * clipped)
            momenta[at], squares[at] = mean, square
            weights[at] -= rate * mean / (np.sqrt(square) * unbias + eps)
    else:
        rate = f4(learning_rate)
        for at in range(len(weights)):
            clipped = clip * gradient[at]
            square = _flushed(decay * squares[at] + of_square * clipped * clipped)
            move = _flushed(momentum * momenta[at] + clipped / (np.sqrt(square) + eps))
            momenta[at], squares[at] = move if momentum else f4(0), square
            weights[at] -= rate * move
    return norm


@compiled
def _flushed(average: Any) -> Any:
    return np.float32(0) if abs(average) < NEGLIGIBLE else average
