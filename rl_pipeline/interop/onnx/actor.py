"""The actor's layers in ONNX, using only operators that are seen in ML-Agents' own exports."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import BYTE_RANGE, PartSpec
from rl_pipeline.interop.actor import Layer, gates_of, layers_of, statistics
from rl_pipeline.interop.onnx.graph import BATCH, Graph
from rl_pipeline.models.encoders import Convolutions
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.scaling import OBSERVATION_LIMIT

HUGE = 3e38


def add_actor(graph: Graph, policy: Policy, is_barracuda: bool) -> str:
    """From the game's observations to the last layer's output."""
    values = {}
    for index, (name, part) in enumerate(policy.spec.observations.items()):
        values[name] = graph.input(f"obs_{index}", part.shape)
        if is_barracuda and len(part.shape) == 2 and all(part.shape):
            # The sensor writes entity by entity into what Barracuda takes for [size, entities].
            transposed = graph("Transpose", values[name], perm=[0, 2, 1])
            values[name] = graph.reshaped(transposed, *part.shape)

    hidden, order = _encoder(graph, policy, values)
    body, gates = layers_of(list(policy.actor_body)[1:]), gates_of(policy)
    head, activation = layers_of(policy.actor_head), policy.settings.activation
    if body:
        body[0] = _reading(body[0], order)
    else:
        gates = gates and _reading(gates, order)
        head[0] = _reading(head[0], order)
    hidden = _dense(graph, body, activation, hidden)
    if gates:
        hidden = graph.joined([hidden, _remember(graph, gates, hidden)])
    return _dense(graph, head, activation, hidden)


def input_unit(part: PartSpec) -> float:
    """What a model's input of 1 stands for. Unity gives its images in [0, 1]."""
    if part.dtype != "uint8":
        return 1.0
    return part.bounds[1] if part.bounds and not part.is_legacy else BYTE_RANGE[1]


def _scaled(graph: Graph, policy: Policy, name: str, value: str, is_flat: bool) -> str:
    part, scalers = policy.spec.observations[name], statistics(policy)
    if name not in scalers or not all(part.shape):
        return value
    offset, width = (each / input_unit(part) for each in scalers[name])
    if name in policy.inputs.ranged and (offset == 0).all() and (width == 1).all():
        return value
    if is_flat:
        offset, width = (np.broadcast_to(each, part.shape).ravel() for each in (offset, width))
    value = graph("Div", graph("Sub", value, offset), width)
    return graph("Clip", value, min=-OBSERVATION_LIMIT, max=OBSERVATION_LIMIT)


def _encoder(graph: Graph, policy: Policy, values: Mapping[str, str]) -> tuple[str, list[int]]:
    """Its output, and for each leading column of that, which of the policy's own it is."""
    parts, encoder = policy.spec.observations, policy.actor_body[0]
    if policy.settings.encoder is not None:
        scaled = [_scaled(graph, policy, name, values[name], is_flat=False) for name in parts]
        examples = [torch.zeros(2, *part.shape) for part in parts.values()]
        try:
            return graph.traced(_Positional(policy), scaled, examples), []
        except RuntimeError as error:
            raise UserError(f"model.encoder cannot be written in ONNX opset 9: {error}") from error
    seen = {}
    order: list[int] = []
    if isinstance(encoder, Convolutions):
        towers: Any = encoder.towers
        for name, tower in zip(encoder.images, towers, strict=True):
            image = _scaled(graph, policy, name, values[name], is_flat=False)
            seen[name] = _tower(graph, policy, tower, image, 1 + len(parts[name].shape))
            # The policy flattens channels last. A transpose after a convolution would make
            # Barracuda switch the whole graph's layout, so the next weights are reordered instead.
            channels = len(layers_of(tower.layers)[-1].bias)
            columns = len(order) + np.arange(tower.output_size)
            order += columns.reshape(-1, channels).T.ravel().tolist()
    for name, value in values.items():
        if name not in seen and all(shape := parts[name].shape):
            flat = value if len(shape) == 1 else graph.reshaped(value, math.prod(shape))
            seen[name] = _scaled(graph, policy, name, flat, is_flat=True)
    return graph.joined(list(seen.values())), order


def _tower(graph: Graph, policy: Policy, tower: Any, image: str, rank: int) -> str:
    if tower.channels_last:
        image = graph("Transpose", image, perm=[*range(rank - 3), rank - 1, rank - 3, rank - 2])
    if rank != 4:
        image = graph.reshaped(image, *tower.shape)
    for layer, stride in zip(layers_of(tower.layers), policy.settings.stride, strict=True):
        window = {"kernel_shape": layer.weight.shape[2:], "strides": [stride] * 2}
        plain = {"pads": [0] * 4, "dilations": [1, 1], "group": 1}
        image = graph("Conv", image, layer.weight, layer.bias, **window, **plain)
        image = activated(graph, policy.settings.activation, image)
    return graph.reshaped(image, tower.output_size)


def _reading(layer: Layer, order: list[int]) -> Layer:
    """The same layer, for an input whose leading columns come in this order."""
    columns = [*order, *range(len(order), layer.weight.shape[1])]
    return layer._replace(weight=np.ascontiguousarray(layer.weight[:, columns]))


def _dense(graph: Graph, layers: Iterable[Layer], activation: str, hidden: str) -> str:
    for layer in layers:
        hidden = graph("Gemm", hidden, layer.weight, layer.bias, alpha=1.0, beta=1.0, transB=1)
        hidden = activated(graph, activation, hidden) if layer.is_activated else hidden
    return hidden


def _remember(graph: Graph, gates: Layer, features: str) -> str:
    """One step of the LSTM. Unity keeps the memory, and zeroes it at each episode's start."""
    width = len(gates.bias) // 4
    memory = graph.reshaped(graph.input("recurrent_in", [1, 2 * width]), 2 * width)
    output, cell = graph.columns(memory, 0, width), graph.columns(memory, width, 2 * width)
    joint = _dense(graph, [gates], "", graph.joined([features, output]))
    admit, keep, news, show = (graph.columns(joint, k * width, (k + 1) * width) for k in range(4))
    admitted = graph("Mul", graph("Sigmoid", admit), activated(graph, "tanh", news))
    cell = graph("Add", graph("Mul", graph("Sigmoid", keep), cell), admitted)
    output = graph("Mul", graph("Sigmoid", show), activated(graph, "tanh", cell))
    after = graph.reshaped(graph.joined([output, cell]), 1, 2 * width)
    graph.output("recurrent_out", after, [BATCH, 1, 2 * width], TensorProto.FLOAT)
    return output


class _Positional(torch.nn.Module):
    """A user's encoder, taking its parts in order rather than by name."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.encoder, self.names = policy.actor_body[0], list(policy.spec.observations)
        self.eval()

    def forward(self, *parts: torch.Tensor) -> torch.Tensor:
        return self.encoder(dict(zip(self.names, parts, strict=True)))


def activated(graph: Graph, name: str, x: str) -> str:
    if name == "tanh":  # 2 sigmoid(2 x) - 1
        return graph("Sub", graph("Mul", graph("Sigmoid", graph("Mul", x, 2)), 2), 1)
    if name == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    relu = graph("Clip", x, min=0.0, max=HUGE)
    if name == "relu":
        return relu
    return graph("Add", relu, graph("Sub", graph("Exp", graph("Clip", x, min=-HUGE, max=0.0)), 1))
