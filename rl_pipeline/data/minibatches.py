"""Sharing a batch's steps out into shuffled minibatches: of rows, or of sequences for a memory."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.data.links import NO_ROW


def minibatch_count(steps: int, batch_size: int | None) -> int:
    """Leftovers are spread out, so that no minibatch is a noisy sliver."""
    return max(steps // (batch_size or steps), 1)


def minibatch_rows(
    steps: int,
    batch_size: int | None,
    generator: torch.Generator,
    device: torch.device | None = None,
) -> tuple[Tensor, ...]:
    """Every step once."""
    order = torch.randperm(steps, generator=generator).to(device)
    return order.tensor_split(minibatch_count(steps, batch_size))


def cut_into_sequences(next_step: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """[sequences, length] steps, padded with NO_ROW. `next_step` links each to its agent's next."""
    links = np.append(next_step, NO_ROW)  # so that NO_ROW, which is -1, leads to itself
    at = np.setdiff1d(np.arange(len(next_step)), next_step)  # the first step of each chain
    pieces = []
    while len(at):
        piece = np.empty((len(at), length), np.int64)
        for time in range(length):
            piece[:, time], at = at, links[at]
        pieces.append(piece)
        at = at[at != NO_ROW]
    return np.concatenate(pieces)


def minibatch_sequences(
    sequences: NDArray[np.int64], batch_size: int | None, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Every sequence once. A minibatch is its rows, and `running`, both as `Memory` has them."""
    lengths = (sequences != NO_ROW).sum(axis=1)
    count = min(minibatch_count(int(lengths.sum()), batch_size), len(sequences))
    order = torch.randperm(len(sequences), generator=generator).numpy()
    for chosen in np.array_split(order, count):
        by_time = sequences[chosen[np.argsort(-lengths[chosen], kind="stable")]].T
        present = by_time != NO_ROW
        running = present.sum(axis=1)
        yield torch.from_numpy(by_time[present]), torch.from_numpy(running[running > 0])
