"""Which parts of an observation are pictures, and which of their axes holds the channels."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import PartSpec


class Layout(NamedTuple):
    """How a part is read as a picture. Any further leading axes, such as frames, are channels."""

    channels_last: bool
    channels: int
    height: int
    width: int
    reason: str

    def __str__(self) -> str:
        where = "last" if self.channels_last else "first"
        channels = f"{self.channels} channel{'s' * (self.channels != 1)}"
        return f"{self.height} x {self.width} with {channels}, channels {where} ({self.reason})"


def layout_of(part: PartSpec, setting: str) -> Layout:
    """`setting` is model.image_layout."""
    shape = part.shape
    if len(shape) == 2:
        channels_last = False
        reason = "it has two axes"
    elif part.is_legacy and setting == "auto":
        channels_last = shape[-1] < min(shape[-3:-1])
        reason = "as it was first trained"
    elif part.layout is not None:
        channels_last = part.layout == "channels_last"
        reason = "as the env says"
    elif setting != "auto":
        channels_last = setting == "channels_last"
        reason = "by model.image_layout"
    else:
        channels_last = _looks_channels_last(*shape[-3:])
        reason = "a guess from its shape; model.image_layout overrules it"
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    channels = math.prod(shape) // max(height * width, 1)
    return Layout(channels_last, channels, height, width, reason)


def _looks_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal axes are a square's sides. Failing that, the channels are the smaller end."""
    if middle in (first, last):
        return first == middle
    return last <= first


def find_pictures(
    parts: Mapping[str, PartSpec], kernels: Sequence[int], strides: Sequence[int], setting: str
) -> dict[str, Layout]:
    """The parts that are large enough for these convolutions."""
    smallest = 1
    for kernel, stride in zip(kernels[::-1], strides[::-1], strict=True):
        smallest = (smallest - 1) * stride + kernel
    layouts = {
        name: layout_of(parts[name], setting) for name in parts if len(parts[name].shape) > 1
    }
    pictures = {
        name: layout
        for name, layout in layouts.items()
        if min(layout.height, layout.width) >= smallest
    }
    if not pictures:
        shapes = ", ".join(f"{name} {list(part.shape)}" for name, part in parts.items())
        read_as = "".join(f" {name} was read as {layout}." for name, layout in layouts.items())
        raise UserError(
            f"The convolutions need an image of at least {smallest} x {smallest}, but the"
            f" observation is {shapes or 'only entities'}.{read_as} Use model=mlp, or a smaller"
            " model.kernel_size and stride."
        )
    return pictures
