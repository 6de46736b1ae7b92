"""A policy as the ONNX model that Unity's ML-Agents package expects."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_batch_normalization import BatchNormalization_14
from onnx.utils import Extractor

from rl_pipeline.config.env_schema import release_of
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.interop.actor import array, require_same, statistics
from rl_pipeline.interop.onnx.actor import add_actor, input_unit
from rl_pipeline.interop.onnx.graph import BATCH, Graph
from rl_pipeline.models.distribution import FORBIDDEN
from rl_pipeline.models.memory import Memory
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.trained import SavedRun

MODEL_VERSION = 3  # of ML-Agents' contract
CHECKED_ROWS = 32

logger = logging.getLogger(__name__)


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
    if saved.config.env.horizon_steps > 1:
        raise UserError(
            "Unity asks a model for one action at a time, so env.horizon_steps cannot go into it."
        )
    with _evaluating(saved.policy):
        return _checked_model(saved).SerializeToString()


@contextmanager
def _evaluating(policy: Policy) -> Iterator[None]:
    """Evaluation mode, after which each module's mode and torch's generator are as they were."""
    modes = {module: module.training for module in policy.modules()}
    try:
        with torch.random.fork_rng(devices=[]):
            policy.eval()
            yield
    finally:
        for module, is_training in modes.items():  # parents first, since they set their children
            module.train(is_training)


def _checked_model(saved: SavedRun) -> onnx.ModelProto:
    policy = saved.policy
    action = saved.spec.action
    is_barracuda = _is_for_barracuda(saved)
    graph = Graph()
    outputs = add_actor(graph, policy, is_barracuda)
    graph.output("version_number", [MODEL_VERSION], [1])
    graph.output("memory_size", [policy.settings.memory_size], [1])
    # Unity takes actions in [-1, 1]; a Gymnasium env takes them in its own bounds.
    low, high = Spaces(saved.spec.spaces).bounds if saved.spec.spaces else (-1.0, 1.0)
    middle = (high + low) / 2
    half_range = (high - low) / 2
    if action.continuous:
        _add_continuous(graph, policy, outputs, middle, half_range)
    if action.branches:
        first_logit = sum(policy.output_sizes[:2])
        logits = graph.columns(outputs, first_logit, sum(policy.output_sizes))
        _add_discrete(graph, action.branches, logits)
    model = graph.model()
    _check(model, policy, middle, half_range, is_barracuda)
    return model


def _is_for_barracuda(saved: SavedRun) -> bool:
    """Packages before 3.0 run their models in it. Warns of what the run cannot tell us."""
    release = release_of(saved.config.env.package or saved.spec.package_version)
    parts = saved.spec.observations.values()
    is_gymnasium = saved.spec.spaces is not None
    if not (release or is_gymnasium) and any(len(part.shape) == 2 for part in parts):
        logger.warning(
            "The run does not say which ML-Agents package it is for, so its buffer sensors are"
            " laid out for 3.0 and later. For an older one, export with env.package_version=2.3"
        )
    float_images = [p for p in parts if len(p.shape) == 3 and p.shape[0] > 1 and p.dtype != "uint8"]
    if float_images and saved.spec.has_legacy_parts and not is_gymnasium:
        logger.warning(
            "If this policy was trained on package 3.0.0 to 4.0.0, it saw its uncompressed images"
            " scrambled, and its model will not play well. A new run sees them rightly."
        )
    return bool(release) and release < (3,)


def _add_continuous(graph: Graph, policy: Policy, outputs: str, middle: Any, half: Any) -> None:
    size = policy.spec.action.continuous
    low, high = policy.settings.log_std_bounds
    mean = graph.columns(outputs, 0, size)
    if policy.settings.bound_type == "tanh":
        mean = graph("Tanh", mean)
    std: Any = np.exp(array(policy.log_std).clip(low, high))
    if policy.settings.sigma_type == "conditioned":
        log_std = graph("Add", graph.columns(outputs, size, 2 * size), array(policy.log_std))
        std = graph("Exp", graph("Clip", log_std, min=low, max=high))
    noise = graph("RandomNormalLike", mean, dtype=TensorProto.FLOAT)
    limit = policy.settings.randn_clip_value
    noise = graph("Clip", noise, min=-limit, max=limit)
    sample = graph("Add", mean, graph("Mul", noise, std))
    for name, value in (("continuous_actions", sample), ("deterministic_continuous_actions", mean)):
        if policy.settings.bound_type == "squash":
            bounded = graph("Tanh", value)
        else:
            bounded = graph("Clip", value, min=-1.0, max=1.0)
        graph.output(name, graph("Add", graph("Mul", bounded, half), middle), [BATCH, size])
    graph.output("continuous_action_output_shape", [size], [1])


def _add_discrete(graph: Graph, branches: tuple[int, ...], logits: str) -> None:
    allowed = graph.input("action_masks", [sum(branches)])
    penalty = graph("Mul", graph("Sub", 1, allowed), FORBIDDEN)
    masked = graph("Add", graph("Mul", logits, allowed), penalty)
    sampled = []
    likeliest = []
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
    graph.output("discrete_action_output_shape", [branches], [1, len(branches)])


class BatchNormalization(BatchNormalization_14):
    """For the reference runtime, whose opset 9 version mixes in the batch's own statistics."""


@torch.no_grad()
def _check(
    model: onnx.ModelProto, policy: Policy, middle: Any, half_range: Any, is_barracuda: bool
) -> None:
    """Run the model in ONNX's own reference runtime, on observations like those of training."""
    rng = np.random.default_rng(0)
    standardised = statistics(policy)
    observations = {}
    feeds = {}
    for index, (name, part) in enumerate(policy.spec.observations.items()):
        shape = (CHECKED_ROWS, *part.shape)
        mean, std = standardised.get(name, (0, 1))
        spread = rng.random(shape) if name in policy.inputs.ranged else rng.normal(size=shape)
        values = mean + std * spread
        if scaler := policy.inputs.entities.get(name):
            values = array(scaler.mean) + array(scaler.std) * spread
            values *= rng.random((*shape[:-1], 1)) < 0.5  # the rest are padding
        if part.dtype == "uint8":
            values = values.round().clip(0, 255)
        observations[name] = values.astype(part.dtype)
        fed = observations[name].astype(np.float32) / input_unit(part)
        if is_barracuda and len(part.shape) == 2:
            fed = fed.reshape(CHECKED_ROWS, *part.shape[::-1]).transpose(0, 2, 1)
        feeds[f"obs_{index}"] = fed
    action = policy.spec.action
    if action.branches:
        feeds["action_masks"] = np.ones((CHECKED_ROWS, sum(action.branches)), np.float32)
    memory = rng.uniform(-1, 1, (CHECKED_ROWS, policy.settings.memory_size)).astype(np.float32)
    if memory.size:
        feeds["recurrent_in"] = memory[:, np.newaxis]

    names = [output.name for output in model.graph.output if "deterministic" in output.name]
    unsampled = Extractor(model).extract_model(list(feeds), names)
    with np.errstate(over="ignore", invalid="ignore"):  # its Sigmoid works out both of two branches
        outputs: Any = ReferenceEvaluator(unsampled, new_ops=[BatchNormalization]).run(names, feeds)
    expected = policy.distribution(
        policy.as_tensors(observations), None, Memory(torch.from_numpy(memory))
    )
    if action.continuous:
        scaled = middle + half_range * array(expected.mode().continuous).clip(-1, 1)
        require_same(outputs[0], scaled, scale=half_range + 1e-3 * abs(middle))
    for branch, log_probs in enumerate(map(array, expected.branch_log_probs)):
        # By probability rather than by index, since rounding may settle a tie either way.
        require_same(log_probs[np.arange(CHECKED_ROWS), outputs[-1][:, branch]], log_probs.max(1))
