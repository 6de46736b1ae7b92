"""Store what ML-Agents' reward models make of some steps, for tests/test_signal_oracle.py.

$MLAGENTS_PYTHON benchmarks/signal_oracle.py
"""

import json
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlagents.trainers
import numpy as np
import torch
from mlagents.trainers import settings
from mlagents.trainers.buffer import AgentBuffer, BufferKey
from mlagents.trainers.torch_entities.components.reward_providers import (
    create_reward_provider,
    gail_reward_provider,
)
from mlagents.trainers.trajectory import ObsUtil
from mlagents_envs import base_env

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

import oracle_inputs as inputs  # noqa: E402

SENSOR = base_env.ObservationSpec(
    (inputs.SIZE,), (base_env.DimensionProperty.NONE,), base_env.ObservationType.DEFAULT, "vector"
)
SPEC = base_env.BehaviorSpec([SENSOR], base_env.ActionSpec(inputs.CONTINUOUS, inputs.BRANCHES))


def buffer_of(seed: int, scored: str = "before") -> AgentBuffer:
    steps = inputs.draw_steps(seed)
    buffer = AgentBuffer()
    buffer[ObsUtil.get_name_at(0)].extend(steps[scored])
    buffer[ObsUtil.get_name_at_next(0)].extend(steps["after"])
    buffer[BufferKey.CONTINUOUS_ACTION].extend(steps["continuous"])
    buffer[BufferKey.DISCRETE_ACTION].extend(steps["discrete"])
    buffer[BufferKey.MASKS].extend([1.0] * inputs.STEPS)
    buffer[BufferKey.DONE].extend([0.0] * inputs.STEPS)
    return buffer


def provider_for(case: str, expert: AgentBuffer) -> Any:
    kind = settings.RewardSignalType(case.split()[0])
    options = inputs.CASES[case] | ({"demo_path": ""} if kind.value == "gail" else {})
    network = settings.NetworkSettings(hidden_units=inputs.WIDTH)
    chosen = kind.to_settings()(strength=1e-9, network_settings=network, **options)  # so no clip
    expert.sample_mini_batch = lambda *_: expert
    with patch.object(gail_reward_provider, "demo_to_buffer", return_value=(None, expert)):
        return create_reward_provider(kind, SPEC, chosen)


def measure(case: str, seed: int) -> dict[str, Any]:
    provider = provider_for(case, buffer_of(seed + 100))
    weights = {
        f"{module}/{name}": weight
        for module, network in provider.get_modules().items()
        for name, weight in network.named_parameters()
    }
    shapes = {name: list(weight.shape) for name, weight in weights.items()}
    for name, drawn in inputs.draw_weights(shapes, seed).items():
        weights[name].data = torch.tensor(inputs.KL_WEIGHT if name.endswith("_beta") else drawn)

    # Its RND scores the observation before the action, and ours the one after.
    steps = buffer_of(seed, "after" if case == "rnd" else "before")
    provider._has_updated_once = True  # until then, curiosity gives 0
    reward = provider.evaluate(steps).tolist()
    with (
        patch("torch.rand", lambda shape: torch.full(shape, inputs.SHARE)),
        patch("torch.randn_like", lambda like: torch.full_like(like, inputs.NOISE)),
    ):
        statistics = provider.update(steps)
    squares = [
        float(each.grad.square().sum()) for each in weights.values() if each.grad is not None
    ]
    return {
        "shapes": shapes,
        "reward": reward,
        "statistics": {name: float(value) for name, value in statistics.items()},
        "gradient_norm": float(np.sqrt(sum(squares))),
    }


if __name__ == "__main__":
    stored: dict[str, Any] = {"mlagents": mlagents.trainers.__version__}
    for case in inputs.CASES:
        measured = [measure(case, seed) for seed in inputs.SEEDS]
        shapes, *_ = [each.pop("shapes") for each in measured]
        stored[case] = {"shapes": shapes, "seeds": measured}
    (TESTS / "data/signal_oracle.json").write_text(json.dumps(stored) + "\n")
