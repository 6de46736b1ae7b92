"""Running statistics, kept as buffers so that they are saved and exported with the weights."""

import torch
from torch import Tensor, nn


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

    def forward(self, values: Tensor) -> Tensor:
        standard = (values - self.mean) / self.std
        return standard if self.limit is None else standard.clamp(-self.limit, self.limit)

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.std + self.mean

    @torch.no_grad()
    def update(self, batch: Tensor) -> None:
        """Merge in a batch [N, *shape], by Chan's formula for the variance of two samples."""
        self.count += len(batch)
        share = len(batch) / self.count
        mean = batch.mean(dim=0)
        variance = (batch - mean).square().mean(dim=0)
        gap = mean - self.mean
        self.mean += share * gap
        self.variance.lerp_(variance, share).add_(share * (1 - share) * gap.square())
