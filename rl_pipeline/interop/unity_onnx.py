"""A policy as the ONNX model that Unity's ML-Agents package expects.

The graph is written out by hand, so that it holds only operators seen in ML-Agents' own exports.
"""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx.utils import Extractor

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.interop.actor import array, layers_after_encoder, require_same, statistics
from rl_pipeline.interop.onnx_graph import BATCH, Graph
from rl_pipeline.models.distribution import FORBIDDEN
from rl_pipeline.models.encoders import OBSERVATION_LIMIT
from rl_pipeline.models.policy import Policy
from rl_pipeline.saved import SavedRun

MODEL_VERSION = 3  # of ML-Agents' contract
HUGE = 3e38
CHECKED_ROWS = 32


def to_onnx(saved: SavedRun) -> bytes:
    if isinstance(saved.config.env, RaceSettings):
        raise UserError(
            "A racer reads named fields, which a model cannot. For it, use --to mlplay."
        )
    if saved.config.env.features is not None:
        raise UserError("This policy reads env.features, which is Python and cannot go into ONNX.")
    if saved.config.env.frame_stack > 1:
        raise UserError(
            "Unity gives a model one observation at a time, so env.frame_stack cannot go into it."
            " Stack in Unity instead (Stacked Vectors, or a sensor's Observation Stacks)."
        )
    policy, action, graph = saved.policy, saved.spec.action, Graph()
    outputs = _actor(graph, policy)
    graph.output("version_number", [MODEL_VERSION], [1], TensorProto.FLOAT)
    graph.output("memory_size", [0], [1], TensorProto.FLOAT)
    # Unity takes actions in [-1, 1]; a Gymnasium env takes them in its own bounds.
    bounds = Spaces(saved.spec.spaces).bounds if saved.spec.spaces else (-1.0, 1.0)
    middle, half_range = (bounds[1] + bounds[0]) / 2, (bounds[1] - bounds[0]) / 2
    if action.continuous:
        _add_continuous(graph, policy, outputs, middle, half_range)
    if action.branches:
        first_logit, width = sum(policy.output_sizes[:2]), sum(policy.output_sizes)
        _add_discrete(graph, action.branches, graph.columns(outputs, first_logit, width))
    model = graph.model()
    _check(model, policy, middle, half_range)
    return model.SerializeToString()


def _actor(graph: Graph, policy: Policy) -> str:
    """From raw observations to the last layer's output. Unity's images are already in [0, 1]."""
    parts, standardised, values = policy.spec.observations, statistics(policy), {}
    for index, (name, part) in enumerate(parts.items()):
        value = graph.input(f"obs_{index}", part.shape)
        if name in standardised and all(part.shape):
            mean, std = standardised[name]
            value = graph("Div", graph("Sub", value, mean), std)
            value = graph("Clip", value, min=-OBSERVATION_LIMIT, max=OBSERVATION_LIMIT)
        values[name] = value

    if policy.settings.encoder is None:
        hidden = graph.joined(
            [
                value if len(shape) == 1 else graph.flattened(value, math.prod(shape))
                for name, value in values.items()
                if all(shape := parts[name].shape)
            ]
        )
    else:
        examples = [torch.zeros(2, *part.shape) for part in parts.values()]
        try:
            hidden = graph.traced(_Positional(policy), list(values.values()), examples)
        except RuntimeError as error:
            raise UserError(f"model.encoder cannot be written in ONNX opset 9: {error}") from error

    for index, layer in enumerate(layers_after_encoder(policy)):
        if index:
            hidden = _activation(graph, policy.settings.activation, hidden)
        hidden = graph("Gemm", hidden, layer.weight, layer.bias, alpha=1.0, beta=1.0, transB=1)
    return hidden


class _Positional(torch.nn.Module):
    """A user's encoder, taking its parts in order rather than by name."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.encoder, self.names = policy.actor_body[0], list(policy.spec.observations)
        self.eval()

    def forward(self, *parts: torch.Tensor) -> torch.Tensor:
        return self.encoder(dict(zip(self.names, parts, strict=True)))


def _activation(graph: Graph, name: str, x: str) -> str:
    if name == "tanh":  # 2 sigmoid(2 x) - 1
        return graph("Sub", graph("Mul", graph("Sigmoid", graph("Mul", x, 2)), 2), 1)
    if name == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    relu = graph("Clip", x, min=0.0, max=HUGE)
    if name == "relu":
        return relu
    return graph("Add", relu, graph("Sub", graph("Exp", graph("Clip", x, min=-HUGE, max=0.0)), 1))


def _add_continuous(graph: Graph, policy: Policy, outputs: str, middle: Any, half: Any) -> None:
    size = policy.spec.action.continuous
    low, high = policy.settings.log_std_bounds
    mean = graph.columns(outputs, 0, size)
    std: Any = np.exp(array(policy.log_std).clip(low, high))
    if policy.settings.sigma_type == "conditioned":
        log_std = graph("Add", graph.columns(outputs, size, 2 * size), array(policy.log_std))
        std = graph("Exp", graph("Clip", log_std, min=low, max=high))
    noise = graph("RandomNormalLike", mean, dtype=TensorProto.FLOAT)
    sample = graph("Add", mean, graph("Mul", noise, std))
    for name, value in (("continuous_actions", sample), ("deterministic_continuous_actions", mean)):
        scaled = graph("Add", graph("Mul", graph("Clip", value, min=-1.0, max=1.0), half), middle)
        graph.output(name, scaled, [BATCH, size], TensorProto.FLOAT)
    graph.output("continuous_action_output_shape", [size], [1], TensorProto.FLOAT)


def _add_discrete(graph: Graph, branches: tuple[int, ...], logits: str) -> None:
    allowed = graph.input("action_masks", [sum(branches)])
    penalty = graph("Mul", graph("Sub", 1, allowed), FORBIDDEN)
    masked = graph("Add", graph("Mul", logits, allowed), penalty)
    sampled, likeliest = [], []
    for start, stop in pairwise(accumulate(branches, initial=0)):
        branch = graph.columns(masked, start, stop)
        log_probs = graph("Log", graph("Add", graph("Softmax", branch, axis=1), 1e-30))
        sampled.append(graph("Multinomial", log_probs, dtype=TensorProto.INT64, sample_size=1))
        likeliest.append(graph("ArgMax", branch, axis=1, keepdims=1))
    shape: list[int | str] = [BATCH, len(branches)]
    graph.output("discrete_actions", graph.joined(sampled), shape, TensorProto.INT64)
    graph.output(
        "deterministic_discrete_actions", graph.joined(likeliest), shape, TensorProto.INT64
    )
    graph.output("discrete_action_output_shape", [branches], [1, len(branches)], TensorProto.FLOAT)


@torch.no_grad()
def _check(model: onnx.ModelProto, policy: Policy, middle: Any, half_range: Any) -> None:
    """Run the model in ONNX's own reference runtime, on observations like those of training."""
    rng, standardised = np.random.default_rng(0), statistics(policy)
    observations, feeds = {}, {}
    for index, (name, part) in enumerate(policy.spec.observations.items()):
        shape, (mean, std) = (CHECKED_ROWS, *part.shape), standardised.get(name, (0, 1))
        is_image = part.dtype == "uint8"
        values = rng.integers(256, size=shape) if is_image else mean + std * rng.normal(size=shape)
        observations[name] = values.astype(part.dtype)
        feeds[f"obs_{index}"] = observations[name].astype(np.float32) / (255 if is_image else 1)
    action = policy.spec.action
    if action.branches:
        feeds["action_masks"] = np.ones((CHECKED_ROWS, sum(action.branches)), np.float32)

    names = [output.name for output in model.graph.output if "deterministic" in output.name]
    unsampled = Extractor(model).extract_model(list(feeds), names)
    with np.errstate(over="ignore", invalid="ignore"):  # its Sigmoid works out both of two branches
        outputs: Any = ReferenceEvaluator(unsampled).run(names, feeds)
    expected = policy.distribution(policy.as_tensors(observations))
    if action.continuous:
        scaled = middle + half_range * array(expected.mean).clip(-1, 1)
        require_same(outputs[0], scaled, scale=half_range + 1e-3 * abs(middle))
    for branch, log_probs in enumerate(map(array, expected.branch_log_probs)):
        # By probability rather than by index, since rounding may settle a tie either way.
        require_same(log_probs[np.arange(CHECKED_ROWS), outputs[-1][:, branch]], log_probs.max(1))
