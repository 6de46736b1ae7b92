"""The compiled optimizer step, as `Optimizer.step`. Each call takes one range of the weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from rl_pipeline.backends.fused.arrays import Floats, add, compiled, entry_point, span

f4: Any = np.float32
NEGLIGIBLE = np.float32(1e-30)  # smaller averages become 0: subnormal floats are slow


class UpdateRule(NamedTuple):
    """The settings of Adam or RMSprop, and of gradient clipping."""

    is_adam: bool
    momentum: float
    decay: float
    eps: float
    largest_norm: float


@entry_point
def sum_shards(gradients: Floats, start: int, size: int) -> float:
    """Leave the sum of [shards, weights] in shard 0. Gives the sum of its squares."""
    gradient = span(gradients[0], start, size)
    for shard in range(1, len(gradients)):
        add(gradient, span(gradients[shard], start, size))
    total = 0.0
    for at in range(len(gradient)):
        total += np.float64(gradient[at]) * gradient[at]
    return total


@entry_point
def apply_gradient(
    arrays: tuple[Floats, Floats, Floats, Floats],  # weights, gradient, momenta and squares
    start: int,
    size: int,
    rule: UpdateRule,
    norm: float,  # of the whole gradient
    learning_rate: float,
    step: float,  # from 1
) -> None:
    weights = span(arrays[0], start, size)
    gradient = span(arrays[1], start, size)
    momenta = span(arrays[2], start, size)
    squares = span(arrays[3], start, size)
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
            weights[at] -= rate * mean / (math.sqrt(square) * unbias + eps)
    else:
        rate = f4(learning_rate)
        for at in range(len(weights)):
            clipped = clip * gradient[at]
            square = _flushed(decay * squares[at] + of_square * clipped * clipped)
            move = _flushed(momentum * momenta[at] + clipped / (math.sqrt(square) + eps))
            momenta[at] = move if momentum else f4(0)
            squares[at] = square
            weights[at] -= rate * move


@compiled
def _flushed(average: Any) -> Any:
    return np.float32(0) if abs(average) < NEGLIGIBLE else average
