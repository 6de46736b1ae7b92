"""From an observation's named parts to one vector."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from rl_pipeline.envs.contract import PartSpec
from rl_pipeline.models.normaliser import Normaliser

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}
HIDDEN_GAIN = math.sqrt(2)
OBSERVATION_LIMIT = 10.0  # in standard deviations

Parts = Mapping[str, Tensor]


class Encoder(Protocol):
    """A torch module that is built with `shapes`: each part's shape, without the batch axis."""

    output_size: int

    def __call__(self, parts: Parts, /) -> Tensor:
        """[N, output_size] from float parts: images in [0, 1], vectors standardised if obs_norm."""


class Flatten(nn.Module):
    """The default encoder: every part flattened, end to end."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__()
        self.sizes = {name: math.prod(shape) for name, shape in shapes.items() if all(shape)}
        self.output_size = sum(self.sizes.values())

    def forward(self, parts: Parts) -> Tensor:
        flat = [parts[name].reshape(-1, size) for name, size in self.sizes.items()]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)


class InputScaling(nn.Module):
    """Brings raw observations to a scale that a network can learn from."""

    def __init__(self, parts: Mapping[str, PartSpec], standardise: bool) -> None:
        super().__init__()
        self.images = [name for name, part in parts.items() if part.dtype == "uint8"]
        self.standardised = [name for name in parts if standardise and name not in self.images]
        # A list, since a ModuleDict forbids the dots in names such as "terrain_grid.terrain_type".
        self.normalisers = nn.ModuleList(
            Normaliser(parts[name].shape, min_std=1e-4, limit=OBSERVATION_LIMIT)
            for name in self.standardised
        )

    def forward(self, parts: Parts) -> Parts:
        scaled = dict(parts)
        for name in self.images:
            scaled[name] = parts[name].float() / 255
        for name, normaliser in zip(self.standardised, self.normalisers, strict=True):
            scaled[name] = normaliser(parts[name])
        return scaled

    def is_blank(self) -> bool:
        return any(normaliser.count == 0 for normaliser in self.normalisers)

    def update(self, parts: Parts) -> None:
        for name, normaliser in zip(self.standardised, self.normalisers, strict=True):
            assert isinstance(normaliser, Normaliser)
            normaliser.update(parts[name].to(normaliser.mean.device))


def linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def hidden_layers(inputs: int, widths: Sequence[int], activation: str) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [linear(inputs, width, HIDDEN_GAIN), ACTIVATIONS[activation]()]
        inputs = width
    return layers
