"""From an observation's named parts to one vector."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory
from rl_pipeline.envs.contract import PartSpec
from rl_pipeline.models.normaliser import Moments, Normaliser

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}
OBSERVATION_LIMIT = 10.0  # in standard deviations
MIN_OBSERVATION_STD = 1e-4
BYTES_A_WEIGHT = 32  # with its gradient, the optimiser's state and a checkpoint's copy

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


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Gymnasium's pictures are [height, width, RGB]; Atari's and Unity's lead with channels."""
    return len(shape) > 2 and shape[-1] < min(shape[-3:-1])


def image_sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[-3:-1] if has_channels_last(shape) else shape[-2:]


def find_images(
    parts: Mapping[str, PartSpec], kernels: Sequence[int], strides: Sequence[int]
) -> list[str]:
    """The parts that are large enough for these convolutions."""
    smallest = 1
    for kernel, stride in zip(kernels[::-1], strides[::-1], strict=True):
        smallest = (smallest - 1) * stride + kernel
    images = [
        name
        for name, part in parts.items()
        if len(part.shape) >= 2 and min(image_sides(part.shape)) >= smallest
    ]
    if not images:
        shapes = ", ".join(f"{name} {list(part.shape)}" for name, part in parts.items())
        raise UserError(
            f"The convolutions need an image of at least {smallest} x {smallest}, but the"
            f" observation is {shapes}. Use model=mlp, or a smaller model.kernel_size and stride."
        )
    return images


class ImageTower(nn.Module):
    """Convolutions over one image, whose stacked frames count as channels."""

    def __init__(
        self, shape: tuple[int, ...], layers: Sequence[tuple[int, int, int]], activation: str
    ) -> None:
        super().__init__()
        self.channels_last = has_channels_last(shape)
        sides = image_sides(shape)
        channels = math.prod(shape) // math.prod(sides)
        self.shape = (channels, *sides)
        self.layers = nn.Sequential()
        for width, kernel, stride in layers:
            self.layers.append(nn.Conv2d(channels, width, kernel, stride))
            saves_a_copy = activation == "relu"
            self.layers.append(nn.ReLU(inplace=True) if saves_a_copy else ACTIVATIONS[activation]())
            channels, sides = width, tuple((side - kernel) // stride + 1 for side in sides)
        self.output_size = channels * math.prod(sides)

    def forward(self, image: Tensor) -> Tensor:
        if self.channels_last:
            axes = list(range(image.dim()))
            image = image.permute(*axes[:-3], axes[-1], *axes[-3:-1])
        # This layout is 40% faster on a CPU.
        image = image.reshape(-1, *self.shape).contiguous(memory_format=torch.channels_last)
        return self.layers(image).permute(0, 2, 3, 1).reshape(-1, self.output_size)


class Convolutions(nn.Module):
    """A tower for each image, and then the other parts flattened."""

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        images: Sequence[str],
        layers: Sequence[tuple[int, int, int]],  # (channels, kernel, stride)
        activation: str,
    ) -> None:
        super().__init__()
        self.images = images
        towers = [ImageTower(shapes[name], layers, activation) for name in images]
        self.towers = nn.ModuleList(towers)
        self.rest = Flatten({name: shapes[name] for name in shapes if name not in images})
        self.output_size = sum(tower.output_size for tower in towers) + self.rest.output_size

    def forward(self, parts: Parts) -> Tensor:
        seen = [tower(parts[name]) for name, tower in zip(self.images, self.towers, strict=True)]
        if self.rest.output_size:
            seen.append(self.rest(parts))
        return seen[0] if len(seen) == 1 else torch.cat(seen, dim=1)


class InputScaling(nn.Module):
    """Brings raw observations to a scale that a network can learn from."""

    def __init__(self, parts: Mapping[str, PartSpec], standardised: Collection[str]) -> None:
        super().__init__()
        self.images = [name for name, part in parts.items() if part.dtype == "uint8"]
        self.standardised = [name for name in standardised if name not in self.images]
        # A list, since a ModuleDict forbids the dots in names such as "terrain_grid.terrain_type".
        normalisers = [
            Normaliser(parts[name].shape, MIN_OBSERVATION_STD, OBSERVATION_LIMIT)
            for name in self.standardised
        ]
        self.normalisers = nn.ModuleList(normalisers)
        self.by_part = dict(zip(self.standardised, normalisers, strict=True))

    def forward(self, parts: Parts) -> Parts:
        scaled = dict(parts)
        for name in self.images:
            scaled[name] = parts[name].float().div_(255)
        for name, normaliser in self.by_part.items():
            scaled[name] = normaliser(parts[name])
        return scaled

    def is_blank(self) -> bool:
        return any(normaliser.count == 0 for normaliser in self.by_part.values())

    def merge(self, moments: Mapping[str, Moments]) -> None:
        for name, seen in moments.items():
            self.by_part[name].merge(seen)


def hidden_layers(inputs: int, widths: Sequence[int], activation: str) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in widths:
        size = BYTES_A_WEIGHT * inputs * width
        require_memory(
            size, f"A layer of {inputs:,} x {width:,}", "Lower the model's hidden sizes."
        )
        layers += [nn.Linear(inputs, width), ACTIVATIONS[activation]()]
        inputs = width
    return layers
