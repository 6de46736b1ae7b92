"""Store what Stable-Baselines3 makes of one batch, for tests/test_oracle.py to compare with.

SB3_PYTHON benchmarks/sb3_oracle.py
"""

import json
from pathlib import Path
from typing import Any

import stable_baselines3 as sb3
import torch

OUT = Path(__file__).resolve().parents[1] / "tests/data/sb3_oracle.json"
STEPS = 48
SHARED = {"n_steps": STEPS, "ent_coef": 0.05, "vf_coef": 0.7, "learning_rate": 1e-2, "seed": 0}
CASES = {
    "ppo": (sb3.PPO, {"batch_size": STEPS, "n_epochs": 1, "clip_range": 0.1}),
    "a2c": (sb3.A2C, {"gae_lambda": 0.95}),
}


def listed(values: Any) -> list[float]:
    return [float(f"{value:.9g}") for value in values.flatten().tolist()]


def one_step(name: str, env_id: str) -> dict[str, Any]:
    kind, settings = CASES[name]
    model = kind("MlpPolicy", env_id, policy_kwargs={"net_arch": [6]}, **SHARED, **settings)
    _, callback = model._setup_learn(STEPS)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)
    buffer = model.rollout_buffer
    weights = dict(model.policy.named_parameters())
    columns = ("observations", "actions", "log_probs", "values", "advantages", "returns")
    case = {"algo": name, "env": env_id} | {key: listed(getattr(buffer, key)) for key in columns}
    for weight in weights.values():  # so that some ratios are clipped
        weight.data += 0.15 * torch.randn_like(weight)
    case["before"] = {key: listed(weight) for key, weight in weights.items()}
    model.train()
    case["gradients"] = {key: listed(weight.grad) for key, weight in weights.items()}
    case["after"] = {key: listed(weight) for key, weight in weights.items()}
    return case | {"logged": {key: float(each) for key, each in model.logger.name_to_value.items()}}


if __name__ == "__main__":
    cases = [one_step(name, env_id) for name in CASES for env_id in ("CartPole-v1", "Pendulum-v1")]
    OUT.parent.mkdir(exist_ok=True)
    OUT.write_text(json.dumps({"stable_baselines3": sb3.__version__, "cases": cases}) + "\n")
