"""Policies that the real mlagents-learn trains, loaded by us. See docs/mlagents-checkpoints.md.

mlagents-learn listens on every interface, so run these where only loopback exists.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from editors import free_port
from helpers import NO_PICTURES, Updates, compose, training_for, write
from mlagents_scenes import aim_build, draw_sensors

from rl_pipeline.interop.mlagents.network import model_settings
from rl_pipeline.interop.mlagents.trainer_schema import Network
from rl_pipeline.interop.onnx.export import to_onnx
from rl_pipeline.training.trained import SavedRun

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("MLAGENTS_PYTHON" not in os.environ, reason="set MLAGENTS_PYTHON"),
]

HYBRID = {"continuous": 2, "branches": [3, 4]}
MEMORY = {"memory": {"memory_size": 32, "sequence_length": 4}}
SHARED = {"hyperparameters": {"shared_critic": True}}
BRIEFLY = {"max_steps": 1500}
# The scene's options, network_settings, and any other settings of the behaviour.
CASES = {
    "continuous": ({"sensors": ["noise", "vector"], "pay": 100}, {"normalize": True}, {}),
    "wide": ({}, {"normalize": True, "hidden_units": 512, "num_layers": 3}, {}),
    "discrete": ({"continuous": 0, "branches": [3, 4]}, {}, {}),
    "hybrid": (HYBRID, {"normalize": True}, {}),
    "shared": (HYBRID, {"normalize": True}, SHARED),
    "poca": (HYBRID, {"normalize": True}, {"trainer_type": "poca"}),
    "recurrent": (HYBRID | {"recall": True}, {"normalize": True, **MEMORY}, {}),
    "recurrent_shared": (HYBRID | {"recall": True}, {"normalize": True, **MEMORY}, SHARED),
    "camera": ({"sensors": ["camera"]}, {}, {"max_steps": 12_000}),
    "camera_and_vectors": (
        HYBRID | {"sensors": ["noise", "camera", "vector", "grid"]},
        {"normalize": True, **MEMORY},
        BRIEFLY,
    ),
    "buffer": ({"sensors": ["buffer"]}, {}, BRIEFLY),
    "goal": ({"sensors": ["noise", "goal"]}, {"hidden_units": 32, "num_layers": 1}, BRIEFLY),
    "every_sensor": (
        HYBRID | {"sensors": ["goal", "buffer", "vector", "camera", "buffer"]},
        {"normalize": True, "hidden_units": 32, **MEMORY},
        BRIEFLY | {"reward_signals": {"extrinsic": {}, "curiosity": {}}},
    ),
    **{
        kind: ({"sensors": ["vector", "camera"], "side": side}, {"vis_encode_type": kind}, BRIEFLY)
        for kind, side in {
            "nature_cnn": 44,
            "match3": 6,
            "fully_connected": 6,
            "resnet": 24,
        }.items()
    },
}
TRAINED_WELL = [name for name, (_, _, more) in CASES.items() if not BRIEFLY.items() <= more.items()]
ROWS = 64
SEEDS = range(3)
UPDATES = 9  # enough for the optimizer to reach its full learning rate


def run_mlagents_learn(folder, scene, network, more):
    """Gives the checkpoint, and a build of the scene."""
    hyperparameters = {"batch_size": 128, "buffer_size": 1024} | more.get("hyperparameters", {})
    behavior = {"trainer_type": "ppo", "max_steps": 30_000, "network_settings": network} | more
    behavior["hyperparameters"] = hyperparameters
    config = write(folder / "trainer.yaml", yaml.safe_dump({"behaviors": {"Ball": behavior}}))
    build = aim_build(folder / "build", **scene)
    command = [os.environ["MLAGENTS_PYTHON"], "-m", "mlagents.trainers.learn", config]
    command += ["--env", build.path, "--seed", "1", "--torch-device", "cpu"]
    command += ["--base-port", str(free_port())]  # its default would clash between test workers
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=900)
    return folder / "results/ppo/Ball/checkpoint.pt", build


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Trains each case once."""
    made = {}

    def get(case):
        if case not in made:
            made[case] = run_mlagents_learn(tmp_path_factory.mktemp(case), *CASES[case])
        return made[case]

    return get


def config_from(checkpoint, build, *words):
    plumbing = [build.word, "env.evaluator_env_num=0", "threads=1", *NO_PICTURES]
    return compose("env=unity", f"init_from={checkpoint}", *plumbing, *words)


def run_model(model, feeds):
    session = onnxruntime.InferenceSession(model)
    names = [output.name for output in session.get_outputs()]
    outputs = session.run(names, {each.name: feeds[each.name] for each in session.get_inputs()})
    return dict(zip(names, outputs, strict=True))


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_policy_and_its_export_act_as_its_own_onnx_file(trained, case):
    scene, network, more = CASES[case]
    checkpoint, build = trained(case)
    with training_for(config_from(checkpoint, build)) as training:
        policy = training.trainer.first.policy
        ours = to_onnx(SavedRun(Path(), training.config, training.trainer.first.spec, policy, 0))
    theirs = (checkpoint.parents[1] / "Ball.onnx").read_bytes()

    # The YAML's network is the checkpoint's, but for keys that have no bearing on it.
    of_yaml = model_settings(Network(**network), more is SHARED)
    free = {"initial_log_std", "sequence_length", "weight_init"}
    free |= set() if policy.architecture.entities else {"attention_size", "entity_norm"}
    free |= {"obs_norm", "obs_clip"} if not policy.inputs.standardised else set()
    assert all(getattr(policy.settings, key) == of_yaml[key] for key in of_yaml.keys() - free)

    rng = np.random.default_rng(0)
    action = policy.spec.action
    memory = np.zeros((ROWS, policy.settings.memory_size), np.float32)
    memories = [memory[:, None], memory[:, None]]  # each model carries its own
    worst = np.zeros(2)
    for _ in range(8):
        targets = rng.uniform(-1, 1, ROWS)
        sensors = scene.get("sensors", ["vector"])
        rows = [draw_sensors(rng, sensors, each, scene.get("side", 20)) for each in targets]
        seen = {
            f"obs_{index}": np.stack(part) for index, part in enumerate(zip(*rows, strict=True))
        }
        for part in seen.values():
            part[0] *= 30 if part.ndim == 2 else 1  # beyond the normaliser's clip
        mask = rng.random((ROWS, sum(action.branches))) < 0.7
        mask[:, np.cumsum([0, *action.branches])[:-1].astype(int)] = True
        feeds = {n: np.float32(p / 255 if p.dtype == np.uint8 else p) for n, p in seen.items()}
        feeds["action_masks"] = np.float32(mask)

        choice = policy.act(seen, mask, None, memory)
        expected = run_model(theirs, feeds | {"recurrent_in": memories[0]})
        exported = run_model(ours, feeds | {"recurrent_in": memories[1]})
        if action.continuous:
            name = "deterministic_continuous_actions"
            gaps = [choice.for_env().continuous - expected[name], exported[name] - expected[name]]
            worst = np.maximum(worst, np.abs(gaps).max(axis=(1, 2)))
        if action.branches:
            name = "deterministic_discrete_actions"
            assert np.array_equal(choice.discrete, expected[name])
            assert np.array_equal(exported[name], expected[name])
        if memory.size:
            memory = choice.memory
            memories = [expected["recurrent_out"], exported["recurrent_out"]]
    print(f"\n{case}: the policy is within {worst[0]:.1e}, and its export within {worst[1]:.1e}")
    assert worst.max() < 1e-4


def require_no_loss_of_score(trained, case, *words):
    """Under our Unity defaults, which normalise values. A score is one rollout's, as sampled."""
    pay = CASES[case][0].get("pay", 1)
    for seed in SEEDS:
        updates = Updates()
        config = config_from(*trained(case), f"seed={seed}", "algo.collect.n_sample=1024", *words)
        with training_for(config) as training:
            training.trainer.first.callbacks.append(updates)
            training.trainer.run()
        scores = [np.mean([each.score for each in u.collected.outcomes]) / pay for u in updates]
        print(f"\n{case}, seed {seed}: {np.round(scores, 3)}", end="")
        assert scores[0] > 0.65  # the loaded policy's own; an untrained one scores about 0.5
        assert min(scores[1:]) > scores[0] - 0.03


@pytest.mark.parametrize("case", TRAINED_WELL)
def test_training_on_does_not_first_lose_the_score(trained, case):
    words = ["algo.learn.learning_rate=3e-4", "algo.learn.batch_size=64"]
    require_no_loss_of_score(trained, case, *words, f"max_env_step={1024 * UPDATES}")


def test_nor_does_a_wide_network_at_a_high_learning_rate(trained):
    """Here a fresh Adam at its full step size does lose it."""
    require_no_loss_of_score(trained, "wide", "algo.learn.learning_rate=1e-3", "max_env_step=3072")


def test_a_network_of_sacs_is_refused(refused):
    sac = {"trainer_type": "sac", "max_steps": 64}
    checkpoint, build = run_mlagents_learn(Path.cwd(), {}, {}, sac)
    assert "SAC" in refused("env=unity", build.word, f"init_from={checkpoint}")
