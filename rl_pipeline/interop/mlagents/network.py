"""ML-Agents' `network_settings` as our `model` keys."""

import math
from typing import Any

from rl_pipeline.interop.mlagents.trainer_schema import Network


def model_settings(network: Network, shared_critic: bool) -> dict[str, Any]:
    layer_count = max(network.num_layers, 1)  # ML-Agents always builds the first
    return {
        "encoder_hidden_size_list": [network.hidden_units] * layer_count,
        "activation": "silu",
        "share_encoder": shared_critic,
        "obs_norm": network.normalize,
        # ML-Agents samples with a std of 1, and then divides the action by 3.
        "initial_log_std": round(math.log(1 / 3), 4),
        **({} if network.memory is None else network.memory.model_dump()),
    }
