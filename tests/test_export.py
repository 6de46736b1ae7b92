import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from builds import QUICK, Build
from helpers import BRIEF, REPOSITORY, SAMPLES, SHORT_RACE, compose, needs_samples, write

from rl_pipeline import (
    ActionSpec,
    EnvSpec,
    PartSpec,
    Policy,
    RaceEnv,
    UserError,
    load_policy,
    train,
)
from rl_pipeline.envs.race.fields import STRUCTURE
from rl_pipeline.envs.race.simulator import Simulator
from rl_pipeline.interop.onnx.export import to_onnx
from rl_pipeline.training.trained import SavedRun

PARTS = {
    "obs_0": PartSpec((5,)),
    "obs_1": PartSpec((3, 4, 6), "uint8"),
    "obs_2": PartSpec((4, 2)),
    "obs_3": PartSpec((0,)),
}

# No sample has these, but ONNXModelConverter.cs imports all three in Barracuda and in Sentis.
ACTIVATION_OPERATORS = {"Tanh", "Relu", "Elu"}


def random_parts(parts, rows):
    rng = np.random.default_rng(rows)
    return {
        name: rng.integers(256, size=(rows, *part.shape)).astype(part.dtype)
        for name, part in parts.items()
    }


def exported(parts, action, kind=Policy, package=None, **settings):
    """A policy with statistics and weights far from their starting values, and its model."""
    torch.manual_seed(0)
    policy = kind(EnvSpec(parts, action, package_version=package), **settings).eval()
    seen = policy.as_tensors(random_parts(parts, 50))
    policy.inputs.merge(
        policy.inputs.measure({name: seen[name].numpy() for name in seen}, slice(None))
    )
    policy.actor_head[-1].weight.data *= 60
    return policy, to_onnx(SavedRun(Path(), compose("env=cartpole"), policy.spec, policy, 0))


def run_model(model, feeds):
    session = onnxruntime.InferenceSession(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


class Squares(torch.nn.Module):
    output_size = 5

    def __init__(self, shapes):
        super().__init__()

    def forward(self, parts):
        return parts["obs_0"] * parts["obs_0"].abs() + parts["obs_1"].mean(dim=(1, 2, 3))[:, None]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "relu", "share_encoder": True, "actor_head_layer_num": 1},
        {"activation": "elu", "sigma_type": "conditioned"},
        {"activation": "silu", "encoder_hidden_size_list": []},
        {"encoder": "test_export.Squares"},
        {"bound_type": "tanh", "activate_encoder_output": False},
        {"bound_type": "squash", "sigma_type": "conditioned"},
        {"kernel_size": [3, 2], "stride": [1, 2], "encoder_hidden_size_list": [4, 5, 16]},
        {"kernel_size": [3], "stride": [1], "encoder_hidden_size_list": [4]},
        {"obs_norm": False, "weight_init": "torch"},
    ],
    ids=str,
)
def test_onnxruntime_gives_the_policys_actions_on_raw_observations(settings):
    policy, model = exported(PARTS, ActionSpec(2, (3, 2)), **settings)
    raw = random_parts(PARTS, 200)
    raw["obs_0"][0] = 1e6  # beyond the clip
    mask = np.random.default_rng(0).random((200, 5)) < 0.6
    mask[:, [2, 3]] = True
    feeds = {
        name: np.float32(part / 255 if name == "obs_1" else part) for name, part in raw.items()
    }
    outputs = run_model(model, feeds | {"action_masks": np.float32(mask)})

    expected = policy.act(raw, mask, None).for_env()
    assert outputs["deterministic_continuous_actions"] == pytest.approx(
        expected.continuous, abs=1e-4
    )
    assert np.array_equal(outputs["deterministic_discrete_actions"], expected.discrete)
    assert len(np.unique(expected.discrete[:, 0])) > 1
    assert np.take_along_axis(mask, outputs["discrete_actions"] + [0, 3], axis=1).all()
    assert np.abs(outputs["continuous_actions"]).max() <= 1


@pytest.mark.parametrize("sizes", [[4, 8], [4]])
def test_no_transpose_follows_a_convolution_and_the_memory_is_still_the_policys(sizes):
    parts = {
        "obs_0": PartSpec((3, 4, 6), "uint8"),
        "obs_1": PartSpec((2, 5, 3)),
        "obs_2": PartSpec((2,)),
    }
    convolved = {"kernel_size": [2], "stride": [1], "encoder_hidden_size_list": sizes}
    policy, model = exported(parts, ActionSpec(2), memory_size=6, **convolved)
    assert "Transpose" not in {node.op_type for node in onnx.load_from_string(model).graph.node}
    raw, memory = random_parts(parts, 20), np.full((20, 6), 0.5, np.float32)
    feeds = raw | {"obs_0": np.float32(raw["obs_0"] / 255), "recurrent_in": memory[:, None]}
    outputs, expected = run_model(model, feeds), policy.act(raw, None, None, memory)
    assert outputs["recurrent_out"][:, 0] == pytest.approx(expected.memory, abs=1e-4)


class ChannelsLast(torch.nn.Module):
    """Flattens a convolution channels last, after another part. It ignores the first part."""

    output_size = 8 + 3 * 5 * 2

    def __init__(self, shapes):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 2, 2)

    def forward(self, parts):
        image = self.convolution(parts["obs_1"]).permute(0, 2, 3, 1)
        return torch.cat([parts["obs_2"].flatten(1), self.flatten(image)], dim=1)

    def flatten(self, image):
        return image.flatten(1)


class Ramped(ChannelsLast):
    """The order of its columns matters before any linear layer reads them."""

    def flatten(self, image):
        return image.flatten(1) * torch.linspace(-1, 1, 30)


def operators_of(model):
    return [node.op_type for node in onnx.load_from_string(model).graph.node]


@pytest.mark.parametrize(("encoder", "transposes"), [("ChannelsLast", 0), ("Ramped", 1)])
def test_any_encoders_transpose_goes_into_the_weights_where_it_can(encoder, transposes):
    policy, model = exported(PARTS, ActionSpec(2), encoder=f"test_export.{encoder}")
    assert operators_of(model).count("Transpose") == transposes
    raw = random_parts(PARTS, 7)
    outputs = run_model(model, raw | {"obs_1": np.float32(raw["obs_1"] / 255)})
    expected = policy.act(raw, None, None).for_env().continuous
    assert outputs["deterministic_continuous_actions"] == pytest.approx(expected, abs=1e-4)


def test_barracuda_finds_constant_weights_and_no_reshape_of_an_image_to_itself():
    parts = {"obs_0": PartSpec((4, 4, 4), "uint8", layout="channels_first")}
    convolved = {"kernel_size": [2], "stride": [1], "encoder_hidden_size_list": [8, 8, 8]}
    model = exported(parts, ActionSpec(2), **convolved)[1]
    assert operators_of(model).count("Reshape") == 1  # the one that flattens
    graph = onnx.load_from_string(model).graph
    constants = {tensor.name for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert all(set(layer.input[1:]) <= constants for layer in layers)  # though the biases are equal


def test_a_part_that_is_flattened_is_scaled_as_a_vector():
    model = exported({"obs_0": PartSpec((4, 3))}, ActionSpec(2), package="2.0.1")[1]
    operators = [name for name in operators_of(model) if name != "Constant"]
    assert operators[: operators.index("Gemm")][-4:] == ["Reshape", "Sub", "Div", "Clip"]


class Noisy(torch.nn.Module):
    output_size = 5

    def __init__(self, shapes):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(5)
        self.dropout = torch.nn.Dropout()

    def forward(self, parts):
        torch.rand(1)
        return self.dropout(self.norm(parts["obs_0"]))


@pytest.mark.parametrize("is_training", [True, False])
def test_an_export_leaves_the_policy_and_the_generator_as_they_were(is_training):
    spec = EnvSpec({"obs_0": PartSpec((5,))}, ActionSpec(2))
    policy = Policy(spec, encoder="test_export.Noisy", memory_size=4).train(is_training)
    policy.actor_body[0].dropout.train(not is_training)
    saved = SavedRun(Path(), compose("env=cartpole"), spec, policy, 0)

    def state():
        modes = [module.training for module in policy.modules()]
        return modes, policy.weights_sha256(), torch.get_rng_state().tolist()

    before = state()
    to_onnx(saved)
    assert state() == before


def test_a_batch_norm_is_exported_with_its_running_statistics():
    parts = {"obs_0": PartSpec((5,))}
    policy, model = exported(parts, ActionSpec(2), encoder="test_export.Noisy")
    raw = random_parts(parts, 200)
    actions = run_model(model, raw)["deterministic_continuous_actions"]
    expected = policy.distribution(policy.as_tensors(raw), None).mean.detach().clamp(-1, 1)
    np.testing.assert_allclose(actions, expected, atol=1e-5)


class RunningMaximum(Squares):
    def forward(self, parts):
        return parts["obs_0"].cummax(dim=1).values


def test_an_encoder_that_opset_9_cannot_hold_is_refused():
    with pytest.raises(UserError, match=r"model\.encoder cannot be written in ONNX opset 9"):
        exported(PARTS, ActionSpec(2), encoder="test_export.RunningMaximum")


@pytest.mark.parametrize(("package", "is_barracuda"), [("2.3.0-exp.3", True), ("3.0.0", False)])
def test_a_buffer_sensor_is_read_as_its_package_lays_it_out(package, is_barracuda):
    parts = {"obs_0": PartSpec((4, 3))}
    policy, model = exported(parts, ActionSpec(2), package=package)
    raw = random_parts(parts, 20)
    fed = raw["obs_0"].copy()
    if is_barracuda:  # ONNX's [batch, c, w] is Barracuda's memory at w * 4 + c
        for channel, column in np.ndindex(4, 3):
            fed[:, channel, column] = raw["obs_0"].reshape(20, 12)[:, column * 4 + channel]
    actions = run_model(model, {"obs_0": fed})["deterministic_continuous_actions"]
    assert actions == pytest.approx(policy.act(raw, None, None).for_env().continuous, abs=1e-4)


@pytest.mark.slow
def test_the_package_comes_from_the_handshake_and_can_be_overruled(cli):
    def transposes(path):
        return [node.op_type for node in onnx.load(path).graph.node].count("Transpose")

    flat = "model.entity_encoder=flat"  # attention has transposes of its own
    train(QUICK, Build("swarm", package="2.0.1").word, flat, "max_env_step=1", run_dir="run")
    assert cli("export", "run", "env.package_version=3.0", "--out", "newer.onnx")[0] == 0
    assert (transposes("run/policy.onnx"), transposes("newer.onnx")) == (1, 0)


def test_the_models_samples_follow_the_policy():
    parts = {"obs_0": PartSpec((5,))}
    policy, model = exported(parts, ActionSpec(1, (3,)), initial_log_std=-3)
    seen = np.full((20_000, 5), 140, np.float32)
    outputs = run_model(model, {"obs_0": seen, "action_masks": np.ones((20_000, 3), np.float32)})
    [log_probs] = policy.distribution(policy.as_tensors({"obs_0": seen[:1]})).branch_log_probs
    shares = np.bincount(outputs["discrete_actions"][:, 0]) / 20_000
    assert shares == pytest.approx(log_probs.exp()[0].tolist(), abs=0.02)
    assert outputs["continuous_actions"].std() == pytest.approx(np.exp(-3), rel=0.05)


def interface(model):
    """Each input and output's type and shape, with None for the batch."""
    return {
        value.name: (tensor.elem_type, [size.dim_value or None for size in tensor.shape.dim])
        for value in (*model.graph.input, *model.graph.output)
        for tensor in [value.type.tensor_type]
    }


@pytest.mark.slow
@needs_samples
@pytest.mark.parametrize(
    ("name", "parts", "action"),
    [
        ("3dball_continuous", [PartSpec((8,))], ActionSpec(2)),
        ("3dball_visual", [PartSpec((12, 84, 84), "uint8")], ActionSpec(2)),
        ("asteroids_discrete", [PartSpec((244,)), PartSpec((6,))], ActionSpec(0, (2, 3, 2))),
        ("hallway_recurrent", [PartSpec((105,)), PartSpec((3,))], ActionSpec(0, (5,))),
    ],
)
@pytest.mark.parametrize("activation", ["tanh", "relu", "elu", "silu"])
def test_the_model_agrees_with_real_ones(name, parts, action, activation):
    real = {path.stem: onnx.load(path) for path in (SAMPLES / "onnx").glob("*.onnx")}
    named = {f"obs_{index}": part for index, part in enumerate(parts)}
    settings = {"activation": activation, "encoder_hidden_size_list": [4]}
    settings |= {"kernel_size": [8], "stride": [4]} if "visual" in name else {}
    model = exported(named, action, memory_size=128 * ("recurrent" in name), **settings)[1]
    ours, theirs = onnx.load_from_string(model), real[name]
    if "recurrent" in name:  # it predates the deterministic outputs, and claims a batch of one
        ours.graph.output.remove(next(o for o in ours.graph.output if "deterministic" in o.name))
        [memory] = (output for output in theirs.graph.output if output.name == "recurrent_out")
        memory.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert interface(ours) == interface(theirs)
    assert ours.ir_version <= theirs.ir_version
    assert ours.opset_import[0].version == theirs.opset_import[0].version == 9
    operators = {node.op_type for each in real.values() for node in each.graph.node}
    assert {node.op_type for node in ours.graph.node} <= operators | ACTIVATION_OPERATORS

    feeds = {
        value.name: np.ones((1, *interface(ours)[value.name][1][1:]), "f4")
        for value in ours.graph.input
    }
    our_outputs, their_outputs = (
        run_model(model, feeds),
        run_model(theirs.SerializeToString(), feeds),
    )
    for constant in (name for name in our_outputs if not name.endswith(("actions", "_out"))):
        assert np.array_equal(our_outputs[constant], their_outputs[constant])


def test_a_model_that_would_act_differently_is_not_written():
    class Contrary(Policy):
        def distribution(self, observations, mask=None, memory=None):
            return super().distribution({"obs_0": -observations["obs_0"]}, mask)

    with pytest.raises(UserError, match="does not act as the policy does"):
        exported({"obs_0": PartSpec((5,))}, ActionSpec(2), Contrary)


def test_the_verb_writes_a_model_with_the_envs_action_scaling_inside(cli, refused):
    run = train("env=pendulum", BRIEF, "algo.learn.learning_rate=0.01")
    assert cli("export", run.path, "--to", "onnx", "--out", "Assets/mon modèle.onnx")[0] == 0
    seen = np.float32([[0.6, -0.8, 3.0]])
    outputs = run_model(Path("Assets/mon modèle.onnx").read_bytes(), {"obs_0": seen})
    expected = load_policy(run).act(seen[0])
    assert outputs["deterministic_continuous_actions"][0] == pytest.approx(expected, abs=1e-5)
    assert "use --to onnx" in refused("export", run.path, "--to", "mlplay")
    assert "ends in .onnx" in refused("export", run.path, "--out", run.path / "checkpoints/best.pt")


@pytest.mark.slow
def test_a_failed_export_loses_nothing_else(cli):
    status, _, warnings = cli(
        *QUICK, Build("signal").word, "env.frame_stack=2", "log.curves=true", "hydra.run.dir=run"
    )
    assert status == 0
    assert "could not be exported: Unity gives a model one observation" in warnings
    assert {"summary.json", "curves.png"} <= {path.name for path in Path("run").iterdir()}
    assert not list(Path("run").glob("*.onnx*"))


# Runs the file as MLGame3D does, in a Python that cannot import anything of ours or torch.
STRANGER = """
import json, runpy, sys, types
sys.modules.update(rl_pipeline=None, torch=None, my_parts=None, helper=None, mine=None)
structure, observations = json.load(sys.stdin)
space = types.SimpleNamespace(discrete_branches=(2, 2))
build = runpy.run_path("ml_play.py")["MLPlay"]
player = build(structure, space, "P1", game_params={}) if structure else build(space)
actions = [player.update(seen, False, {}) for seen in observations]
print(json.dumps([[part.tolist() for part in action] for action in actions]))
"""


def as_mlgame3d_gives_it(fields, items=STRUCTURE, prefix="", index=()):
    nested = {}
    for item in items:
        key = item["key"]

        def inner(*more, item=item):
            return as_mlgame3d_gives_it(
                fields, item["items"], f"{prefix}{item['key']}.", index + more
            )

        if item["type"] == "List":
            nested[key] = [inner(slot) for slot in range(item["item_count"])]
        elif item["type"] == "Grid":
            nested[key] = [[inner(row, column) for column in range(5)] for row in range(5)]
        else:
            nested[key] = fields[prefix + key][index].tolist()
    return nested


def play_exported(structure, observations):
    command, given = [sys.executable, "-I", "-c", STRANGER], json.dumps([structure, observations])
    return subprocess.run(command, input=given, capture_output=True, text=True)


def train_racer(*words):
    write(
        "mine/helper.py", "import torch\nSCALE = {}\nSCALE['v'] = 0.2\ndef unused(): torch.ones(1)"
    )
    write(
        "mine/mine.py",
        "from __future__ import annotations\n"
        "import dataclasses, helper, numpy as np, torch\n"
        "from rl_pipeline import RaceFeatures\n"
        "@dataclasses.dataclass\n"
        "class Speedy(RaceFeatures):\n"
        "    power: float = 1\n"
        "    def __call__(self, f):\n"
        "        speed = np.abs(f['agent_velocity'] * helper.SCALE['v']) ** self.power\n"
        "        return np.hstack([super().__call__(f), speed])\n"
        "class Torchy(RaceFeatures):\n"
        "    def __call__(self, f):\n"
        "        return torch.tensor(super().__call__(f)).numpy()\n",
    )
    return train(BRIEF, SHORT_RACE, words, "algo.learn.learning_rate=0.01", config_dir="mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "structure"),
    [
        ([], STRUCTURE),
        (["env.frame_stack=3", "model=mlp", "model.activation=silu"], None),
        (["env.features={_target_:mine.Speedy,power:2}"], STRUCTURE),
        (["env.features=my_parts.FeaturesWithClock"], STRUCTURE),
        (["env.items=true", "env.features={chart:true,items:true}", "model=recurrent"], STRUCTURE),
        (["env.items=true", "env.horizon_steps=3", "model.bound_type=tanh"], STRUCTURE),
        (["model=recurrent", "model.memory_wiring=serial", "model.obs_clip=0.5"], STRUCTURE),
    ],
    ids=[
        "default",
        "stacked, in an older MLGame3D",
        "own features",
        "the example's",
        "memory",
        "chunks",
        "as in ML-Agents",
    ],
)
def test_the_exported_racer_needs_only_numpy_and_acts_as_the_policy(cli, words, structure):
    sys.path.append(str(REPOSITORY / "examples/my_parts"))
    run = train_racer(*words)
    status, _, warnings = cli(
        "export", run.path, "--to", "mlplay", "--out", "ml_play.py", "--trust"
    )
    assert status == 0, warnings
    assert "has only seen our simulator" in warnings

    starts = RaceEnv(5).reset(1).decisions.observations
    frames = [{name: starts[name][racer] for name in starts} for racer in range(20)]
    for frame, velocity in zip(frames, np.random.default_rng(0).normal(size=(20, 2)), strict=True):
        frame["agent_velocity"], frame["inventory_item_count"] = (
            velocity,
            np.float32(velocity[0] > 0),
        )
    respawning = as_mlgame3d_gives_it(frames[0]) | {"is_respawning": True}
    result = play_exported(structure, [{}, respawning, *map(as_mlgame3d_gives_it, frames)])
    assert result.returncode == 0, result.stderr
    actions, policy = json.loads(result.stdout), load_policy(run, trust=True)
    assert actions[:2] == [[[0, 0], [0, 0]]] * 2
    masks = [[True, frame["inventory_item_count"] > 0] * 2 for frame in frames]
    has_items = "env.items=true" in words
    both = [policy.act(f, m if has_items else None) for f, m in zip(frames, masks, strict=True)]
    expected = np.array([throttle for throttle, _ in both])
    assert [action[1] for action in actions[2:]] == [
        pressed.tolist() or [0, 0] for _, pressed in both
    ]
    assert np.array([action[0] for action in actions[2:]]) == pytest.approx(expected, abs=1e-4)
    assert expected.std() > 0.01

    wider = [item | {"grid_size": 7} if "grid_size" in item else item for item in STRUCTURE]
    assert "terrain_type has shape [7, 7]" in play_exported(wider, []).stderr
    older = [item for item in STRUCTURE if item["key"] != "directional_terrain"]
    assert (
        "lacks fields that the policy needs: directional_terrain" in play_exported(older, []).stderr
    )


def test_a_racer_that_cannot_be_exported_is_refused_with_the_reason(refused):
    run = train_racer("env.features=mine.Torchy")
    assert "The features need torch" in refused("export", run.path, "--to", "mlplay", "--trust")
    assert "use --to mlplay" in refused("export", run.path, "--to", "onnx", "--trust")


def test_a_racer_is_exported_even_if_its_race_ends_during_the_check(cli, monkeypatch):
    """As a trained one's does."""

    def brief_race(copies, settings):
        physics = settings.physics.model_copy(update={"time_limit": 0.5})
        return Simulator(copies, settings.model_copy(update={"physics": physics}))

    monkeypatch.setattr("rl_pipeline.interop.mlplay.export.Simulator", brief_race)
    assert cli("export", train_racer().path, "--to", "mlplay", "--out", "ml_play.py")[0] == 0
    assert "class MLPlay" in Path("ml_play.py").read_text("utf-8")
