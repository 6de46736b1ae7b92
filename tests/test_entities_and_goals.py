"""Attention over lists of entities, goal conditioning, and `model=resnet`."""

from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import torch
import yaml
from gymnasium import spaces
from helpers import BRIEF, compose, fit, registered
from probes import Glimpse
from pytest import approx  # noqa: PT013
from test_export import exported, run_model

from rl_pipeline import ActionSpec, EnvSpec, PartSpec, Policy, UserError, load_policy, train
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.gym.descriptions import describe
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.models.attention import EntityAttention
from rl_pipeline.models.goals import FEW_GOALS, HyperLayer

BEACONS = ["env=gym", "env.env_id=entity_envs:Beacons-v0", "env.max_entities=10"]
ENCODERS = {"entity_encoder": "attention", "goal_conditioning_type": "hyper"}
PARTS = {
    "obs_0": PartSpec((5, 3), is_buffer=True),
    "obs_1": PartSpec((2,), is_goal=True),
    "obs_2": PartSpec((3, 4), is_buffer=True),
}
# Those of ML-Agents' own exports with attention, a hypernetwork and continuous actions.
THEIR_OPERATORS = {"Add", "Cast", "Clip", "Concat", "Constant", "Div", "Gemm", "Identity", "Less"}
THEIR_OPERATORS |= {"MatMul", "Mul", "Pow", "RandomNormalLike", "ReduceMean", "ReduceSum"}
THEIR_OPERATORS |= {"Reshape", "Sigmoid", "Slice", "Softmax", "Sqrt", "Sub", "Transpose"}


def draw(rng, parts, count):
    """With about half of each list's rows as padding, and none at all for the first agent."""
    seen = {name: np.float32(rng.uniform(1, 255, (count, *p.shape))) for name, p in parts.items()}
    for name in (name for name in parts if parts[name].is_buffer):
        seen[name] *= rng.random((count, *parts[name].shape[:-1], 1)) < 0.5
        seen[name][0] = 0
    return seen


@pytest.mark.parametrize("seed", range(5))
def test_attention_with_no_padding_has_the_outputs_and_gradients_of_the_definition(seed):
    torch.manual_seed(seed)
    shapes = [{"a": (6, 3)}, {"a": (1, 2), "b": (2, 4, 3)}][seed % 2]
    own = torch.randn(9, 2) if seed % 3 else None
    attention = EntityAttention(shapes, 0 if own is None else 2, width=8)
    for weight in attention.parameters():
        weight.data = torch.randn_like(weight)
    parts = {name: torch.randn(9, *shape[:-1], shape[-1] + 1) for name, shape in shapes.items()}
    for part in parts.values():
        part[..., -1] = (part[..., -1] > 0) * float(seed < 4)  # at last, no entity anywhere

    def outputs_and_gradients():
        output = attention(parts, own)
        loss = (output * torch.arange(72).view(9, 8).sin()).sum()
        gradients = torch.autograd.grad(loss, list(attention.parameters()))
        return torch.cat([each.flatten() for each in (output.detach(), *gradients)]).numpy()

    ragged = outputs_and_gradients()
    attention._without_padding = attention._with_padding
    assert ragged == approx(outputs_and_gradients(), abs=2e-3, rel=1e-3)
    assert ragged.any() == (seed < 4)


@pytest.mark.parametrize(("package", "memory_size"), [("2.3.0", 0), ("3.0.0", 6)])
def test_actions_ignore_the_entities_order_also_through_onnx(package, memory_size):
    settings = ENCODERS | {"memory_size": memory_size, "activation": "silu"}
    policy, model = exported(PARTS, ActionSpec(2), package=package, **settings)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        seen = draw(rng, PARTS, 7)
        memory = np.float32(rng.normal(size=(7, memory_size)))
        expected = policy.act(seen, None, None, memory).for_env().continuous
        assert expected.std(axis=0).min() > 0.01
        for name in ("obs_0", "obs_2"):
            seen[name] = np.array([rng.permutation(rows) for rows in seen[name]])
        assert policy.act(seen, None, None, memory).for_env().continuous == approx(
            expected, abs=1e-4
        )
        for name in ("obs_0", "obs_2") if package < "3" else ():  # as Barracuda lays it out
            seen[name] = seen[name].reshape(7, *PARTS[name].shape[::-1]).transpose(0, 2, 1)
        outputs = run_model(
            model, seen | ({"recurrent_in": memory[:, None]} if memory_size else {})
        )
        assert outputs["deterministic_continuous_actions"] == approx(expected, abs=1e-4)

    nodes = onnx.load_from_string(model).graph.node
    assert {node.op_type for node in nodes} <= THEIR_OPERATORS | (
        {"Tanh"} if memory_size else set()
    )
    turns = {tuple(node.attribute[0].ints) for node in nodes if node.op_type == "Transpose"}
    assert (0, 2, 3, 1) not in turns  # which Unity's runtimes misread


def test_an_entity_near_the_origin_or_at_the_mean_is_not_padding():
    policy = Policy(EnvSpec({"list": PartSpec((2, 1), is_buffer=True)}, ActionSpec(1)), **ENCODERS)
    seen = np.float32([[[0.001], [0]], [[0.003], [0.002]]])
    policy.inputs.merge(policy.inputs.measure({"list": 0 * seen}, slice(None)))
    assert policy.inputs.blank_parts() == ["list"]
    policy.inputs.merge(policy.inputs.measure({"list": seen}, slice(None)))
    scaled = policy.inputs({"list": torch.from_numpy(seen)})["list"]
    assert scaled[..., 1].tolist() == [[1, 0], [1, 1]]
    assert scaled[1, :, 0].tolist() == approx([1.5**0.5, 0], abs=1e-4)


def test_a_few_goals_give_what_many_would():
    torch.manual_seed(0)
    layer = HyperLayer(3, 4, goal_size=2)
    goals = torch.randn(2 * FEW_GOALS, 2)
    goals[:8] = goals[torch.arange(8) % 3]
    inputs = torch.randn(len(goals), 3)
    results = []
    for rows in (8, len(goals)):
        output = layer(inputs[:rows], goals[:rows])[:8]
        gradients = torch.autograd.grad(output.sin().sum(), list(layer.parameters()))
        results.append(torch.cat([each.flatten() for each in (output.detach(), *gradients)]))
    assert results[0].numpy() == approx(results[1].numpy(), abs=1e-5)


def test_a_config_from_before_these_encoders_keeps_its_flat_ones():
    new = compose("env=unity", "env.executable=editor").to_dict()
    assert {key: new["model"].pop(key) for key in ENCODERS} == ENCODERS
    policy = Policy(EnvSpec(PARTS, ActionSpec(1)), **validate(new).model.arguments())
    assert policy.actor_body[1].in_features == 15 + 2 + 12
    assert "obs_0 is a list of up to 5 entities, flattened" in policy.architecture.describe()[0]


def test_too_large_a_hypernetwork_is_refused():
    with pytest.raises(UserError, match="goal_conditioning_type=none"):
        Policy(EnvSpec(PARTS, ActionSpec(1)), encoder_hidden_size_list=[4096] * 2, **ENCODERS)


def spaces_of(space, warn=pytest.fail):
    observation = describe(space, is_action=False, max_entities=3)
    return Spaces(
        {"observation": observation, "action": describe(spaces.Discrete(2), is_action=True)}, warn
    )


@pytest.mark.parametrize("stack", [False, True])
def test_a_sequence_becomes_rows_that_end_in_a_1(stack):
    entity = spaces.Tuple([spaces.Discrete(2), spaces.Box(-9, 9, (1,))])
    lists = [((1, [0.0]), (0, [7.0])), (), ((1, [2.0]),) * 4]
    if stack:
        lists = [
            tuple(np.array([each[leaf] for each in rows]) for leaf in (0, 1)) for rows in lists
        ]
    warnings = []
    reader = spaces_of(spaces.Sequence(entity, stack=stack), warnings.append)
    assert reader.encode(lists)["observation"].tolist() == [
        [[0, 1, 0, 1], [1, 0, 7, 1], [0, 0, 0, 0]],
        [[0, 0, 0, 0]] * 3,
        [[0, 1, 2, 1]] * 3,
    ]
    assert not reader.encode(lists[1:2])["observation"].any()
    [warning] = warnings
    assert "env.max_entities" in warning


def test_a_sequence_of_sequences_is_refused():
    with pytest.raises(UserError, match="a Sequence of those"):
        spaces_of(spaces.Sequence(spaces.Sequence(spaces.Discrete(2))))


@pytest.mark.slow
def test_attention_is_cloned_fine_tuned_resumed_and_loaded(cli):
    env = gymnasium.make("entity_envs:Beacons-v0", most=4, scale=1000.0).unwrapped
    reader = Spaces(
        {
            "observation": describe(env.observation_space, is_action=False, max_entities=10),
            "action": describe(env.action_space, is_action=True),
        }
    )
    games = [(env.reset(seed=seed)[0], env.answer) for seed in range(1500)]
    parts = reader.encode([seen for seen, _ in games]).values()
    states = np.hstack([part.reshape(len(games), -1) for part in parts])
    actions = [[answer] for _, answer in games]
    np.savez("demos.npz", states=states, actions=actions, traj_lengths=np.ones(len(games)))

    words = [*BEACONS, "env.kwargs={most:4,scale:1000}", "model.attention_size=32", *BRIEF]
    cloning = ["algo=bc", "algo.demos=demos.npz", "algo.learn.learning_rate=3e-3"]
    clone = train(words, cloning, "algo.collect.n_sample=30_000", run_dir="clone")
    policy = load_policy(clone)
    fresh = [(env.reset(seed=seed)[0], env.answer) for seed in range(2000, 2100)]
    assert sum(policy.act(seen) == answer for seen, answer in fresh) >= 90

    beside = ["cloning.demos=demos.npz", "cloning.samples_per_update=64", "reward=curiosity"]
    status, out, _ = cli(*words, *beside, "init_from=clone", "hydra.run.dir=run")
    assert (status, "beacons is a list of up to 10 entities, read by attention" in out) == (0, True)
    assert cli("resume", "run", "--trust", "max_env_step=128")[0] == 0


def test_weights_that_flattened_their_entities_go_on_doing_so():
    train(BEACONS, BRIEF, "model.entity_encoder=flat", run_dir="flat")
    config = train(BEACONS, BRIEF, "init_from=flat").path / "config.yaml"
    assert yaml.safe_load(Path(config).read_text())["model"]["entity_encoder"] == "flat"


def test_each_frame_of_a_stack_is_a_list_of_its_own():
    policy = fit(*BEACONS, *BRIEF, "env.frame_stack=2", "model.memory_size=4")[0].policy
    assert len(policy.actor_body[0].attention.embeddings) == 2


def test_model_resnet_has_residual_blocks_and_works_with_a_signal():
    class Wider(Glimpse):
        observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)

        def observe(self):
            return super().observe().repeat(2, axis=0).repeat(2, axis=1)

    words = [*registered(Wider), *BRIEF, "algo.learn.epoch_per_collect=1", "reward=curiosity"]
    trainee, [update] = fit(*words, "model=resnet")
    assert "ResidualBlock" in str(trainee.policy)
    assert update.metrics["curiosity/raw_reward"] > 0
