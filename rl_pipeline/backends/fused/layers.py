"""Dense layers, forward and backward, over flat arrays.

A block of rows goes through a scratch array in which each layer's output has a place: the
[rows, width] matrix that starts at `place * rows`. The observations are at place 0.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.utils.compiling import jit

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

LINEAR, TANH, RELU, ELU, SILU = range(5)
# The columns of a table of layers. ADDS: a later layer has the same input, whose gradient is a sum.
SOURCE, INPUTS, PLACE, OUTPUTS, WEIGHT, BIAS, ACTIVATION, ADDS = range(8)
BLOCK_ROWS = 128  # so that a block's activations stay in the processor's cache
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
SATURATED = np.float32(9)  # tanh is 1 here, in float32


# Sums may be reordered, which lets loops use vector instructions. NaN still spreads.
compiled = jit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


class Scratch(NamedTuple):
    """One thread's buffers for a forward and a backward pass."""

    values: Floats
    slopes: Floats  # of each value's activation
    deltas: Floats  # the loss's gradient with respect to each value


class Scaling(NamedTuple):
    """The observation statistics, with an entry for each column."""

    mean: Floats
    variance: Floats
    limit: Floats
    min_std: float


def _lambert(depth: int) -> tuple[Floats, Floats]:
    """tanh x = x / (1 + x^2 / (3 + x^2 / (5 + ...))), multiplied out as x P(x^2) / Q(x^2)."""
    square = np.polynomial.Polynomial([0, 1])
    top = square**0
    bottom = square**0 * (2 * depth - 1)
    for odd in range(2 * depth - 3, 0, -2):
        top, bottom = bottom, odd * bottom + square * top
    return np.float32(top.coef / bottom.coef[0]), np.float32(bottom.coef / bottom.coef[0])  # type: ignore[return-value]


NUMERATOR, DENOMINATOR = _lambert(14)


@compiled
def tanh(x: Any) -> Any:
    """Within 4e-7. The C library's cannot be vectorised, and would take most of the time."""
    x = min(max(x, -SATURATED), SATURATED)
    top = ZERO
    bottom = ZERO
    for power in range(len(NUMERATOR) - 1, -1, -1):
        top = top * (x * x) + NUMERATOR[power]
    for power in range(len(DENOMINATOR) - 1, -1, -1):
        bottom = bottom * (x * x) + DENOMINATOR[power]
    return x * top / bottom


@compiled
def matrix(flat: Floats, start: int, rows: int, columns: int) -> Floats:
    return flat[start : start + rows * columns].reshape(rows, columns)


@compiled
def load(observations: Floats, rows: Integers, scaling: Scaling, values: Floats) -> None:
    inputs = matrix(values, 0, len(rows), observations.shape[1])
    mean = scaling.mean
    limit = scaling.limit
    std = np.maximum(np.sqrt(scaling.variance), np.float32(scaling.min_std))
    for index, row in enumerate(rows):
        for column in range(len(mean)):
            standard = (observations[row, column] - mean[column]) / std[column]
            inputs[index, column] = min(max(standard, -limit[column]), limit[column])


@compiled
def forward(layers: Integers, weights: Floats, scratch: Scratch, rows: int) -> None:
    for layer in layers:
        width = layer[OUTPUTS]
        start = layer[PLACE] * rows
        inputs = matrix(scratch.values, layer[SOURCE] * rows, rows, layer[INPUTS])
        outputs = matrix(scratch.values, start, rows, width)
        np.dot(inputs, matrix(weights, layer[WEIGHT], width, layer[INPUTS]).T, outputs)
        bias = weights[layer[BIAS] : layer[BIAS] + width]
        for row in range(rows):
            for column in range(width):
                outputs[row, column] += bias[column]
        span = slice(start, start + rows * width)
        _activate(layer[ACTIVATION], scratch.values[span], scratch.slopes[span])


@compiled
def _activate(kind: int, values: Floats, slopes: Floats) -> None:
    if kind == TANH:
        for at in range(len(values)):
            y = tanh(values[at])
            values[at] = y
            slopes[at] = ONE - y * y
    elif kind == RELU:
        for at in range(len(values)):
            x = values[at]
            values[at] = max(x, ZERO)
            slopes[at] = ONE if x > 0 else ZERO
    elif kind == ELU:
        for at in range(len(values)):
            x = values[at]
            half = tanh(HALF * min(x, ZERO))
            below = (half + half) / (ONE - half)  # exp(x) - 1 where x < 0, and otherwise 0
            values[at] = max(x, ZERO) + below
            slopes[at] = ONE + below
    elif kind == SILU:
        for at in range(len(values)):
            x = values[at]
            sigmoid = HALF + HALF * tanh(HALF * x)
            values[at] = x * sigmoid
            slopes[at] = sigmoid * (ONE + x * (ONE - sigmoid))


@compiled
def backward(
    layers: Integers, weights: Floats, scratch: Scratch, rows: int, gradient: Floats
) -> None:
    """From the deltas of the output layers to every layer's entries in `gradient`."""
    for layer in layers[::-1]:
        width = layer[OUTPUTS]
        fan_in = layer[INPUTS]
        start = layer[PLACE] * rows
        deltas = matrix(scratch.deltas, start, rows, width)
        if layer[ACTIVATION] != LINEAR:
            flat = deltas.reshape(-1)
            slopes = scratch.slopes[start : start + rows * width]
            for at in range(len(flat)):
                flat[at] *= slopes[at]
        bias = gradient[layer[BIAS] : layer[BIAS] + width]
        bias[:] = 0
        for row in range(rows):
            for column in range(width):
                bias[column] += deltas[row, column]
        inputs = matrix(scratch.values, layer[SOURCE] * rows, rows, fan_in)
        np.dot(deltas.T, inputs, matrix(gradient, layer[WEIGHT], width, fan_in))
        if layer[SOURCE] > 0:  # the observations need no gradient
            weight = matrix(weights, layer[WEIGHT], width, fan_in)
            earlier = matrix(scratch.deltas, layer[SOURCE] * rows, rows, fan_in)
            if layer[ADDS]:
                add(earlier.reshape(-1), np.dot(deltas, weight).reshape(-1))
            else:
                np.dot(deltas, weight, earlier)


@compiled
def add(total: Floats, more: Floats) -> None:
    for at in range(len(total)):
        total[at] += more[at]
