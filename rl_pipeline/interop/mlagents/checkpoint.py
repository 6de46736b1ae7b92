"""A checkpoint that mlagents-learn wrote: finding it, and what its tensors say of its network.

The file holds no settings, so the network is read from the names and shapes of its weights.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import read_bytes
from rl_pipeline.envs.contract import ActionSpec
from rl_pipeline.interop.mlagents.network import ATTENTION, OBSERVATION_CLIP
from rl_pipeline.interop.mlagents.results import LATEST_CHECKPOINT
from rl_pipeline.models.visual import CONVOLUTIONS

Weights = dict[str, Tensor]

# The prefixes of its weights' names.
SENSORS = "network_body.processors."
OWN_EMBEDDING = "network_body.observation_encoder.x_self_encoder."
ATTENTION_BLOCK = "network_body.observation_encoder.rsa."
BODY = "network_body._body_endoder."  # so spelt
LSTM = "network_body.lstm.lstm."
GAUSSIAN = "action_model._continuous_distribution."
BRANCHES = "action_model._discrete_distribution.branches."
VALUE_HEADS = "value_heads.value_heads."
# What every one of ML-Agents' networks has, in our keys.
COMMON_SETTINGS: dict[str, Any] = {
    "encoder": None,
    "kernel_size": [],
    "stride": [],
    "activation": "silu",
    "critic_activation": None,
    "activate_encoder_output": True,
    "actor_head_layer_num": 0,
    "critic_head_layer_num": 0,
    "sigma_type": "independent",
    "bound_type": None,
}


class Layer(NamedTuple):
    """A dense layer or a convolution."""

    weight: Tensor  # [outputs, inputs, ...]
    bias: Tensor


def layers_under(weights: Weights, prefix: str) -> list[Layer]:
    """Those whose names start so, in the order in which they are numbered."""
    names = [name.removesuffix("weight") for name in weights if name.endswith(".weight")]
    chosen = [name for name in names if name.startswith(prefix)]
    chosen.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    return [Layer(weights[f"{name}weight"], weights[f"{name}bias"]) for name in chosen]


class HiddenLayers(NamedTuple):
    """The layers after the encoders."""

    # With a hypernetwork, the last one's weight is its generator's: [outputs, inputs, 1 + hidden],
    # with the generator's own bias first.
    in_order: list[Layer]
    hypernetwork: list[Layer]  # its hidden layers, if there is one


def hidden_layers(weights: Weights) -> HiddenLayers:
    layers = layers_under(weights, BODY)
    if not layers:
        raise KeyError(BODY)
    generated = [name.partition("hypernet.")[0] for name in weights if ".hypernet." in name]
    if not generated:
        return HiddenLayers(layers, [])
    *plain, first, second, generator = layers
    bias = weights[f"{generated[0]}bias"]
    table = torch.cat([generator.bias[:, None], generator.weight], dim=1)
    last = Layer(table.unflatten(0, (-1, len(bias))).transpose(0, 1), bias)
    return HiddenLayers([*plain, last], [first, second])


def checkpoints_in(folder: Path) -> list[Path]:
    """The latest one of a behaviour's folder, or of each behaviour in a run's folder."""
    own = folder / LATEST_CHECKPOINT
    return [own] if own.is_file() else sorted(folder.glob(f"*/{LATEST_CHECKPOINT}"))


def is_mlagents_checkpoint(content: Any) -> bool:
    return isinstance(content, Mapping) and "Policy" in content and "global_step" in content


class MLAgentsCheckpoint:
    """The content of such a file, whose network is of a kind that we can load."""

    def __init__(self, content: Mapping[str, Any], path: Path) -> None:
        self.path = path
        self.actor = self._weights_in(content["Policy"])
        if any("q_network" in str(name) for name in content):
            raise UserError(f"{path} is from ML-Agents' SAC, whose weights cannot be loaded.")
        critic = self._weights_in(content.get("Optimizer:critic", {}))
        # POCA's critic attends to a whole group, and has no counterpart here.
        self.critic = critic if any(name.startswith(BODY) for name in critic) else None
        try:
            [steps] = self._weights_in(content["global_step"]).values()
            self.env_steps = max(int(steps), 0)
            self.action = self._action_spec()
            self.model_settings = self._model_settings()
        except (KeyError, IndexError, ValueError, RuntimeError) as error:
            raise self.unknown_layout(error) from error

    def unknown_layout(self, error: Exception) -> UserError:
        return UserError(
            f"{self.path} is damaged, or its network is not laid out as in mlagents 1.1"
            f" ({type(error).__name__}: {error})."
        )

    @property
    def image_sensors(self) -> list[int]:
        """The numbers of the sensors that have a visual encoder."""
        return self._sensors_with("dense")

    @property
    def buffer_sensors(self) -> list[int]:
        return self._sensors_with("self_ent_encoder")

    def _sensors_with(self, layer: str) -> list[int]:
        pattern = re.compile(rf"{re.escape(SENSORS)}(\d+)\.{layer}\.")
        return sorted({int(found[1]) for name in self.actor if (found := pattern.match(name))})

    def lessons(self) -> dict[str, int] | None:
        """Each environment parameter's lesson. None if the run was killed before it said."""
        path = self.path.resolve().parent.parent / "run_logs" / "training_status.json"
        if not path.is_file():
            return None
        try:
            status = json.loads(read_bytes(path))
            noted = {name: each for name, each in status.items() if "lesson_num" in each}
            return {name: int(each["lesson_num"]) for name, each in noted.items()}
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Without it, a run starts from the first lessons."
            ) from error

    def _weights_in(self, entry: Any) -> Weights:
        if not isinstance(entry, Mapping) or not all(
            isinstance(name, str) and isinstance(each, Tensor) for name, each in entry.items()
        ):
            raise UserError(f"{self.path} is damaged: a network in it is not a table of tensors.")
        for name, tensor in entry.items():
            if not tensor.isfinite().all():
                raise UserError(f"{self.path} has NaN or infinity in {name}: its run diverged.")
        return {name: tensor.detach() for name, tensor in entry.items()}

    def _action_spec(self) -> ActionSpec:
        continuous = sum(len(layer.bias) for layer in layers_under(self.actor, f"{GAUSSIAN}mu."))
        branches = tuple(len(layer.bias) for layer in layers_under(self.actor, BRANCHES))
        return ActionSpec(continuous, branches)

    def _model_settings(self) -> dict[str, Any]:
        """The `model` keys that it decides. Those that have no bearing on it are left out."""
        actor = self.actor
        hidden = hidden_layers(actor)
        settings = COMMON_SETTINGS | {
            "encoder_hidden_size_list": [len(layer.bias) for layer in hidden.in_order],
            "share_encoder": any(name.startswith(VALUE_HEADS) for name in actor),
            "memory_size": 0,
        }
        if f"{LSTM}weight_hh_l0" in actor:
            settings["memory_size"] = 2 * actor[f"{LSTM}weight_hh_l0"].shape[1]
            settings["memory_wiring"] = "serial"
        if hidden.hypernetwork:
            settings["goal_conditioning_type"] = "hyper"
        if self.buffer_sensors:
            settings |= ATTENTION
        images = self.image_sensors
        if images:
            settings["vis_encode_type"] = self._visual_encoder(images[0])
        if any(".normalizer." in name for name in actor):
            settings |= {"obs_norm": True, "obs_clip": OBSERVATION_CLIP}
        elif self.vector_size:
            settings["obs_norm"] = False
        return settings

    @property
    def vector_size(self) -> int:
        """The values in all of its vector observations."""
        outputs, inputs = hidden_layers(self.actor).in_order[0].weight.shape[:2]
        attention = sum(len(each.bias) for each in layers_under(self.actor, ATTENTION_BLOCK)[:1])
        return inputs - attention - outputs * len(self.image_sensors)

    def _visual_encoder(self, sensor: int) -> str:
        if f"{SENSORS}{sensor}.sequential.0.weight" in self.actor:
            return "resnet"
        layers = layers_under(self.actor, f"{SENSORS}{sensor}.conv_layers.")
        found = [(len(layer.bias), layer.weight.shape[-1]) for layer in layers]
        for kind, convolutions in CONVOLUTIONS.items():
            if found == [(channels, kernel) for channels, kernel, _ in convolutions]:
                return kind
        raise ValueError(f"no vis_encode_type has the channels and kernels {found}")
