"""A network as the kernels read it: a table of layers, over flat arrays.

Steps go through it in blocks. Each layer's output has a *place* in a scratch array: the matrix
[steps of the block, width] that starts there. layout.py makes the tables from a policy.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.backends.fused.arrays import Floats, Integers, compiled, span
from rl_pipeline.backends.fused.matmul import Matrix

Record = Any  # one row of a table
Table = NDArray[np.void]

LINEAR, LSTM, COPY = range(3)  # kinds of layer
ACTOR, CRITIC, MEMORY = 1, 2, 4  # bits, for the outputs that are wanted of a pass


def _integers(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


# A layer maps *windows* of its input to outputs. A convolution has a window at each position in a
# picture, and any other layer has one: its whole input.
LAYER = _integers(
    "kind",
    "serves",  # the outputs that need it
    "activation",
    "passes_gradient",  # back to its input
    "place",
    "width",  # of the place
    "positions",
    "fan_in",  # the size of a window
    "fan_out",
    "bias",  # where that starts among the weights
    # Where these lists start in `Net.offsets`. Each pair is the rows and the columns of a `Matrix`.
    *("input_rows", "input_columns"),
    *("output_rows", "output_columns"),
    *("weight_rows", "weight_columns"),
)
# A part of the observation: where it is in `Scaling`, and where it goes.
PART = _integers("is_bytes", "size", "scaling", "place", "width")
OUTPUT = _integers("serves", "place", "width")


class Scaling(NamedTuple):
    """How each number of an observation is standardised."""

    mean: Floats
    variance: Floats
    min_std: Floats
    limit: Floats


class Net(NamedTuple):
    """A policy's weights in one array, and the tables that say how they are used."""

    weights: Floats
    layers: Table
    offsets: Integers
    parts: Table
    scaling: Scaling
    outputs: Table  # the actor's, then each value head's, and then any memory
    block_steps: int  # the most in a block; every place has room for as many


class Scratch(NamedTuple):
    """One thread's buffers for a forward and a backward pass."""

    values: Floats
    slopes: Floats  # of each value's activation
    deltas: Floats  # the loss's gradient with respect to each value
    buffer: Floats  # for whichever kernel is running
    indices: Integers  # the lists of a `Sequences`


class Inputs(NamedTuple):
    """What a network reads. The observations stay as they are stored."""

    # Of each part's [rows, size]. With the arrays themselves, each mix of them would be compiled.
    addresses: Integers
    rows: Integers  # [steps] where each step's observation is
    memory: Floats  # [steps, memory_size] before each step


class Sequences(NamedTuple):
    """Steps in the order that `Memory` describes. With no memory, each is a sequence of one."""

    steps: Integers
    running: Integers  # [time] how many sequences last so long


@compiled
def windows_of(layer: Record, net: Net, data: Floats, first: int, steps: int) -> Matrix:
    """[steps x positions, fan_in] of the layer's input, from the block's step `first` on."""
    rows = span(net.offsets, layer.input_rows + first * layer.positions, steps * layer.positions)
    return Matrix(data, rows, span(net.offsets, layer.input_columns, layer.fan_in))


@compiled
def outputs_of(layer: Record, net: Net, data: Floats, first: int, steps: int) -> Matrix:
    """[steps x positions, fan_out]"""
    rows = span(net.offsets, layer.output_rows + first * layer.positions, steps * layer.positions)
    return Matrix(data, rows, span(net.offsets, layer.output_columns, layer.fan_out))


@compiled
def weights_of(layer: Record, net: Net, data: Floats) -> Matrix:
    """[fan_out, fan_in] of the weights, or of their gradient."""
    rows = span(net.offsets, layer.weight_rows, layer.fan_out)
    return Matrix(data, rows, span(net.offsets, layer.weight_columns, layer.fan_in))
