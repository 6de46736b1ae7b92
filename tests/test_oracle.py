"""One gradient step against Stable-Baselines3's, as benchmarks/sb3_oracle.py stored it."""

import json

import pytest
import torch
from helpers import REPOSITORY, clipped_gradients, on_backend, vector_spec
from pytest import approx  # noqa: PT013

from rl_pipeline import A2C, PPO, Policy
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.models.distribution import Action

CASES = json.loads((REPOSITORY / "tests/data/sb3_oracle.json").read_text())["cases"]
OUR_NAMES = {
    "mlp_extractor.policy_net.0": "actor_body.1",
    "mlp_extractor.value_net.0": "critic_body.1",
    "action_net": "actor_head.0",
    "value_net": "critic_head.0",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['algo']} {case['env']}")
def test_losses_gradients_and_the_step_equal_stable_baselines3s(case, backend, monkeypatch):
    is_gaussian, steps = "log_std" in case["before"], len(case["values"])
    spec = vector_spec(3, 1) if is_gaussian else vector_spec(4, branches=(2,))
    policy, weights = Policy(spec, encoder_hidden_size_list=[6], obs_norm=False), {}
    for name, values in case["before"].items():
        layer, _, kind = name.rpartition(".")
        weights[name] = policy.get_parameter(f"{OUR_NAMES[layer]}.{kind}" if layer else name)
        weights[name].data = torch.tensor(values).view_as(weights[name])
    taken, nothing = torch.tensor(case["actions"]).view(steps, 1), torch.empty(steps, 0)
    batch = Batch(
        {"observation": torch.tensor(case["observations"]).view(steps, -1)},
        None,
        Action(taken, nothing.long()) if is_gaussian else Action(nothing, taken.long()),
        *(torch.tensor(case[key]) for key in ("log_probs", "values", "advantages", "returns")),
    )
    learn = {"entropy_weight": 0.05, "value_weight": 0.7, "learning_rate": 1e-2}
    learn |= {"epoch_per_collect": 1, "clip_ratio": 0.1} if case["algo"] == "ppo" else {}
    algorithm = {"ppo": PPO, "a2c": A2C}[case["algo"]](policy, torch.Generator(), learn=learn)
    monkeypatch.setattr(algorithm, "make_batch", lambda rollout, reward: batch)  # as SB3 made it
    with on_backend(backend, algorithm):
        ours = algorithm.update(Rollout(spec, 0), Progress(0, 0))
        gradients = clipped_gradients(algorithm, ours)
    theirs = case["logged"]

    policy_loss = theirs.get("train/policy_loss", theirs.get("train/policy_gradient_loss"))
    assert ours["loss/policy"] == approx(policy_loss, rel=1e-4)
    assert ours["loss/value"] == approx(theirs["train/value_loss"], rel=1e-5)
    assert ours["policy/entropy"] == approx(-theirs["train/entropy_loss"], rel=1e-5)
    if case["algo"] == "ppo":
        assert 0 < ours["policy/clip_fraction"] == approx(theirs["train/clip_fraction"])
        assert ours["policy/approx_kl"] == approx(theirs["train/approx_kl"], rel=1e-4)
    for name, weight in weights.items():
        assert gradients[weight].tolist() == approx(case["gradients"][name], rel=1e-4, abs=1e-7)
        assert weight.flatten().tolist() == approx(case["after"][name], abs=1e-5)
