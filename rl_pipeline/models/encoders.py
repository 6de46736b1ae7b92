"""From an observation's named parts to one vector."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor, nn

from rl_pipeline.config.limits import require_memory
from rl_pipeline.models.pictures import Layout

ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,  # only in ML-Agents' visual encoders
}
BYTES_A_WEIGHT = 32  # with its gradient, the optimiser's state and a checkpoint's copy
LOWER_SIZES = "Lower the model's hidden sizes."

Parts = Mapping[str, Tensor]
Convolution = tuple[int, int, int]  # channels, kernel and stride


class Encoder(Protocol):
    """A torch module that is built with `shapes`: each part's shape, without the batch axis."""

    output_size: int

    def __call__(self, parts: Parts, /) -> Tensor:
        """[N, output_size] from float parts: bytes in [0, 1], floats standardised if obs_norm."""


class Flatten(nn.Module):
    """The default encoder: every part flattened, end to end."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__()
        self.sizes = {name: math.prod(shape) for name, shape in shapes.items() if all(shape)}
        self.output_size = sum(self.sizes.values())

    def codes(self, parts: Parts) -> dict[str, Tensor]:
        """Each part's columns of the output."""
        return {name: parts[name].reshape(-1, size) for name, size in self.sizes.items()}

    def forward(self, parts: Parts) -> Tensor:
        return joined(self.codes(parts))


class ImageTower(nn.Module):
    """Convolutions over one image, whose stacked frames count as channels, and any dense layer."""

    def __init__(
        self,
        layout: Layout,
        layers: Sequence[nn.Module],
        dense: tuple[int, str] | None = None,  # its width and activation
    ) -> None:
        super().__init__()
        self.channels_last = layout.channels_last
        self.shape = (layout.channels, layout.height, layout.width)
        self.layers = nn.Sequential(*layers)
        with torch.no_grad():  # [channels, height, width], found with a batch of no images
            self.map_shape = tuple(self.layers(torch.zeros(0, *self.shape)).shape[1:])
        self.output_size = self._map_size = math.prod(self.map_shape)
        self.dense = nn.Sequential()
        if dense is not None:
            self.output_size, activation = dense
            self.dense.extend(hidden_layers(self._map_size, [self.output_size], activation))

    def forward(self, image: Tensor) -> Tensor:
        if self.channels_last:
            axes = list(range(image.dim()))
            image = image.permute(*axes[:-3], axes[-1], *axes[-3:-1])
        # This layout is 40% faster on a CPU.
        image = image.reshape(-1, *self.shape).contiguous(memory_format=torch.channels_last)
        return self.dense(self.layers(image).permute(0, 2, 3, 1).reshape(-1, self._map_size))


class Convolutions(nn.Module):
    """A tower for each image, and then the other parts flattened."""

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], towers: Mapping[str, ImageTower]
    ) -> None:
        super().__init__()
        self.images = list(towers)
        self.towers = nn.ModuleList(towers.values())
        self.rest = Flatten({name: shapes[name] for name in shapes if name not in towers})
        # Each part's columns in the output, in their order.
        self.sizes = {name: tower.output_size for name, tower in towers.items()} | self.rest.sizes
        self.output_size = sum(self.sizes.values())

    def codes(self, parts: Parts) -> dict[str, Tensor]:
        towers = zip(self.images, self.towers, strict=True)
        return {name: tower(parts[name]) for name, tower in towers} | self.rest.codes(parts)

    def forward(self, parts: Parts) -> Tensor:
        return joined(self.codes(parts))


def is_exporting() -> bool:
    """Whether this pass is being traced, so that its shapes must not depend on its values."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def joined(codes: Parts) -> Tensor:
    """Side by side, with no copy where there is only one."""
    columns = list(codes.values())
    return columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)


def convolution_layers(
    channels: int, convolutions: Sequence[Convolution], activation: str
) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width, kernel, stride in convolutions:
        size = BYTES_A_WEIGHT * channels * width * kernel**2
        require_memory(size, f"A convolution of {channels:,} x {width:,}", LOWER_SIZES)
        layers.append(nn.Conv2d(channels, width, kernel, stride))
        saves_a_copy = activation == "relu"
        layers.append(nn.ReLU(inplace=True) if saves_a_copy else ACTIVATIONS[activation]())
        channels = width
    return layers


def hidden_layers(inputs: int, widths: Sequence[int], activation: str) -> list[nn.Module]:
    shapes = list(pairwise([inputs, *widths]))
    if shapes:
        largest = " x ".join(f"{side:,}" for side in max(shapes, key=math.prod))
        what = f"A layer of {largest}" + f" and {len(shapes) - 1:,} more" * (len(shapes) > 1)
        require_memory(BYTES_A_WEIGHT * sum(map(math.prod, shapes)), what, LOWER_SIZES)
    layers: list[nn.Module] = []
    for shape in shapes:
        layers += [nn.Linear(*shape), ACTIVATIONS[activation]()]
    return layers
