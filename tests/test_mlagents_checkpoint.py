"""`init_from` with a checkpoint in mlagents-learn's layout, which these tests make themselves.

test_mlagents_peer.py does the same with the real trainer.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from builds import QUICK, Build
from helpers import BRIEF, compose, fit, probe, read_metrics, training_for, value_of, write
from mlagents_scenes import aim_build
from torch.nn import functional

from rl_pipeline import ActionSpec, EnvSpec, PartSpec, train
from rl_pipeline.config.errors import UserError
from rl_pipeline.interop.mlagents.network import model_settings
from rl_pipeline.interop.mlagents.trainer_schema import Network
from rl_pipeline.interop.onnx.export import to_onnx
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.starting_point import WeightsSource
from rl_pipeline.runs.warm_start import spelt
from rl_pipeline.training.assembly import build_policy
from rl_pipeline.training.trained import SavedRun

WIDTH = 8
HYBRID = ActionSpec(2, (3, 2))
AIM = ActionSpec(1)  # of probes.Aim and of the school scene, which each show one number
VECTOR = PartSpec((3,))
GOAL = PartSpec((2,), is_goal=True)
BUFFER = PartSpec((4, 3), is_buffer=True)
CONVOLUTIONS = {  # channels, kernel, stride
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}


def image(height, width, dtype="uint8", channels=3):
    return PartSpec((channels, height, width), dtype, layout="channels_first")


def spec_of(parts, action=HYBRID):
    return EnvSpec({f"obs_{index}": part for index, part in enumerate(parts)}, action)


class Reference:
    """ML-Agents' network as plain functions. Each weight is drawn when it is first used."""

    def __init__(self, spec, kind="simple", normalize=True, memory=0, layers=2, hyper=True):
        self.spec = spec
        self.kind = kind
        self.normalize = normalize
        self.memory = memory
        self.layers = layers
        self.hyper = hyper
        self.weights = {}

    def drawn(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = torch.randn(shape) / np.sqrt(np.prod(shape[1:]) or 1)
        return self.weights[name]

    def dense(self, name, x, width):
        weight = self.drawn(f"{name}.weight", width, x.shape[-1])
        return x @ weight.T + self.drawn(f"{name}.bias", width)

    def convolve(self, name, x, width, kernel, stride=1, padding=0):
        weight = self.drawn(f"{name}.weight", width, x.shape[1], kernel, kernel)
        return functional.conv2d(x, weight, self.drawn(f"{name}.bias", width), stride, padding)

    def resnet(self, name, x):
        for stage, width in enumerate([16, 32, 32]):
            x = self.convolve(f"{name}.sequential.{4 * stage}", x, width, 3, padding=1)
            x = functional.max_pool2d(x, 3, 2)
            for block in (4 * stage + 2, 4 * stage + 3):
                inner = x
                for layer in (1, 3):
                    key = f"{name}.sequential.{block}.layers.{layer}"
                    inner = self.convolve(key, functional.silu(inner), width, 3, padding=1)
                x = x + inner
        return self.dense(f"{name}.dense", functional.silu(x).flatten(1), WIDTH).relu()

    def sensor(self, name, x):
        if x.dim() == 4 and self.kind == "resnet":
            return self.resnet(name, x)
        if x.dim() == 4:
            for index, sizes in enumerate(CONVOLUTIONS[self.kind]):
                x = functional.leaky_relu(
                    self.convolve(f"{name}.conv_layers.{2 * index}", x, *sizes)
                )
            return functional.leaky_relu(self.dense(f"{name}.dense.0", x.flatten(1), WIDTH))
        if not self.normalize:
            return x
        mean = torch.linspace(0.5, 1, x.shape[1])
        statistics = {"running_mean": mean, "running_variance": 200 * mean}
        statistics["normalization_steps"] = torch.tensor(1000)
        self.weights |= {f"{name}.normalizer.{key}": each for key, each in statistics.items()}
        return ((x - mean) / (0.2 * mean).sqrt()).clamp(-5, 5)

    def attention(self, own, buffers):
        name = "network_body.observation_encoder"
        if own is not None:
            own = functional.silu(self.dense(f"{name}.x_self_encoder.seq_layers.0", own, 128))
        rows = []
        for index, x in buffers.items():
            if own is not None:
                x = torch.cat([own[:, None].expand(-1, x.shape[1], -1), x], dim=2)
            key = f"network_body.processors.{index}.self_ent_encoder.seq_layers.0"
            rows.append(functional.silu(self.dense(key, x, 128)))
        real = torch.cat([x.square().sum(2) >= 0.01 for x in buffers.values()], dim=1)
        e = functional.layer_norm(torch.cat(rows, dim=1), [128])
        q, k, v = (
            self.dense(f"{name}.rsa.fc_{each}", e, 128).unflatten(2, (4, 32)) for each in "qkv"
        )
        scores = torch.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(128)
        shares = scores.masked_fill(~real[:, None, None], -1e6).softmax(3)
        mixed = torch.einsum("nhqk,nkhd->nqhd", shares, v).flatten(2)
        out = functional.layer_norm(self.dense(f"{name}.rsa.fc_out", mixed, 128) + e, [128])
        return (out * real[..., None]).sum(1) / (real.sum(1, keepdim=True) + 1e-7)

    def generated(self, name, x, goal):
        for layer in (0, 2):
            goal = functional.silu(self.dense(f"{name}.hypernet.{layer}", goal, WIDTH))
        goal = functional.layer_norm(goal, [WIDTH])
        weight = self.dense(f"{name}.hypernet.5", goal, x.shape[1] * WIDTH)
        product = torch.einsum("ni,nio->no", x, weight.unflatten(1, (-1, WIDTH)))
        return product + self.drawn(f"{name}.bias", WIDTH)

    def body(self, inputs, memory):
        parts = list(self.spec.observations.values())
        buffers = {i: x for i, x in enumerate(inputs) if parts[i].is_buffer}
        codes = {
            i: self.sensor(f"network_body.processors.{i}", x)
            for i, x in enumerate(inputs)
            if i not in buffers
        }
        x = torch.cat(list(codes.values()), dim=1) if codes else None
        if buffers:
            x = torch.cat([*codes.values(), self.attention(x, buffers)], dim=1)
        goals = [codes[i] for i in codes if parts[i].is_goal and self.hyper]
        for layer in range(self.layers):
            name = f"network_body._body_endoder.{'layers' if goals else 'seq_layers'}.{2 * layer}"
            if goals and layer == self.layers - 1:
                x = functional.silu(self.generated(name, x, torch.cat(goals, dim=1)))
            else:
                x = functional.silu(self.dense(name, x, WIDTH))
        if not self.memory:
            return x, memory
        hidden, cell = memory.chunk(2, dim=1)
        gates = 0
        for name, source in (("ih", x), ("hh", hidden)):
            key = f"network_body.lstm.lstm.{{}}_{name}_l0"
            weight = self.drawn(key.format("weight"), 2 * self.memory, source.shape[1])
            gates = gates + source @ weight.T + self.drawn(key.format("bias"), 2 * self.memory)
        input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], dim=1)

    def act(self, inputs, memory):
        """The deterministic continuous actions, each branch's probabilities, and the memory."""
        x, memory = self.body(inputs, memory)
        size = self.spec.action.continuous
        means = x[:, :0]
        if size:
            means = self.dense("action_model._continuous_distribution.mu", x, size)
            self.weights["action_model._continuous_distribution.log_sigma"] = -torch.ones(1, size)
        branches = [
            self.dense(f"action_model._discrete_distribution.branches.{index}", x, size).softmax(1)
            for index, size in enumerate(self.spec.action.branches)
        ]
        return means.clamp(-3, 3) / 3, branches, memory

    def value(self, inputs, memory):
        x = self.body(inputs, memory)[0]
        self.dense("value_heads.value_heads.curiosity", x, 1)
        return self.dense("value_heads.value_heads.extrinsic", x, 1)[:, 0]


def save(spec, path="results/run/Ball/checkpoint.pt", steps=1000, critic="own", **network):
    """Writes a checkpoint, and gives its actor and its critic."""
    torch.manual_seed(0)
    blank = [torch.zeros(1, *part.shape) for part in spec.observations.values()]
    actor = Reference(spec, **network)
    valuer = actor if critic == "shared" else Reference(spec, **network)
    actor.act(blank, torch.zeros(1, actor.memory))
    valuer.value(blank, torch.zeros(1, actor.memory))
    of_poca = {"network_body.self_attn.fc_q.weight": torch.ones(2, 2)}
    content = {
        "Policy": actor.weights,
        "global_step": {"_GlobalSteps__global_step": torch.tensor([steps])},
        "Optimizer:critic": of_poca if critic == "poca" else valuer.weights,
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path)
    return actor, valuer


def edit(change, path="results/run/Ball/checkpoint.pt"):
    content = torch.load(path)
    change(content)
    torch.save(content, path)


def starting_point(*words, spec=None):
    config = compose("env=unity", "env.executable=editor", "init_from=results/run", *words)
    return WeightsSource(config.init_from).starting_point(config, config.behavior, spec)


def loaded(spec, *words):
    start = starting_point(*words, spec=spec)
    policy = build_policy(start.config, spec)
    start.load_into(policy)
    return SavedRun(Path(), start.config, spec, policy, 0)


@pytest.mark.parametrize(
    ("parts", "action", "network"),
    [
        ([VECTOR, PartSpec((0,)), PartSpec((2,))], ActionSpec(2), {}),
        ([VECTOR], ActionSpec(0, (2,) * 11), {"normalize": False, "critic": "shared"}),
        ([VECTOR], HYBRID, {"memory": 6, "critic": "shared"}),
        ([VECTOR, image(28, 36), VECTOR, image(20, 28, "float32")], HYBRID, {"memory": 6}),
        ([image(44, 52)], HYBRID, {"kind": "nature_cnn"}),
        ([VECTOR, image(6, 7, "float32")], HYBRID, {"kind": "match3"}),
        ([VECTOR, image(2, 3)], HYBRID, {"kind": "fully_connected"}),
        ([image(23, 31), VECTOR], HYBRID, {"kind": "resnet"}),
        ([BUFFER], HYBRID, {}),
        ([VECTOR, BUFFER, image(20, 20), replace(BUFFER, shape=(2, 5))], HYBRID, {"memory": 6}),
        ([GOAL, BUFFER, VECTOR, replace(image(20, 20), is_goal=True)], HYBRID, {}),
        ([GOAL, image(20, 20)], ActionSpec(1), {"layers": 1, "normalize": False}),
        ([GOAL, VECTOR], HYBRID, {"hyper": False}),
    ],
)
def test_the_policy_and_its_export_compute_what_the_checkpoint_did(parts, action, network):
    spec = spec_of(parts, action)
    actor, critic = save(spec, **network)
    saved = loaded(spec, "model=cnn", "model.bound_type=tanh")
    policy = saved.policy
    session = onnxruntime.InferenceSession(to_onnx(saved))
    names = [output.name for output in session.get_outputs()]
    rng = np.random.default_rng(0)
    memory = torch.zeros(20, actor.memory)
    for _ in range(3):
        seen = {  # the floats go far beyond the normaliser's clip, and beyond [0, 1]
            name: (rng.random((20, *part.shape)) * (255 if part.dtype == "uint8" else 6)).astype(
                part.dtype
            )
            for name, part in spec.observations.items()
        }
        for name, part in spec.observations.items():
            if part.is_buffer:  # some rows are padding, and some so small that it takes them for it
                seen[name] *= rng.choice(np.float32([0, 0.005, 1]), (20, part.shape[0], 1))
        feeds = {n: np.float32(x / 255 if x.dtype == np.uint8 else x) for n, x in seen.items()}
        inputs = list(map(torch.from_numpy, feeds.values()))
        means, branches, after = actor.act(inputs, memory)
        likeliest = [branch.argmax(dim=1).tolist() for branch in branches]

        choice = policy.act(seen, None, None, memory.numpy())
        assert choice.for_env().continuous == pytest.approx(means.numpy(), abs=1e-5)
        assert choice.discrete.T.tolist() == likeliest
        if critic is actor or not actor.memory:
            values = policy.estimate_values(seen, memory.numpy())
            assert values == pytest.approx(critic.value(inputs, memory).numpy(), abs=1e-4)

        feeds["action_masks"] = np.ones((20, sum(action.branches)), np.float32)
        feeds["recurrent_in"] = memory[:, None].numpy()
        feeds = {each.name: feeds[each.name] for each in session.get_inputs()}
        outputs = dict(zip(names, session.run(names, feeds), strict=True))
        if action.continuous:
            exported = outputs["deterministic_continuous_actions"]
            assert exported == pytest.approx(means.numpy(), abs=1e-5)
        if action.branches:
            assert outputs["deterministic_discrete_actions"].T.tolist() == likeliest
        if actor.memory:
            assert choice.memory == pytest.approx(after.numpy(), abs=1e-5)
        memory = after
    assert policy.log_std.exp().tolist() == pytest.approx([np.exp(-1) / 3] * action.continuous)


def test_a_yamls_network_is_its_checkpoints_and_any_other_is_replaced_aloud(caplog):
    caplog.set_level("INFO")
    save(spec_of([VECTOR, image(6, 6)]), kind="match3", memory=6)
    network = Network(
        hidden_units=WIDTH, normalize=True, vis_encode_type="match3", memory={"memory_size": 6}
    )
    words = [f"model.{key}={spelt(value)}" for key, value in model_settings(network, False).items()]
    of_yaml = starting_point(*words).config.model
    assert not caplog.messages

    unstored = ("sequence_length=64", "initial_log_std=-1.0986", "weight_init=fan_in")
    unstored += ("attention_size=128", "entity_norm=false")
    plain = starting_point(*(f"model.{each}" for each in unstored)).config.model
    assert plain == of_yaml
    [line] = caplog.messages
    assert "model.encoder_hidden_size_list=[8,8]" in line
    assert "obs_norm" not in line  # which is on already


@pytest.mark.parametrize(
    ("parts", "action", "message"),
    [
        (
            [VECTOR, image(20, 20)],
            ActionSpec(2, (2, 3)),
            r"it has 2 continuous and discrete \[3, 2",
        ),
        ([PartSpec((4,)), image(20, 20)], HYBRID, "have 3 values in all"),
        ([VECTOR], HYBRID, "an image as sensor 1"),
        ([image(20, 20), VECTOR], HYBRID, "no image or buffer as obs_0"),
        ([VECTOR, VECTOR], HYBRID, "it has an image as obs_1"),
        ([VECTOR, image(8, 8)], HYBRID, "a larger image as obs_1"),
        ([VECTOR, image(40, 40)], HYBRID, "has another size"),
        ([VECTOR, image(20, 20, channels=1)], HYBRID, "number 3"),
        ([PartSpec((1,)), image(20, 20), PartSpec((2,))], HYBRID, "obs_0 has 3 values"),
        ([VECTOR, image(20, 20), BUFFER], HYBRID, "no image or buffer as obs_2"),
    ],
)
def test_a_checkpoint_of_another_game_is_refused(parts, action, message):
    save(spec_of([VECTOR, image(20, 20)]))
    with pytest.raises(UserError, match=f"does not fit this game: .*{message}"):
        loaded(spec_of(parts, action))


def adding(name, value=None):
    return lambda content: content["Policy"].update({name: value or torch.ones(1)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update({"Optimizer:q_network": {}}), "SAC"),
        (adding("version_number", torch.tensor(np.nan)), "NaN or infinity in version_number"),
        (adding("version_number", "3"), "not a table of tensors"),
        (lambda content: content["Policy"].clear(), "not laid out as in mlagents"),
        (lambda content: content.update(code=Path("not a tensor")), "is damaged"),
    ],
)
def test_what_cannot_be_loaded_is_refused_before_the_game_starts(change, message):
    save(spec_of([VECTOR]))
    edit(change)
    with pytest.raises(UserError, match=message):
        starting_point()


def test_a_behaviour_is_found_by_its_file_its_folder_or_its_name(refused):
    save(spec_of([VECTOR]))
    save(spec_of([VECTOR]), "results/run/Goalie/checkpoint.pt", steps=7)
    save(spec_of([VECTOR]), "results/run/Goalie/Goalie-5.pt", steps=5)
    for word, steps in {
        "env.behavior=Ball": 1000,
        "env.behavior='Goalie?team=1'": 7,
        "init_from=results/run/Goalie": 7,
        "init_from=results/run/Goalie/Goalie-5.pt": 5,
    }.items():
        assert starting_point(word).position().env_steps == steps
    for words, message in {
        (): "several behaviours: Ball, Goalie",
        ("env.behavior=Goaly",): "Goalie",
        ("env.behavior=Ball", "env.frame_stack=2"): "env.frame_stack",
    }.items():
        with pytest.raises(UserError, match=message):
            starting_point(*words)
    for path in ("results/run", "results/run/Ball/checkpoint.pt"):
        assert "with init_from=" in refused("evaluate", path)


def test_images_that_mlagents_learn_saw_scrambled_are_warned_of(caplog):
    parts = spec_of([image(20, 20, "float32")]).observations
    save(EnvSpec(parts, HYBRID))
    loaded(EnvSpec(parts, HYBRID, package_version="4.0.1"))
    assert "scrambled" not in caplog.text
    loaded(EnvSpec(parts, HYBRID, package_version="3.0.0"))
    assert "scrambled" in caplog.text


ON_A_PROBE = [*probe("Aim"), *BRIEF, "init_from=results/run"]
ONE_NUMBER = spec_of([PartSpec((1,))], AIM)


def test_popart_keeps_the_critics_values_and_the_statistics_keep_their_weight(backend):
    critic = save(ONE_NUMBER)[1]
    frozen = ["algo.learn.learning_rate=0", "algo.learn.value_norm=true"]
    policy = fit(*ON_A_PROBE, *frozen, backend=backend)[0].policy
    assert not policy.value_scale.is_identity
    expected = critic.value([torch.tensor([[0.0], [3.0]])], None).numpy()
    assert value_of(policy, [0], [3]) == pytest.approx(expected, abs=1e-4)
    assert policy.inputs.normalisers[0].count == 1000


def test_the_first_step_is_a_small_one(backend):
    actor = save(ONE_NUMBER)[0]
    one_step = ["algo.learn.epoch_per_collect=1", "algo.learn.batch_size=null"]
    trainer = fit(*ON_A_PROBE, *one_step, "algo.learn.learning_rate=0.2", backend=backend)[0]
    before = actor.weights["network_body._body_endoder.seq_layers.2.weight"]
    moved = (trainer.policy.actor_body[3].weight - before).abs().max().item()
    assert moved == pytest.approx(0.2 / 200, rel=0.02)


@pytest.mark.parametrize(
    ("network", "words", "critic_only"),
    [
        ({}, [], 0),
        ({"critic": "poca"}, [], 3),
        ({"critic": "poca"}, ["algo.learn.critic_warmup_updates=1"], 1),
        ({"memory": 4}, [], 3),
        ({}, ["algo.collect.reward_scaling=true"], 3),
    ],
)
def test_the_actor_waits_for_a_critic_that_did_not_carry_over(network, words, critic_only):
    save(ONE_NUMBER, **network)
    updates = fit(*ON_A_PROBE, "max_env_step=256", *words)[1]
    waited = ["loss/policy" not in update.metrics for update in updates]
    assert waited == [True] * critic_only + [False] * (4 - critic_only)


def test_a_resumed_run_goes_on_easing_in_with_the_checkpoint_gone(cli):
    save(ONE_NUMBER, critic="poca")
    words = [*ON_A_PROBE, "algo.learn.learning_rate=0.01", "init_progress=true"]
    train(words, "max_env_step=1128", run_dir="parts")
    shutil.rmtree("results")
    assert cli("resume", "parts", "--trust", "max_env_step=1320")[0] == 0
    assert ["loss/policy" in row for row in read_metrics("parts")] == [False] * 3 + [True] * 2
    assert load_checkpoint(Path("parts/checkpoints/latest.pt")).policy.initial_env_steps == 1000


@pytest.mark.slow
def test_a_run_in_mlagents_own_folder_evaluates_and_exports_without_it(cli):
    spec = spec_of([image(20, 28), VECTOR])
    save(spec, memory=4)
    build = aim_build(sensors=["camera", "vector"], branches=[3, 2])
    words = ["init_from=results/run/Ball/checkpoint.pt", "hydra.run.dir=results/run"]
    assert cli(*QUICK, build.word, *words)[0] == 0
    assert "memory_wiring: serial" in Path("results/run/config.yaml").read_text()
    assert starting_point("model.memory_size=4", "model.activation=silu").spec == spec  # ours now
    shutil.rmtree("results/run/Ball")
    assert cli("evaluate", "results/run", build.word)[0] == 0
    assert cli("export", "results/run", "--to", "onnx", "--out", "again.onnx")[0] == 0


def course(*values):
    lessons = [f"{{value:{value},until:{{score:99}}}}" for value in values[:-1]]
    return f"{{lessons:[{','.join(lessons)},{{value:{values[-1]}}}]}}"


@pytest.mark.slow
def test_init_progress_takes_up_the_step_the_schedules_and_the_lessons():
    save(ONE_NUMBER, steps=768)
    status = {"wall": {"lesson_num": 1}, "gap": {"lesson_num": 7}, "gone": {"lesson_num": 1}}
    write("results/run/run_logs/training_status.json", json.dumps(status | {"Ball": {"elo": 1}}))
    build = Build("school")
    words = [
        *QUICK,
        build.word,
        "init_progress=true",
        "algo.learn.learning_rate={start:1e-3,end:0}",
    ]
    words += [f"env.parameters.wall={course(1, 2, 3)}", f"env.parameters.gap={course(4, 5)}"]
    first = train(words, "init_from=results/run", "max_env_step=1024")
    rows = read_metrics(first.path)
    assert [row["env_steps"] for row in rows] == [896, 1024]
    assert rows[0]["train/learning_rate"] == pytest.approx(0.25e-3)
    assert {(each["parameter"], each["sent"][1]) for each in build.notes("parameter")} >= {
        ("wall", 2),
        ("gap", 5),
    }
    assert not [each for each in build.notes("parameter") if each["sent"][1] in (1, 4)]

    latest = first.path / "checkpoints/latest.pt"
    same = ["model.encoder_hidden_size_list=[8,8]", "model.activation=silu"]
    with training_for(compose(*words, *same, f"init_from={latest}", "max_env_step=2048")) as second:
        assert second.trainer.first.counters.progress == (0.5, 2)
        assert second.curriculum.lesson == {"wall": 1, "gap": 1}


def test_init_progress_says_why_it_cannot_go_on(refused):
    save(ONE_NUMBER)
    words = [*ON_A_PROBE, "init_progress=true"]
    assert "needs init_from" in refused(*words, "init_from=null")
    assert "already made 1,000 steps" in refused(*words, "max_env_step=1000")
    write("results/run/run_logs/training_status.json", '{"wall": {"lesson_')
    assert "training_status.json is damaged" in refused(*words, "max_env_step=2000")
