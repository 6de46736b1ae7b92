"""The weights of an mlagents-learn checkpoint, rearranged for the policy that its settings give."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.interop.mlagents.checkpoint import (
    ATTENTION_BLOCK,
    BRANCHES,
    GAUSSIAN,
    LSTM,
    OWN_EMBEDDING,
    SENSORS,
    VALUE_HEADS,
    Layer,
    MLAgentsCheckpoint,
    Weights,
    hidden_layers,
    layers_under,
)
from rl_pipeline.interop.mlagents.network import ACTION_SCALE
from rl_pipeline.models.architecture import ENTITIES
from rl_pipeline.models.encoders import ImageTower
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.visual import is_image

EXTRINSIC_HEAD = f"{VALUE_HEADS}extrinsic."
LEAST_ENTITY_SQUARE = 0.01  # it takes an entity that is nearer the origin for padding


class _MisfitError(Exception):
    """A way in which the game is not the one that the checkpoint was trained on."""


def has_usable_critic(checkpoint: MLAgentsCheckpoint) -> bool:
    """Whether its critic of the game's reward carries over whole. Ours has no LSTM of its own."""
    settings = checkpoint.model_settings
    has_own_lstm = settings["memory_size"] > 0 and not settings["share_encoder"]
    return f"{EXTRINSIC_HEAD}weight" in (checkpoint.critic or {}) and not has_own_lstm


def convert_weights(checkpoint: MLAgentsCheckpoint, policy: Policy) -> Weights:
    """A whole `state_dict` for the policy, which is left as it is."""
    try:
        _check_sensors_and_actions(checkpoint, policy)
        weights = _actor(checkpoint, policy) | _critic(checkpoint, policy)
        return weights | _normalisers(checkpoint.actor, policy)
    except _MisfitError as misfit:
        raise UserError(
            f"{checkpoint.path} does not fit this game: {misfit}. The game has {policy.spec}."
        ) from None
    except (KeyError, IndexError, ValueError, RuntimeError) as error:
        raise checkpoint.unknown_layout(error) from error


def _check_sensors_and_actions(checkpoint: MLAgentsCheckpoint, policy: Policy) -> None:
    if checkpoint.action != policy.spec.action:
        raise _MisfitError(f"it has {checkpoint.action} actions")
    parts = policy.spec.observations
    images = checkpoint.image_sensors
    buffers = checkpoint.buffer_sensors
    for kind, sensors in (("an image", images), ("a buffer", buffers)):
        if sensors and sensors[-1] >= len(parts):
            raise _MisfitError(f"it has {kind} as sensor {sensors[-1]}, counting from 0")
    for index, (name, part) in enumerate(parts.items()):
        if index in images and name not in policy.pictures:
            wanted = "a larger image" if is_image(part) else "an image"
            raise _MisfitError(f"it has {wanted} as {name}")
        if index in buffers and not part.is_buffer:
            raise _MisfitError(f"it has a buffer as {name}")
        if index not in images + buffers and len(part.shape) != 1:
            raise _MisfitError(f"it has no image or buffer as {name}")
    size = sum(part.shape[0] for part in parts.values() if len(part.shape) == 1)
    if size != checkpoint.vector_size:
        raise _MisfitError(f"its vector observations have {checkpoint.vector_size} values in all")
    if hidden_layers(checkpoint.actor).hypernetwork and not policy.architecture.goals:
        raise _MisfitError("it has a goal sensor")


def _actor(checkpoint: MLAgentsCheckpoint, policy: Policy) -> Weights:
    theirs = checkpoint.actor
    weights = body_weights(theirs, policy.spec, policy.actor_body, "actor_body")
    if policy.recurrence is not None:
        for name in policy.recurrence.lstm.state_dict():
            weights[f"recurrence.lstm.{name}"] = theirs[f"{LSTM}{name}"]

    # Our one output layer gives the means, in the game's units, and then each branch's logits.
    heads = layers_under(theirs, BRANCHES)
    weights["log_std"] = torch.zeros(0)
    for mean in layers_under(theirs, f"{GAUSSIAN}mu."):
        heads.insert(0, Layer(mean.weight / ACTION_SCALE, mean.bias / ACTION_SCALE))
        weights["log_std"] = theirs[f"{GAUSSIAN}log_sigma"][0] - math.log(ACTION_SCALE)
    weights["actor_head.0.weight"] = torch.cat([head.weight for head in heads])
    weights["actor_head.0.bias"] = torch.cat([head.bias for head in heads])
    return weights


def _critic(checkpoint: MLAgentsCheckpoint, policy: Policy) -> Weights:
    """What does not carry over starts from trained features, and a head that gives 0."""
    theirs = checkpoint.critic or checkpoint.actor
    weights = {}
    if policy.critic_body is not None:
        weights = body_weights(theirs, policy.spec, policy.critic_body, "critic_body")
    is_usable = has_usable_critic(checkpoint)
    for name, ours in policy.critic_head[0].state_dict().items():
        head = theirs[f"{EXTRINSIC_HEAD}{name}"] if is_usable else torch.zeros_like(ours)
        weights[f"critic_head.0.{name}"] = head
    # Its values are in the reward's own units. With a count, PopArt keeps them as the units move.
    weights["value_scale.mean"] = torch.tensor(0.0)
    weights["value_scale.variance"] = torch.tensor(1.0)
    weights["value_scale.count"] = torch.tensor(int(is_usable))
    return weights


def body_weights(theirs: Weights, spec: EnvSpec, body: nn.Sequential, prefix: str) -> Weights:
    """The encoders and the hidden layers. `body` may take further inputs after the encoder's."""
    encoder: Any = body[0]
    # It joins the sensors in their order, whereas we put the images first.
    names = [name for name in (*spec.observations, ENTITIES) if name in encoder.sizes]

    def reordered(layer: Layer, names: list[str]) -> Layer:
        sizes = [encoder.sizes[name] for name in names]
        *pieces, further = layer.weight.split([*sizes, layer.weight.shape[1] - sum(sizes)], dim=1)
        columns = dict(zip(names, pieces, strict=True))
        ours = [columns[name] for name in encoder.sizes if name in columns]
        return Layer(torch.cat([*ours, further], dim=1), layer.bias)

    towers = [module for module in encoder.modules() if isinstance(module, ImageTower)]
    images = [index for index, part in enumerate(spec.observations.values()) if is_image(part)]
    layers = []
    for index, tower in zip(images, towers, strict=True):
        layers += _tower_layers(theirs, index, tower)
    if ENTITIES in names:
        layers += [reordered(each, names[:-1]) for each in layers_under(theirs, OWN_EMBEDDING)]
        layers += _attention_layers(theirs, spec)

    (first, *others), hypernetwork = hidden_layers(theirs)
    layers += [reordered(first, names), *others]
    tensors = [tensor for layer in layers for tensor in layer]
    if hypernetwork:
        table = tensors.pop(-2).transpose(0, 1).flatten(0, 1)
        tensors += [*hypernetwork[0], *hypernetwork[1], table[:, 1:], table[:, 0]]
    # The body's own weights come in the same order.
    return dict(zip(body.state_dict(prefix=f"{prefix}."), tensors, strict=True))


def _attention_layers(theirs: Weights, spec: EnvSpec) -> list[Layer]:
    """Each buffer's embedding, and then the block."""
    layers = []
    for index, part in enumerate(spec.observations.values()):
        if part.is_buffer:
            layers += layers_under(theirs, f"{SENSORS}{index}.self_ent_encoder.")
    for name in ("q", "k", "v", "out"):
        layers += layers_under(theirs, f"{ATTENTION_BLOCK}fc_{name}.")
    return layers


def _tower_layers(theirs: Weights, index: int, tower: ImageTower) -> list[Layer]:
    sensor = f"{SENSORS}{index}."
    convolutions = layers_under(theirs, f"{sensor}conv_layers.")
    convolutions += layers_under(theirs, f"{sensor}sequential.")  # a ResNet's
    [dense] = layers_under(theirs, f"{sensor}dense.")
    if convolutions and (channels := convolutions[0].weight.shape[1]) != tower.shape[0]:
        raise _MisfitError(f"the channels of its sensor {index} number {channels}")
    if dense.weight.shape[1] != math.prod(tower.map_shape):
        raise _MisfitError(f"the image of its sensor {index} has another size")
    # It flattens the feature map channels first, and we channels last.
    weight = dense.weight.unflatten(1, tower.map_shape).permute(0, 2, 3, 1).flatten(1)
    return [*convolutions, Layer(weight, dense.bias)]


def _normalisers(theirs: Weights, policy: Policy) -> Weights:
    """With their counts, so that a few new observations barely move them."""
    weights: dict[str, Tensor] = {}
    names = list(policy.spec.observations)
    for position, name in enumerate(policy.inputs.standardised):
        source = f"{SENSORS}{names.index(name)}.normalizer."
        shape = policy.spec.observations[name].shape
        if f"{source}running_mean" not in theirs:
            raise _MisfitError(f"it has no vector as {name}")
        mean = theirs[f"{source}running_mean"]
        if mean.shape != shape:
            raise _MisfitError(f"its {name} has {mean.numel()} values")
        count = theirs[f"{source}normalization_steps"]
        target = f"inputs.normalisers.{position}."
        weights[f"{target}mean"] = mean
        weights[f"{target}variance"] = theirs[f"{source}running_variance"] / count  # from a sum
        weights[f"{target}count"] = count.long()
    for name, tensor in policy.inputs.entity_scalers.state_dict().items():
        is_threshold = name.endswith("least_square")
        weights[f"inputs.entity_scalers.{name}"] = (
            torch.tensor(LEAST_ENTITY_SQUARE) if is_threshold else tensor
        )
    return weights
