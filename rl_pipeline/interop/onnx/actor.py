"""The actor as Unity runs it: from the game's observations to the last layer's output."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import BYTE_RANGE, PartSpec
from rl_pipeline.interop.actor import statistics
from rl_pipeline.interop.onnx.graph import BATCH, OPSET, Graph
from rl_pipeline.models.encoders import Flatten
from rl_pipeline.models.policy import Policy

EXAMPLE_ROWS = 2  # with one, a trace may take the batch axis for one that broadcasts


def add_actor(graph: Graph, policy: Policy, is_barracuda: bool) -> str:
    """Trace the actor into the graph, and return the name of its last layer's output."""
    parts = policy.spec.observations.values()
    shapes = {f"obs_{index}": part.shape for index, part in enumerate(parts)}
    outputs = ["actor_output"]
    memory_size = policy.settings.memory_size
    if memory_size:
        shapes["recurrent_in"] = (1, memory_size)
        outputs.append("next_memory")
    examples = {
        name: torch.zeros(EXAMPLE_ROWS, *shape, device=policy.device)
        for name, shape in shapes.items()
    }
    try:
        graph.trace(UnityActor(policy, is_barracuda), examples, outputs)
    except RuntimeError as error:
        culprit = "The model" if policy.settings.encoder is None else "model.encoder"
        raise UserError(f"{culprit} cannot be written in ONNX opset {OPSET}: {error}") from error
    if memory_size:
        graph.output("recurrent_out", "next_memory", [BATCH, 1, memory_size])
    return "actor_output"


def input_unit(part: PartSpec) -> float:
    """What a model's input of 1 stands for. Unity gives its images in [0, 1]."""
    if part.dtype != "uint8":
        return 1.0
    return part.bounds[1] if part.bounds and not part.is_legacy else BYTE_RANGE[1]


class UnityActor(nn.Module):
    """A policy's own actor layers, taking Unity's inputs: each observation, then any memory."""

    def __init__(self, policy: Policy, is_barracuda: bool) -> None:
        super().__init__()
        self.parts = policy.spec.observations
        self.is_barracuda = is_barracuda
        self.lists = policy.architecture.entities
        self.flattened = _flattened(policy)
        self.scales = _scales(policy, self.flattened)
        self.limits = {name: policy.inputs.limit(name) for name in self.scales}
        self.entity_scalers = policy.inputs.entity_scalers
        self.is_serial = policy.is_serial
        self.body = policy.actor_body
        self.lstm = None if policy.recurrence is None else policy.recurrence.lstm
        self.head = policy.actor_head

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        observations = zip(self.parts, inputs, strict=False)
        features = self.body({name: self._prepare(name, value) for name, value in observations})
        if self.lstm is None:
            return (self.head(features),)
        hidden, memory = _lstm_step(self.lstm, features, inputs[-1])
        return self.head(hidden if self.is_serial else torch.cat([features, hidden], dim=1)), memory

    def _prepare(self, name: str, value: Tensor) -> Tensor:
        """One observation, laid out and scaled as the encoder expects it."""
        shape = self.parts[name].shape
        if self.is_barracuda and len(shape) == 2 and all(shape):
            # The sensor writes entity by entity into what Barracuda takes for [size, entities].
            value = value.transpose(1, 2).reshape(-1, *shape)
        if name in self.lists:
            return self.entity_scalers[self.lists.index(name)](value)
        if name not in self.scales:
            return value
        offset, width = self.scales[name]
        if name in self.flattened:
            # Scaled as a vector, as in ML-Agents' exports: Barracuda reorders any further axes.
            value = value.reshape(-1, math.prod(shape))
        return ((value - offset) / width).clamp(-self.limits[name], self.limits[name])


def _flattened(policy: Policy) -> set[str]:
    """The parts that the encoder only flattens. A user's encoder may read any part in any way."""
    if policy.settings.encoder is not None:
        return set()
    modules = policy.actor_body.modules()
    return {name for module in modules if isinstance(module, Flatten) for name in module.sizes}


def _scales(policy: Policy, flattened: set[str]) -> dict[str, tuple[Tensor, Tensor]]:
    """The offset and width, in Unity's units, of each part that does not arrive scaled."""

    def constant(values: Any) -> Tensor:
        return torch.tensor(np.atleast_1d(values), dtype=torch.float32, device=policy.device)

    scales = {}
    for name, (offset, width) in statistics(policy).items():
        part = policy.spec.observations[name]
        unit = input_unit(part)
        arrives_scaled = name in policy.inputs.ranged and not offset.any() and (width == unit).all()
        if arrives_scaled or not all(part.shape):
            continue
        if name in flattened:
            offset = np.broadcast_to(offset, part.shape).ravel()
            width = np.broadcast_to(width, part.shape).ravel()
        scales[name] = (constant(offset / unit), constant(width / unit))
    return scales


def _lstm_step(lstm: nn.LSTM, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The LSTM's output and its next memory [N, 1, size], which Unity zeroes at an episode's start.

    The step is written out because the policy runs its LSTM on packed sequences, and a trace of
    those holds only for the example's number of rows.
    """
    width = lstm.hidden_size
    input_weight, hidden_weight, input_bias, hidden_bias = lstm.parameters()
    hidden, cell = _split(memory.reshape(-1, 2 * width), 2, width)
    gates = linear(features, input_weight, input_bias) + linear(hidden, hidden_weight, hidden_bias)
    input_gate, forget_gate, cell_gate, output_gate = _split(gates, 4, width)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
    hidden = output_gate.sigmoid() * cell.tanh()
    return hidden, torch.cat([hidden, cell], dim=1).reshape(-1, 1, 2 * width)


def _split(values: Tensor, count: int, width: int) -> list[Tensor]:
    """Blocks of columns, by Slice as in ML-Agents' exports. `Tensor.split` would trace to Split."""
    return [values[:, block * width : (block + 1) * width] for block in range(count)]
