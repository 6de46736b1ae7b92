"""ML-Agents' `network_settings` as our `model` keys."""

import math
from typing import Any

from rl_pipeline.interop.mlagents.trainer_schema import Network

ACTION_SCALE = 3.0  # ML-Agents divides a continuous action by this on its way to the game
OBSERVATION_CLIP = 5.0
ATTENTION = {"entity_encoder": "attention", "attention_size": 128, "entity_norm": False}
CLIPPED_ACTIONS = {
    "sigma_type": "independent",
    "bound_type": None,
    "initial_log_std": round(-math.log(ACTION_SCALE), 4),  # its own std starts at 1
}
SQUASHED_ACTIONS = {
    "sigma_type": "conditioned",
    "bound_type": "squash",
    "initial_log_std": 0.0,
    "log_std_bounds": [-20.0, 2.0],
}


def model_settings(network: Network, shared_critic: bool, is_sac: bool = False) -> dict[str, Any]:
    """The keys that give ML-Agents' own architecture, which its checkpoints fit."""
    layer_count = max(network.num_layers, 1)  # ML-Agents always builds the first
    settings = {
        "encoder_hidden_size_list": [network.hidden_units] * layer_count,
        "vis_encode_type": network.vis_encode_type,
        "goal_conditioning_type": network.goal_conditioning_type,
        **ATTENTION,
        "activation": "silu",
        "weight_init": "fan_in",  # like its own; a small first layer learns more slowly
        "share_encoder": shared_critic,
        "obs_norm": network.normalize,
        "obs_clip": OBSERVATION_CLIP,
        **(SQUASHED_ACTIONS if is_sac else CLIPPED_ACTIONS),
    }
    if network.memory is not None:
        settings["memory_size"] = network.memory.memory_size
        settings["sequence_length"] = network.memory.sequence_length
        settings["memory_wiring"] = "serial"
    return settings
