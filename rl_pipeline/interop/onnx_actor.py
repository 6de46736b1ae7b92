"""The actor's layers in ONNX, using only operators that are seen in ML-Agents' own exports."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from onnx import TensorProto

from rl_pipeline.config.errors import UserError
from rl_pipeline.interop.actor import Layer, gates_of, layers_of, statistics
from rl_pipeline.interop.onnx_graph import BATCH, Graph
from rl_pipeline.models.encoders import OBSERVATION_LIMIT, Convolutions
from rl_pipeline.models.policy import Policy

HUGE = 3e38


def add_actor(graph: Graph, policy: Policy) -> str:
    """From raw observations to the last layer's output. Unity's images are already in [0, 1]."""
    parts, standardised, values = policy.spec.observations, statistics(policy), {}
    for index, (name, part) in enumerate(parts.items()):
        value = graph.input(f"obs_{index}", part.shape)
        if name in standardised and all(part.shape):
            mean, std = standardised[name]
            value = graph("Div", graph("Sub", value, mean), std)
            value = graph("Clip", value, min=-OBSERVATION_LIMIT, max=OBSERVATION_LIMIT)
        values[name] = value

    hidden, activation = _encoder(graph, policy, values), policy.settings.activation
    hidden = _dense(graph, layers_of(list(policy.actor_body)[1:]), activation, hidden)
    if gates := gates_of(policy):
        hidden = graph.joined([hidden, _remember(graph, gates, hidden)])
    return _dense(graph, layers_of(policy.actor_head), activation, hidden)


def _encoder(graph: Graph, policy: Policy, values: Mapping[str, str]) -> str:
    parts, encoder = policy.spec.observations, policy.actor_body[0]
    if policy.settings.encoder is not None:
        examples = [torch.zeros(2, *part.shape) for part in parts.values()]
        try:
            return graph.traced(_Positional(policy), list(values.values()), examples)
        except RuntimeError as error:
            raise UserError(f"model.encoder cannot be written in ONNX opset 9: {error}") from error
    seen = {}
    if isinstance(encoder, Convolutions):
        for name, tower in zip(encoder.images, encoder.towers, strict=True):
            seen[name] = _tower(graph, policy, tower, values[name], 1 + len(parts[name].shape))
    for name, value in values.items():
        if name not in seen and all(shape := parts[name].shape):
            seen[name] = value if len(shape) == 1 else graph.reshaped(value, math.prod(shape))
    return graph.joined(list(seen.values()))


def _tower(graph: Graph, policy: Policy, tower: Any, image: str, rank: int) -> str:
    if tower.channels_last:
        image = graph("Transpose", image, perm=[*range(rank - 3), rank - 1, rank - 3, rank - 2])
    image = graph.reshaped(image, *tower.shape)
    for layer, stride in zip(layers_of(tower.layers), policy.settings.stride, strict=True):
        window = {"kernel_shape": layer.weight.shape[2:], "strides": [stride] * 2}
        plain = {"pads": [0] * 4, "dilations": [1, 1], "group": 1}
        image = graph("Conv", image, layer.weight, layer.bias, **window, **plain)
        image = activated(graph, policy.settings.activation, image)
    return graph.reshaped(graph("Transpose", image, perm=[0, 2, 3, 1]), tower.output_size)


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
