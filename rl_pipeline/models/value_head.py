"""A critic's output layer, in units that can follow its returns."""

import torch
from torch import Tensor, nn

from rl_pipeline.models.normaliser import Normaliser

MIN_RETURN_STD = 0.01  # so that a constant return does not blow the critic's targets up


class ValueHead(nn.Module):
    """A further output of a critic, for one reward signal. It starts by giving 0."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.output = nn.Linear(inputs, 1)
        self.value_scale = Normaliser((), MIN_RETURN_STD)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(features).squeeze(1)

    def rescale_values(self, returns: Tensor) -> None:
        rescale_output(self.output, self.value_scale, returns)


@torch.no_grad()
def rescale_output(output: nn.Linear, scale: Normaliser, returns: Tensor) -> None:
    """Fit a critic's units to these returns too, without changing any value that it gives.

    This is PopArt (van Hasselt et al., 2016). Were the values left to stretch with their units, so
    would the bootstrapped returns, which would stretch the units again.
    """
    was_fitted = scale.count > 0
    old_mean = scale.mean.clone()
    old_std = scale.std
    scale.update(returns)
    if was_fitted:  # a new critic's values are not worth keeping
        output.weight *= old_std / scale.std
        output.bias.copy_(scale(output.bias * old_std + old_mean))
