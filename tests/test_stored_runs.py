"""Runs stored by an earlier release evaluate, act, export and resume as they did then."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from builds import Build
from helpers import REPOSITORY, comparable_metrics, read_summary
from pytest import approx  # noqa: PT013

from rl_pipeline import load_policy
from rl_pipeline.config.nested import flatten
from rl_pipeline.interop.mlplay.export import _as_nested
from rl_pipeline.runs.saved import open_policy

PROJECT = REPOSITORY / "tests/data/project_v1"
SCENES = {"unity": "signal", "unity_grid": "grid"}
RACES = ["curriculum", "chunks"]
MODELS = ["gymnasium", "a2c", "separate_critic", "lstm", "cloning"]
MODELS += ["byte_board", "cnn", "float_cnn", *SCENES]
CLOSE = {"rel": 1e-3, "abs": 1e-4}  # another processor rounds differently


@pytest.fixture(autouse=True)
def project(tmp_path):
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)


def expected(name):
    return json.loads(Path(f"expected/{name}.json").read_text())


def arrays(name, kind):
    with np.load(f"expected/{name}.npz") as file:
        return {key.removeprefix(f"{kind}/"): file[key] for key in file if key.startswith(kind)}


def sample_observations(name):
    inputs = arrays(name, "input")
    rows = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
    return [row.get("observation", row) for row in rows]


def opening(name):
    return [f"runs/{name}", "--trust", *([Build(SCENES[name]).word] if name in SCENES else [])]


def largest_error_in_weights(name, run):
    policy = open_policy(f"{run}/checkpoints/latest.pt", trust=True).policy
    weights, wanted = policy.state_dict(), arrays(name, "weights")
    assert weights.keys() == wanted.keys()
    return max(
        (abs(weights[key].numpy() - wanted[key]) / (1 + abs(wanted[key]))).max(initial=0)
        for key in wanted
    )


def assert_same_metrics(run, rows):
    for row, wanted in zip(comparable_metrics(run), rows, strict=True):
        assert {key: row[key] for key in wanted} == approx(wanted, **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS + RACES)
def test_it_evaluates_as_it_did(cli, name):
    result = json.loads(cli("evaluate", *opening(name), "--json")[1])
    assert flatten(result) == approx(flatten(expected(name)["evaluation"]), **CLOSE)


@pytest.mark.parametrize("name", MODELS + RACES)
def test_it_acts_as_it_did(name):
    policy = load_policy(f"runs/{name}", trust=True)
    actions = [policy.act(observation) for observation in sample_observations(name)]
    flat = [np.hstack(each if isinstance(each, tuple) else [each]) for each in actions]
    assert np.array(flat) == approx(arrays(name, "actions")["actions"], **CLOSE)


@pytest.mark.parametrize("name", MODELS)
def test_its_critic_sees_its_inputs_as_it_did(name):
    policy = open_policy(f"runs/{name}", trust=True).policy
    with torch.no_grad():
        values = policy.value(policy.as_tensors(arrays(name, "input"))).numpy()
    assert values == approx(arrays(name, "values")["values"], **CLOSE)


@pytest.mark.parametrize("name", MODELS)
def test_its_onnx_model_gives_what_it_did(cli, name):
    assert cli("export", f"runs/{name}", "--out", "model.onnx")[0] == 0
    wanted = arrays(name, "onnx_output")
    session = onnxruntime.InferenceSession("model.onnx")
    outputs = session.run(list(wanted), arrays(name, "onnx_input"))
    for output, stored in zip(outputs, wanted.values(), strict=True):
        assert output == approx(stored, **CLOSE)


@pytest.mark.parametrize("name", RACES)
def test_its_exported_racer_drives_as_it_did(cli, name):
    assert cli("export", f"runs/{name}", "--out", "ml_play.py")[0] == 0
    player = runpy.run_path("ml_play.py")["MLPlay"]()
    throttles = [player.update(_as_nested(fields))[0] for fields in sample_observations(name)]
    assert np.array(throttles) == approx(arrays(name, "exported")["exported"], **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS + RACES)
def test_its_next_update_is_what_it_was(cli, name):
    run = f"runs/{name}"
    assert cli("resume", *opening(name))[0] == 0
    assert largest_error_in_weights(name, run) < 1e-4
    assert_same_metrics(run, expected(name)["metrics"])
    final = expected(name)["final_evaluation"]
    assert flatten(read_summary(run)["eval"]) == approx(flatten(final), **CLOSE)


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [("gymnasium", "optimizer"), ("a2c", "optimizer"), ("separate_critic", "critic_optimizer")],
)
@pytest.mark.parametrize("state", ["momenta", "squares"])
def test_scrambled_optimizer_state_would_be_noticed(cli, name, optimizer, state):
    path = f"runs/{name}/checkpoints/latest.pt"
    checkpoint = torch.load(path)
    saved = checkpoint["trainer"]["algorithm"][optimizer]
    saved[state] = [tensor.flip(0) for tensor in saved[state]]
    torch.save(checkpoint, path)
    assert cli("resume", f"runs/{name}")[0] == 0
    assert largest_error_in_weights(name, f"runs/{name}") > 1e-3


@pytest.mark.slow
def test_a_sweep_carries_on_and_is_ranked_as_it_was(cli):
    assert cli("resume", "runs/sweep")[0] == 0
    assert largest_error_in_weights("sweep", "runs/sweep/1") < 1e-4
    assert_same_metrics("runs/sweep/1", expected("sweep")["metrics"])
    [group] = json.loads(cli("compare", "runs/sweep", "--json")[1])["groups"]
    assert group["seeds"] == expected("sweep")["seeds"]
    assert group["scores"] == approx(expected("sweep")["scores"])


def test_a_run_with_no_digests_still_refuses_other_demonstrations(refused):
    with np.load("demos.npz") as file:
        np.savez("other.npz", **dict(file) | {"states": -file["states"]})
    assert "demonstrations have changed" in refused(
        "resume", "runs/cloning", "algo.demos=other.npz"
    )


@pytest.mark.slow
def test_a_run_of_learn_in_format_2_carries_on_as_it_did(cli, tmp_path):
    shutil.copytree(PROJECT.with_name("learn_v2"), tmp_path, dirs_exist_ok=True)
    words = ["ball.yaml", "--resume", "--env", Build("grid").path, "max_env_step=256"]
    assert cli("learn", *words)[0] == 0
    assert largest_error_in_weights("learn", "results/ppo") < 1e-4
    assert not list(Path("results").rglob("*.bak"))  # so it knows its own files
