"""Activation functions and their derivatives, in forms that can use vector instructions."""

from typing import Any

import numpy as np

from rl_pipeline.backends.fused.arrays import Floats, compiled

IDENTITY, TANH, RELU, LEAKY_RELU, ELU, SILU = range(6)
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
LEAK = np.float32(0.01)  # PyTorch's default
SATURATED = np.float32(9)  # tanh is 1 here, in float32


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
def sigmoid(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)


@compiled
def activate(kind: int, values: Floats, slopes: Floats) -> None:
    """In place. Only SiLU keeps its slopes, since the others' follow from their outputs."""
    if kind == TANH:
        for at in range(len(values)):
            values[at] = tanh(values[at])
    elif kind in (RELU, LEAKY_RELU):
        leak = LEAK if kind == LEAKY_RELU else ZERO
        for at in range(len(values)):
            values[at] *= ONE if values[at] > 0 else leak
    elif kind == ELU:
        for at in range(len(values)):
            x = values[at]
            half = tanh(HALF * min(x, ZERO))
            below = (half + half) / (ONE - half)  # exp(x) - 1 where x < 0, and otherwise 0
            values[at] = max(x, ZERO) + below
    elif kind == SILU:
        for at in range(len(values)):
            x = values[at]
            gate = sigmoid(x)
            values[at] = x * gate
            slopes[at] = gate * (ONE + x * (ONE - gate))


@compiled
def through_activation(kind: int, values: Floats, slopes: Floats, deltas: Floats) -> None:
    """Turn the gradient of an activation's outputs into that of its inputs, in place."""
    if kind == TANH:
        for at in range(len(deltas)):
            deltas[at] *= ONE - values[at] * values[at]
    elif kind in (RELU, LEAKY_RELU):
        leak = LEAK if kind == LEAKY_RELU else ZERO
        for at in range(len(deltas)):
            deltas[at] *= ONE if values[at] > 0 else leak
    elif kind == ELU:
        for at in range(len(deltas)):
            deltas[at] *= ONE + min(values[at], ZERO)
    elif kind == SILU:
        for at in range(len(deltas)):
            deltas[at] *= slopes[at]
