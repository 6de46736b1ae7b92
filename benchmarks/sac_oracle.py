"""Store what Stable-Baselines3's SAC makes of one batch, for tests/test_sac.py to compare with.

SB3_PYTHON benchmarks/sac_oracle.py
"""

import json
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from sb3_oracle import OUT, listed
from stable_baselines3.common.type_aliases import ReplayBufferSamples

STEPS, SIZE, ACTIONS = 12, 3, 2
GRADIENT_STEPS = 3  # on the same batch, so that the later ones rest on each optimizer and on tau
SETTINGS = {"learning_rate": 0.02, "tau": 0.3, "gamma": 0.9, "ent_coef": "auto_0.4"}


class Shapes(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (SIZE,))
    action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,))


def measure() -> dict[str, Any]:
    model = sb3.SAC("MlpPolicy", Shapes(), policy_kwargs={"net_arch": [5, 4]}, seed=0, **SETTINGS)
    model.set_logger(sb3.common.logger.Logger(None, []))
    weights = dict(model.policy.named_parameters())
    for weight in weights.values():  # so that the targets differ from the critics
        weight.data += 0.2 * torch.randn_like(weight)
    batch = {
        "observations": torch.randn(STEPS, SIZE),
        "actions": 2 * torch.rand(STEPS, ACTIONS) - 1,
        "next_observations": torch.randn(STEPS, SIZE),
        "dones": (torch.arange(STEPS)[:, None] % 3 == 0).float(),
        "rewards": torch.randn(STEPS, 1),
    }
    noise = torch.randn(2 * GRADIENT_STEPS, STEPS, ACTIONS)
    case = {key: listed(each) for key, each in (batch | {"noise": noise}).items()}
    case["before"] = {key: listed(weight) for key, weight in weights.items()}
    case["logged"] = []
    with (
        patch.object(model.replay_buffer, "sample", return_value=ReplayBufferSamples(**batch)),
        patch("torch.distributions.normal._standard_normal", side_effect=list(noise)),
    ):
        for _ in range(GRADIENT_STEPS):
            model.train(1, STEPS)
            case["logged"].append({k: float(v) for k, v in model.logger.name_to_value.items()})
    case["after"] = {key: listed(weight) for key, weight in weights.items()}
    return {"stable_baselines3": sb3.__version__} | case


if __name__ == "__main__":
    OUT.with_name("sac_oracle.json").write_text(json.dumps(measure()) + "\n")
