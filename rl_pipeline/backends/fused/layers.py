"""A block's way through the layers, forward and backward."""

import math

import numpy as np

from rl_pipeline.backends.fused.activations import ONE, activate, through_activation
from rl_pipeline.backends.fused.arrays import (
    Floats,
    Integers,
    add,
    array_at,
    compiled,
    copy,
    fill,
    span,
)
from rl_pipeline.backends.fused.lstm import lstm_backward, lstm_forward
from rl_pipeline.backends.fused.matmul import Matrix, add_product, transposed
from rl_pipeline.backends.fused.tables import (
    COPY,
    LINEAR,
    LSTM,
    Inputs,
    Net,
    Record,
    Scratch,
    Sequences,
    outputs_of,
    weights_of,
    windows_of,
)


@compiled
def forward(net: Net, scratch: Scratch, inputs: Inputs, block: Sequences, wanted: int) -> None:
    """Run the layers that the `wanted` outputs need."""
    steps = len(block.steps)
    for index in range(len(net.parts)):
        _load(index, net, scratch, inputs, block.steps)
    for index in range(len(net.layers)):
        layer = net.layers[index]
        if not layer.serves & wanted:
            continue
        windows = windows_of(layer, net, scratch.values, 0, steps)
        outputs = outputs_of(layer, net, scratch.values, 0, steps)
        if layer.kind == LINEAR:
            bias = span(net.weights, layer.bias, layer.fan_out)
            for row in range(len(outputs.rows)):
                copy(span(outputs.data, outputs.rows[row], layer.fan_out), bias)
            weights = transposed(weights_of(layer, net, net.weights))
            add_product(outputs, windows, weights, scratch.buffer, False)
            values = span(scratch.values, layer.place, steps * layer.width)
            activate(layer.activation, values, span(scratch.slopes, layer.place, len(values)))
        elif layer.kind == LSTM:
            lstm_forward(layer, net, scratch, block, inputs.memory)
        else:
            for row in range(steps):
                source = span(windows.data, windows.rows[row], layer.fan_in)
                copy(span(outputs.data, outputs.rows[row], layer.fan_in), source)


@compiled
def _load(number: int, net: Net, scratch: Scratch, inputs: Inputs, steps: Integers) -> None:
    """Standardise one part of these steps' observations into its place."""
    part = net.parts[number]
    address = inputs.addresses[number]
    size = part.size
    mean = span(net.scaling.mean, part.scaling, size)
    variance = span(net.scaling.variance, part.scaling, size)
    min_std = span(net.scaling.min_std, part.scaling, size)
    limit = span(net.scaling.limit, part.scaling, size)
    factor = span(scratch.buffer, 0, size)
    for at in range(size):
        factor[at] = ONE / max(math.sqrt(variance[at]), min_std[at])
    for index in range(len(steps)):
        row = inputs.rows[steps[index]]
        target = span(scratch.values, part.place + index * part.width, size)
        if part.is_bytes:
            pixels = array_at(address + row * size, size, np.uint8)
            for at in range(size):
                target[at] = np.float32(pixels[at])
        else:
            copy(target, array_at(address + 4 * row * size, size, np.float32))
        for at in range(size):
            standard = (target[at] - mean[at]) * factor[at]
            target[at] = min(max(standard, -limit[at]), limit[at])


@compiled
def clear_deltas(net: Net, scratch: Scratch, steps: int, wanted: int) -> None:
    for index in range(len(net.layers)):
        layer = net.layers[index]
        if layer.serves & wanted:
            fill(span(scratch.deltas, layer.place, steps * layer.width), 0.0)


@compiled
def backward(net: Net, scratch: Scratch, block: Sequences, wanted: int, gradient: Floats) -> None:
    """From the deltas of the `wanted` outputs to their weights' gradient, which is added to."""
    steps = len(block.steps)
    for index in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[index]
        if not layer.serves & wanted:
            continue
        of_windows = windows_of(layer, net, scratch.deltas, 0, steps)
        of_outputs = outputs_of(layer, net, scratch.deltas, 0, steps)
        if layer.kind == COPY:
            if layer.passes_gradient:
                for row in range(steps):
                    source = span(scratch.deltas, of_outputs.rows[row], layer.fan_in)
                    add(span(scratch.deltas, of_windows.rows[row], layer.fan_in), source)
            continue
        if layer.kind == LSTM:
            lstm_backward(layer, net, scratch, block)
        else:
            size = steps * layer.width
            through_activation(
                layer.activation,
                span(scratch.values, layer.place, size),
                span(scratch.slopes, layer.place, size),
                span(scratch.deltas, layer.place, size),
            )
            if layer.passes_gradient:
                weights = weights_of(layer, net, net.weights)
                add_product(of_windows, of_outputs, weights, scratch.buffer, False)
        _add_weights_gradient(layer, net, scratch, of_outputs, gradient)


@compiled
def _add_weights_gradient(
    layer: Record, net: Net, scratch: Scratch, of_outputs: Matrix, gradient: Floats
) -> None:
    of_bias = span(gradient, layer.bias, layer.fan_out)
    for row in range(len(of_outputs.rows)):
        add(of_bias, span(of_outputs.data, of_outputs.rows[row], layer.fan_out))
    windows = windows_of(layer, net, scratch.values, 0, len(of_outputs.rows) // layer.positions)
    out, a, b = weights_of(layer, net, gradient), transposed(of_outputs), windows
    if layer.positions > 1:  # the transposed product, which spares copying every window
        out, a, b = transposed(out), transposed(windows), of_outputs
    add_product(out, a, b, scratch.buffer, False)
