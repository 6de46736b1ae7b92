"""The processes that train one policy together, as an algorithm and the loop see them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from rl_pipeline.backends.base import Metrics

Value = TypeVar("Value")


class Peers:
    """All of a run's processes. This class is for a run of one, which has nobody to talk to.

    Each process must make the same calls in the same order, since a call waits for all the others.
    """

    rank = 0  # this process's number. Process 0 leads: it evaluates, and writes the run's folder.
    size = 1
    seconds = 0.0  # spent in these calls so far

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """Process 0's value."""
        return value

    def sum(self, tensor: Tensor) -> Tensor:
        """Over the processes. The argument may be overwritten."""
        return tensor

    def note_progress(self) -> None:
        """Say that this process has not hung."""

    def join(self, rows: Tensor) -> Tensor:
        """Every process's rows [N, ...], end to end."""
        if self.size == 1:
            return rows
        return torch.cat(self.gather(rows.cpu().clone())).to(rows.device)  # a view pickles its base

    def average(self, gradients: Sequence[Tensor], metrics: Metrics, steps: int) -> Metrics:
        """Turn means over this process's `steps` into means over all processes' steps.

        The gradients change in place. It takes one message, and never waits for a GPU.
        """
        if self.size == 1:
            return metrics
        like = gradients[0]
        scalars: list[Any] = [*metrics.values(), 1.0]  # the last one counts the steps
        scalars = [each if torch.is_tensor(each) else like.new_full((), each) for each in scalars]
        flat = torch.cat([*(each.flatten() for each in gradients), torch.stack(scalars)])
        totals = self.sum(flat.mul_(steps))
        sizes = [each.numel() for each in gradients]
        *pieces, means = (totals[:-1] / totals[-1]).split([*sizes, len(metrics)])
        for gradient, piece in zip(gradients, pieces, strict=True):
            gradient.copy_(piece.view_as(gradient))
        return dict(zip(metrics, means.clone(), strict=True))  # a view would keep the whole alive


ALONE = Peers()
