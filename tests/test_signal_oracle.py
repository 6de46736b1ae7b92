"""Our reward models against values stored from ML-Agents' own, on the same weights and steps.

benchmarks/signal_oracle.py stores them.
"""

import json
from pathlib import Path

import oracle_inputs as inputs
import pytest
import torch
from helpers import vector_spec
from pytest import approx  # noqa: PT013
from reward_models import fix_the_draws, signal_for, transitions

from rl_pipeline import Policy
from rl_pipeline.interop.mlagents.imitation import AS_IN_MLAGENTS

STORED = json.loads((Path(__file__).parent / "data/signal_oracle.json").read_text())
NAMES = {
    "Module:Curiosity/_state_encoder.": "body.",
    "Module:Curiosity/inverse_model_action_encoding.0.seq_layers.0": "inverse_model.0",
    "Module:Curiosity/forward_model_next_state_prediction.0.seq_layers.0": "forward_model.0",
    "Module:Curiosity/forward_model_next_state_prediction.1": "forward_model.2",
    "Module:Curiosity/": "",
    "Module:RND-pred/_encoder.": "predictor.",
    "Module:RND-target/_encoder.": "target.",
    "Module:GAIL/encoder.": "body.",
    "Module:GAIL/_z_sigma": "bottleneck.std",
    "Module:GAIL/_beta": "bottleneck.kl_weight",
    "Module:GAIL/_z_mu_layer": "bottleneck.mean",
    "Module:GAIL/_estimator.0": "output",
    "_body_endoder.seq_layers.0": "1",
    "_body_endoder.seq_layers.2": "3",
}
METRICS = {
    "Losses/Curiosity Forward Loss": "forward_loss",
    "Losses/Curiosity Inverse Loss": "inverse_loss",
    "Losses/RND Loss": "loss",
    "Losses/GAIL Loss": "loss",
    "Losses/GAIL KL Loss": "kl",
    "Policy/GAIL Beta": "kl_weight",
    "Policy/GAIL Policy Estimate": "policy_estimate",
    "Policy/GAIL Expert Estimate": "expert_estimate",
    "Policy/GAIL Grad Mag Loss": "gradient_penalty",
}


def our_weights(case, seed):
    weights = {}
    for name, drawn in inputs.draw_weights(STORED[case]["shapes"], seed).items():
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = torch.tensor(inputs.KL_WEIGHT if "kl_weight" in name else drawn)
    if case == "curiosity":
        for kind in ("weight", "bias"):
            heads = [f"{each}_action_prediction.{kind}" for each in ("continuous", "discrete")]
            weights[f"inverse_model.2.{kind}"] = torch.cat([weights.pop(each) for each in heads])
    if case == "gail with actions":  # it also reads whether the episode ended, which none has
        weights["body.1.weight"] = weights["body.1.weight"][:, :-1]
    return weights


@pytest.mark.parametrize("seed", inputs.SEEDS)
@pytest.mark.parametrize("case", inputs.CASES)
def test_rewards_losses_and_gradients_are_mlagents_own(monkeypatch, case, seed):
    name = case.split()[0]
    policy = Policy(vector_spec(inputs.SIZE, inputs.CONTINUOUS, inputs.BRANCHES))
    settings = {"encoder_hidden_size_list": [inputs.WIDTH] * 2, "obs_scaling": "none"}
    settings |= {"use_actions": False} if name == "gail" else {}
    settings |= AS_IN_MLAGENTS.get(name, {}) | inputs.CASES[case]
    signal = signal_for(name, policy, transitions(**inputs.draw_steps(seed + 100)), **settings)
    model = signal.model
    absent = model.load_state_dict(our_weights(case, seed), strict=False)
    assert not {*absent.missing_keys, *absent.unexpected_keys} - {"recent"}
    fix_the_draws(monkeypatch, inputs.SHARE, inputs.NOISE)
    steps = model.steps(transitions(**inputs.draw_steps(seed)))
    expected = STORED[case]["seeds"][seed]

    assert model.reward(steps).tolist() == approx(expected["reward"], rel=1e-4)
    loss, metrics = model.loss(steps)
    if "bottleneck" in case:  # it moves the KL's weight before its backward pass, and we after
        loss, _ = model.loss(steps)
    signal.optimizer.backward(loss)
    ours = {key: float(value) for key, value in metrics.items()}
    ours["gradient_norm"] = float(signal.optimizer.step())
    theirs = {METRICS[tag]: value for tag, value in expected["statistics"].items()}
    theirs["gradient_norm"] = expected["gradient_norm"]
    if case == "gail with actions":  # its penalty leaves the actions out, and ours does not
        for key in ("gradient_penalty", "gradient_norm"):
            assert ours.pop(key) != approx(theirs.pop(key), rel=1e-4)
    assert ours == approx(theirs, rel=2e-4)
