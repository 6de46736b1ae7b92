"""Multi-head attention within lists of uneven length, compiled for the CPU.

PyTorch's own would pad every list, and spend most of its time on moving the padding about. Here a
list's heads share each matrix product: every head gets a row, which is zero outside its columns.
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
HEADS = 4
LEAST_EXPONENT = np.float32(-40)  # smaller weights would lead to subnormal floats, which are slow

compiled = jit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


class RaggedAttention(torch.autograd.Function):
    """softmax(scale x query . key) value, for M entities that each attend to their own list."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,  # [M, width], as are the next two, list after list
        keys: Tensor,
        values: Tensor,
        lengths: Tensor,  # of the lists
        scale: float,
    ) -> Tensor:
        """[M, width]"""
        ctx.save_for_backward(queries, keys, values)
        counts = lengths.numpy()
        weights = np.empty(HEADS * int(counts @ counts), np.float32)
        ctx.lists = (counts, np.float32(scale), weights)
        mixed = torch.empty_like(queries)
        arguments = (*_arrays(queries, keys, values), *ctx.lists, mixed.numpy())
        _forward(*arguments)
        return mixed

    @staticmethod
    def backward(ctx: Any, of_mixed: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(each) for each in ctx.saved_tensors]
        _backward(*_arrays(*ctx.saved_tensors), *ctx.lists, *_arrays(of_mixed, *gradients))
        return (*gradients, None, None)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [each.detach().contiguous().numpy() for each in tensors]


@compiled
def _by_head(rows: Floats) -> Floats:
    """[n x HEADS, width] from [n, width]."""
    size = rows.shape[1] // HEADS
    spread = np.zeros((len(rows) * HEADS, rows.shape[1]), np.float32)
    for row in range(len(spread)):
        first = row % HEADS * size
        source, target = rows[row // HEADS, first:], spread[row, first:]
        for at in range(size):
            target[at] = source[at]
    return spread


@compiled
def _join_heads(spread: Floats, rows: Floats) -> None:
    """The reverse of `_by_head`, into `rows`."""
    size = rows.shape[1] // HEADS
    for row in range(len(spread)):
        first = row % HEADS * size
        source, target = spread[row, first:], rows[row // HEADS, first:]
        for at in range(size):
            target[at] = source[at]


@compiled
def _forward(
    queries: Floats,
    keys: Floats,
    values: Floats,
    lengths: Integers,
    scale: Any,
    all_weights: Floats,  # filled in with each list's [n x HEADS, n]
    mixed: Floats,
) -> None:
    start = used = 0
    for count in lengths[lengths > 0]:
        own = slice(start, start + count)
        weights = all_weights[used : used + HEADS * count**2].reshape(-1, count)
        np.dot(_by_head(queries[own]), keys[own].T, weights)
        for row in weights:
            largest = row.max()
            for at in range(count):
                row[at] = math.exp(max(scale * (row[at] - largest), LEAST_EXPONENT))
            share = np.float32(1) / row.sum()
            for at in range(count):
                row[at] *= share
        _join_heads(np.dot(weights, values[own]), mixed[own])
        start += count
        used += weights.size


@compiled
def _backward(
    queries: Floats,
    keys: Floats,
    values: Floats,
    lengths: Integers,
    scale: Any,
    all_weights: Floats,
    of_mixed: Floats,  # the loss's gradient with respect to the output
    of_queries: Floats,  # and to the inputs, which are filled in
    of_keys: Floats,
    of_values: Floats,
) -> None:
    start = used = 0
    for count in lengths[lengths > 0]:
        own = slice(start, start + count)
        weights = all_weights[used : used + HEADS * count**2].reshape(-1, count)
        of_heads = _by_head(of_mixed[own])
        np.dot(weights.T, of_heads, of_values[own])
        of_scores = np.dot(of_heads, values[own].T)  # of the weights, until softmax is undone
        for row in range(len(weights)):
            mean = np.float32(0)
            for at in range(count):
                mean += weights[row, at] * of_scores[row, at]
            for at in range(count):
                of_scores[row, at] = scale * weights[row, at] * (of_scores[row, at] - mean)
        _join_heads(np.dot(of_scores, keys[own]), of_queries[own])
        np.dot(of_scores.T, _by_head(queries[own]), of_keys[own])
        start += count
        used += weights.size
