"""Multi-head attention within lists of uneven length, compiled for the CPU.

PyTorch's own would pad every list, and spend most of its time on moving the padding about.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.utils.compiling import jit

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
QUERY, KEY, VALUE = range(3)
LEAST_EXPONENT = np.float32(-40)  # smaller weights would lead to subnormal floats, which are slow

compiled = jit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


class RaggedAttention(torch.autograd.Function):
    """softmax(scale x query . key) value, for M entities that each attend to their own list."""

    @staticmethod
    def forward(
        ctx: Any,
        joined: Tensor,  # [M, 3, heads, size] each one's query, key and value
        owner: Tensor,  # [M] the number of its list
        scale: float,
    ) -> Tensor:
        """[M, heads, size]"""
        counts = np.bincount(owner.numpy())
        ctx.lists = (np.argsort(owner.numpy(), kind="stable"), counts.cumsum())
        ctx.scale = np.float32(scale)
        ctx.weights = np.empty((len(joined), joined.shape[2], counts.max(initial=0)), np.float32)
        ctx.save_for_backward(joined)
        mixed = torch.zeros_like(joined[:, VALUE], memory_format=torch.contiguous_format)
        _forward(joined.detach().numpy(), *ctx.lists, ctx.scale, ctx.weights, mixed.numpy())
        return mixed

    @staticmethod
    def backward(ctx: Any, of_mixed: Tensor) -> tuple[Tensor, None, None]:
        [joined] = ctx.saved_tensors
        of_joined = torch.zeros_like(joined)
        gradients = (of_mixed.contiguous().numpy(), of_joined.numpy())
        _backward(joined.detach().numpy(), *ctx.lists, ctx.scale, ctx.weights, *gradients)
        return of_joined, None, None


@compiled
def _dot(one: Floats, other: Floats) -> Any:
    total = np.float32(0)
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@compiled
def _add(total: Floats, weight: Any, more: Floats) -> None:
    for at in range(len(total)):
        total[at] += weight * more[at]


@compiled
def _forward(
    joined: Floats,
    members: Integers,  # the entities, list by list
    stops: Integers,  # where each list ends among them
    scale: Any,
    weights: Floats,  # [M, heads, longest list] filled in with what each gives its list's members
    mixed: Floats,
) -> None:
    for number, stop in enumerate(stops):
        mates = members[stops[number - 1] if number else 0 : stop]
        for entity in mates:
            for head in range(joined.shape[2]):
                weight = weights[entity, head]
                largest = np.float32(-np.inf)
                for place, mate in enumerate(mates):
                    score = scale * _dot(joined[entity, QUERY, head], joined[mate, KEY, head])
                    weight[place] = score
                    largest = max(largest, score)
                total = np.float32(0)
                for place in range(len(mates)):
                    weight[place] = math.exp(max(weight[place] - largest, LEAST_EXPONENT))
                    total += weight[place]
                for place, mate in enumerate(mates):
                    weight[place] /= total
                    _add(mixed[entity, head], weight[place], joined[mate, VALUE, head])


@compiled
def _backward(
    joined: Floats,
    members: Integers,
    stops: Integers,
    scale: Any,
    weights: Floats,
    of_mixed: Floats,  # the loss's gradient with respect to the output
    of_joined: Floats,  # and to the input, which is added to
) -> None:
    of_weight = np.empty(weights.shape[2], np.float32)
    for number, stop in enumerate(stops):
        mates = members[stops[number - 1] if number else 0 : stop]
        for entity in mates:
            for head in range(joined.shape[2]):
                weight = weights[entity, head]
                mean = np.float32(0)
                for place, mate in enumerate(mates):
                    of_weight[place] = _dot(of_mixed[entity, head], joined[mate, VALUE, head])
                    mean += weight[place] * of_weight[place]
                    _add(of_joined[mate, VALUE, head], weight[place], of_mixed[entity, head])
                for place, mate in enumerate(mates):
                    of_score = scale * weight[place] * (of_weight[place] - mean)  # through softmax
                    _add(of_joined[entity, QUERY, head], of_score, joined[mate, KEY, head])
                    _add(of_joined[mate, KEY, head], of_score, joined[entity, QUERY, head])
