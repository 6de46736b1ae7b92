"""ML-Agents' visual encoders, which `model.vis_encode_type` names."""

import logging
from collections.abc import Mapping

from torch import Tensor, nn

from rl_pipeline.config.model_schema import VisualEncoder
from rl_pipeline.envs.contract import PartSpec
from rl_pipeline.models.encoders import Convolution, ImageTower, convolution_layers
from rl_pipeline.models.pictures import Layout, layout_of

CONVOLUTIONS: dict[VisualEncoder, list[Convolution]] = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}
RESNET_CHANNELS = (16, 32, 32)
SMALLEST_SIDE = {"nature_cnn": 36, "simple": 20, "resnet": 15, "match3": 5, "fully_connected": 1}

logger = logging.getLogger(__name__)


class ResidualBlock(nn.Module):
    """Two convolutions whose output is added to their input, as in IMPALA's network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, image: Tensor) -> Tensor:
        return image + self.layers(image)


def is_image(part: PartSpec) -> bool:
    return len(part.shape) >= 3 and all(part.shape) and not part.is_buffer


def find_images(
    parts: Mapping[str, PartSpec], kind: VisualEncoder, image_layout: str
) -> dict[str, Layout]:
    """The images that are large enough for this encoder. There may be none."""
    layouts = {
        name: layout_of(parts[name], image_layout) for name in parts if is_image(parts[name])
    }
    images = {}
    for name, layout in layouts.items():
        side = min(layout.height, layout.width)
        if side >= SMALLEST_SIDE[kind]:
            images[name] = layout
        else:
            fitting = next(other for other in SMALLEST_SIDE if side >= SMALLEST_SIDE[other])
            logger.info(
                f"{name} is {layout.height} x {layout.width}, which is too small for"
                f" vis_encode_type {kind}, so it is flattened. {fitting} would fit it."
            )
    return images


def visual_tower(kind: VisualEncoder, layout: Layout, width: int) -> ImageTower:
    """The encoder of one image, with `width` outputs."""
    if kind == "resnet":
        return ImageTower(layout, _resnet_layers(layout.channels), dense=(width, "relu"))
    layers = convolution_layers(layout.channels, CONVOLUTIONS[kind], "leaky_relu")
    return ImageTower(layout, layers, dense=(width, "leaky_relu"))


def _resnet_layers(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in RESNET_CHANNELS:
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, stride=2)]
        layers += [ResidualBlock(width), ResidualBlock(width)]
        channels = width
    return [*layers, nn.SiLU()]
