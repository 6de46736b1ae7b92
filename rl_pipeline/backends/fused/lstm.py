"""An LSTM along a block's sequences, forward and backward.

Its place holds the state after each step, which is the output and then the cell. Its windows are
the same before each step. Its "outputs" are the gates, to which a linear layer has already added
the share of the LSTM's input. PyTorch orders them as input, forget, candidate and output.
"""

from rl_pipeline.backends.fused.activations import ONE, sigmoid, tanh
from rl_pipeline.backends.fused.arrays import Floats, add, compiled, copy, span
from rl_pipeline.backends.fused.matmul import add_product, transposed
from rl_pipeline.backends.fused.tables import (
    Net,
    Record,
    Scratch,
    Sequences,
    outputs_of,
    weights_of,
    windows_of,
)


@compiled
def lstm_forward(
    layer: Record, net: Net, scratch: Scratch, block: Sequences, memory: Floats
) -> None:
    values = scratch.values
    size = layer.width
    weights = transposed(weights_of(layer, net, net.weights))
    bias = span(net.weights, layer.bias, layer.fan_out)
    first = 0  # of this time's steps
    for time in range(len(block.running)):
        count = block.running[time]
        before = windows_of(layer, net, values, first, count)
        gates = outputs_of(layer, net, values, first, count)
        for sequence in range(count):
            if time == 0:
                state = memory[block.steps[sequence]]
            else:
                earlier = first - block.running[time - 1] + sequence
                state = span(values, layer.place + earlier * size, size)
            copy(span(values, before.rows[sequence], size), state)
            add(span(values, gates.rows[sequence], 2 * size), bias)
        add_product(gates, before, weights, scratch.buffer, time > 0)
        for sequence in range(count):
            _cell_forward(
                span(values, gates.rows[sequence], 2 * size),
                span(values, before.rows[sequence], size),
                span(values, layer.place + (first + sequence) * size, size),
            )
        first += count


@compiled
def _cell_forward(gates: Floats, before: Floats, after: Floats) -> None:
    """The gates are left activated, for the backward pass."""
    width = len(after) // 2
    input_gate = span(gates, 0, width)
    forget_gate = span(gates, width, width)
    candidate = span(gates, 2 * width, width)
    output_gate = span(gates, 3 * width, width)
    old_cell = span(before, width, width)
    cell = span(after, width, width)
    for at in range(width):
        input_gate[at] = sigmoid(input_gate[at])
        forget_gate[at] = sigmoid(forget_gate[at])
        candidate[at] = tanh(candidate[at])
        output_gate[at] = sigmoid(output_gate[at])
    for at in range(width):
        cell[at] = forget_gate[at] * old_cell[at] + input_gate[at] * candidate[at]
        after[at] = output_gate[at] * tanh(cell[at])


@compiled
def lstm_backward(layer: Record, net: Net, scratch: Scratch, block: Sequences) -> None:
    """From the deltas of its outputs to those of its gates."""
    values = scratch.values
    deltas = scratch.deltas
    size = layer.width
    weights = weights_of(layer, net, net.weights)
    last_time = len(block.running) - 1
    first = len(block.steps)
    for time in range(last_time, -1, -1):
        count = block.running[time]
        first -= count
        before = windows_of(layer, net, deltas, first, count)
        gates = outputs_of(layer, net, deltas, first, count)
        for sequence in range(count):
            after = layer.place + (first + sequence) * size
            starts = (gates.rows[sequence], before.rows[sequence], after)
            _cell_backward(values, deltas, starts, layer.fan_in)
        if time > 0:  # what was remembered before a sequence is a constant
            add_product(before, gates, weights, scratch.buffer, time < last_time)
            for sequence in range(count):
                earlier = first - block.running[time - 1] + sequence
                of_state = span(deltas, before.rows[sequence], size)
                add(span(deltas, layer.place + earlier * size, size), of_state)


@compiled
def _cell_backward(
    values: Floats, deltas: Floats, starts: tuple[int, int, int], width: int
) -> None:
    """Sets the deltas of the gates and of the state before. Each loop is simple, to use vectors."""
    gates, before, after = starts
    input_gate = span(values, gates, width)
    forget_gate = span(values, gates + width, width)
    candidate = span(values, gates + 2 * width, width)
    output_gate = span(values, gates + 3 * width, width)
    old_cell = span(values, before + width, width)
    cell = span(values, after + width, width)

    of_input_gate = span(deltas, gates, width)
    of_forget_gate = span(deltas, gates + width, width)
    of_candidate = span(deltas, gates + 2 * width, width)
    of_output_gate = span(deltas, gates + 3 * width, width)
    of_old_output = span(deltas, before, width)
    of_old_cell = span(deltas, before + width, width)
    of_output = span(deltas, after, width)
    of_cell = span(deltas, after + width, width)

    for at in range(width):
        squashed = tanh(cell[at])
        gate = output_gate[at]
        of_output_gate[at] = of_output[at] * squashed * gate * (ONE - gate)
        of_cell[at] += of_output[at] * gate * (ONE - squashed * squashed)
    for at in range(width):
        gate = input_gate[at]
        of_input_gate[at] = of_cell[at] * candidate[at] * gate * (ONE - gate)
        of_candidate[at] = of_cell[at] * gate * (ONE - candidate[at] * candidate[at])
    for at in range(width):
        gate = forget_gate[at]
        of_forget_gate[at] = of_cell[at] * old_cell[at] * gate * (ONE - gate)
        of_old_cell[at] = of_cell[at] * gate
        of_old_output[at] = 0
