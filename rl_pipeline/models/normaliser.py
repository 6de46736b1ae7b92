"""Running statistics, kept as buffers so that they are saved and exported with the weights."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

ROWS_AT_ONCE = 256


class Moments(NamedTuple):
    """The size, mean and variance of a sample."""

    size: int
    mean: Tensor
    variance: Tensor


def moments_of(batch: Tensor) -> Moments:
    """Over the first axis of [N, *shape]."""
    if batch.is_floating_point():
        mean = batch.mean(dim=0)
        return Moments(len(batch), mean, (batch - mean).square_().mean(dim=0))
    pieces = batch.split(ROWS_AT_ONCE)  # as floats, a rollout of bytes would take four times more
    mean = reduce(torch.add, (piece.float().sum(dim=0) for piece in pieces)) / len(batch)
    squares = reduce(torch.add, ((piece - mean).square_().sum(dim=0) for piece in pieces))
    return Moments(len(batch), mean, squares / len(batch))


def pooled_moments(samples: Sequence[Moments]) -> Moments:
    """Of all these samples together, worked out in float64."""
    size = sum(each.size for each in samples)
    shares = [each.size / max(size, 1) for each in samples]
    weighted = list(zip(shares, samples, strict=True))
    mean = reduce(torch.add, (share * each.mean.double() for share, each in weighted))
    spreads = (
        share * (each.variance.double() + (each.mean - mean) ** 2) for share, each in weighted
    )
    return Moments(size, mean.float(), reduce(torch.add, spreads).float())


class Normaliser(nn.Module):
    """Standardises by the mean and std of all it has been shown. Until then it changes nothing."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...], min_std: float, limit: float | None = None) -> None:
        super().__init__()
        self.min_std = min_std
        self.limit = limit
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt().clamp(min=self.min_std)

    @property
    def is_identity(self) -> bool:
        """Whether a normaliser of one number still leaves it as it is."""
        return self.mean.item() == 0 and self.variance.item() == 1

    def forward(self, values: Tensor) -> Tensor:
        standard = (values - self.mean) / self.std
        return standard if self.limit is None else standard.clamp(-self.limit, self.limit)

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.std + self.mean

    def update(self, batch: Tensor) -> None:
        self.merge(moments_of(batch.detach()))

    def merge(self, seen: Moments) -> None:
        """Chan's formula for the variance of two samples together."""
        size, mean, variance = seen
        share = size / int(self.count.add_(size))
        gap = mean.to(self.mean.device) - self.mean
        self.mean.add_(gap, alpha=share)
        self.variance.lerp_(variance.to(gap.device), share)
        self.variance.addcmul_(gap, gap, value=share * (1 - share))
