"""Choosing an encoder for each part of an observation by its kind, and building a body on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.model_schema import ModelSettings
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import PartSpec
from rl_pipeline.models.attention import EntityAttention
from rl_pipeline.models.encoders import (
    ACTIVATIONS,
    Convolutions,
    Flatten,
    ImageTower,
    Parts,
    convolution_layers,
    hidden_layers,
    joined,
)
from rl_pipeline.models.goals import HyperLayer
from rl_pipeline.models.pictures import Layout, find_pictures
from rl_pipeline.models.scaling import InputScaling, Standardiser
from rl_pipeline.models.visual import find_images, visual_tower

VISUAL_WIDTH = 128  # of a visual encoder's output, where there is no hidden layer to follow
ENTITIES = ""  # among the names of the parts' codes, it stands for all of the entity lists


class WithEntities(nn.Module):
    """An encoder of the other parts, followed by attention over the entity lists."""

    def __init__(
        self, others: Flatten | Convolutions, lists: Mapping[str, tuple[int, ...]], width: int
    ) -> None:
        super().__init__()
        self.others = others
        self.attention = EntityAttention(lists, others.output_size, width)
        self.sizes = others.sizes | {ENTITIES: width}
        self.output_size = sum(self.sizes.values())

    def codes(self, parts: Parts) -> dict[str, Tensor]:
        codes = self.others.codes(parts)
        return codes | {ENTITIES: self.attention(parts, joined(codes) if codes else None)}

    def forward(self, parts: Parts) -> Tensor:
        return joined(self.codes(parts))


class GoalConditioned(nn.Sequential):
    """A body whose last layer's weights follow the goal. The goal is an ordinary input too."""

    goals: Sequence[str]

    def forward(self, parts: Parts) -> Tensor:
        encoder: Any
        encoder, *layers = self
        codes = encoder.codes(parts)
        goal = joined({name: codes[name] for name in self.goals})
        features = joined(codes)
        for layer in layers:
            features = layer(features, goal) if isinstance(layer, HyperLayer) else layer(features)
        return features


class Architecture:
    """How a model's settings read an observation. It builds any number of bodies that do so."""

    def __init__(self, parts: Mapping[str, PartSpec], model: ModelSettings) -> None:
        self._parts = parts
        self._model = model
        self.hidden_sizes = model.encoder_hidden_size_list[len(model.kernel_size) :]
        # A user's encoder is given every part as it is.
        ours = {n: part for n, part in parts.items() if model.encoder is None and all(part.shape)}
        attends = model.entity_encoder == "attention"
        conditions = model.goal_conditioning_type == "hyper" and bool(self.hidden_sizes)
        self.entities = [name for name, part in ours.items() if attends and part.is_buffer]
        self._others = {name: part for name, part in parts.items() if name not in self.entities}
        self.goals = [n for n in self._others if conditions and n in ours and parts[n].is_goal]
        self.pictures: dict[str, Layout] = {}  # the parts that are convolved
        if model.kernel_size:
            self.pictures = find_pictures(
                self._others, model.kernel_size, model.stride, model.image_layout
            )
        elif model.visual_encoder:
            self.pictures = find_images(self._others, model.visual_encoder, model.image_layout)

    @property
    def is_flat(self) -> bool:
        """Whether every part is only flattened, unless the user has an encoder."""
        return not (self.pictures or self.entities or self.goals)

    def describe(self) -> list[str]:
        """A sentence for each part that is more than a vector."""
        lines = [f"{name} is a picture of {layout}." for name, layout in self.pictures.items()]
        for name, part in self._parts.items() if self._model.encoder is None else ():
            if part.is_buffer:
                how = "read by attention" if name in self.entities else "flattened in its order"
                lines.append(f"{name} is a list of up to {part.shape[-2]} entities, {how}.")
            elif part.is_goal:
                how = "sets the last hidden layer's weights" if self.goals else "is a plain input"
                lines.append(f"{name} is a goal, which {how}.")
        return lines

    def new_scaling(
        self, measures_pictures: bool | None = None, standardiser: type[Standardiser] = Standardiser
    ) -> InputScaling:
        """By default, ML-Agents' visual encoders get their pictures as Unity scales them."""
        model = self._model
        scaled_whole = list(self.pictures)
        if model.encoder is not None:  # which is promised its images in [0, 1]
            scaled_whole = [name for name, part in self._parts.items() if part.dtype == "uint8"]
        if measures_pictures is None:
            measures_pictures = model.visual_encoder is None
        return InputScaling(
            self._parts,
            scaled_whole,
            model.obs_norm,
            model.image_layout,
            model.obs_clip,
            measures_pictures,
            self.entities,
            standardises_entities=model.obs_norm and model.entity_norm,
            standardiser=standardiser,
        )

    def new_encoder(self, activation: str) -> Any:
        """A module from scaled parts to [N, its output_size]."""
        model = self._model
        shapes = {name: part.shape for name, part in self._others.items()}
        if model.encoder is not None:
            own = build(model.encoder, "model.encoder", shapes=shapes)
            if not (isinstance(own, nn.Module) and hasattr(own, "output_size")):
                raise UserError("model.encoder must be a torch.nn.Module with an output_size.")
            return own
        towers = {name: self._tower(each, activation) for name, each in self.pictures.items()}
        encoder = Convolutions(shapes, towers) if towers else Flatten(shapes)
        lists = {name: self._parts[name].shape for name in self.entities}
        return WithEntities(encoder, lists, model.attention_size) if lists else encoder

    def new_body(self, activation: str, follows_goals: bool = True) -> tuple[nn.Sequential, int]:
        """The encoder and the hidden layers after it, and the width of their output."""
        encoder = self.new_encoder(activation)
        widths = [encoder.output_size, *self.hidden_sizes]
        body = nn.Sequential()
        if self.goals and follows_goals:
            goal_size = sum(encoder.sizes[name] for name in self.goals)
            layers = hidden_layers(widths[0], widths[1:-1], activation)
            layers += [HyperLayer(widths[-2], widths[-1], goal_size), ACTIVATIONS[activation]()]
            body = GoalConditioned()
            body.goals = self.goals
        else:
            layers = hidden_layers(widths[0], widths[1:], activation)
        kept = layers if self._model.activate_encoder_output else layers[:-1]
        return body.extend([encoder, *kept]), widths[-1]

    def _tower(self, layout: Layout, activation: str) -> ImageTower:
        model = self._model
        sizes = model.encoder_hidden_size_list
        if model.visual_encoder:
            return visual_tower(model.visual_encoder, layout, sizes[0] if sizes else VISUAL_WIDTH)
        convolutions = list(zip(sizes, model.kernel_size, model.stride, strict=False))
        return ImageTower(layout, convolution_layers(layout.channels, convolutions, activation))
