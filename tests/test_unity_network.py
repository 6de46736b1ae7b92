"""The game decides the network: its sensors the encoders, and its actions what beta weighs."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from builds import QUICK
from helpers import (
    clipped_gradients,
    collector_of,
    compose,
    fit,
    on_backend,
    training_for,
    vector_spec,
    write,
)
from mlagents_scenes import aim_build
from test_backends import Noise

from rl_pipeline import PPO, ActionSpec, EnvSpec, PartSpec, Policy, train
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.fused.support import why_unsupported
from rl_pipeline.interop.onnx.export import to_onnx
from rl_pipeline.models.memory import Memory
from rl_pipeline.runs.saved import open_policy
from rl_pipeline.training.assembly import build_policy
from rl_pipeline.training.trained import SavedRun

UNITY = ["env=unity", "env.executable=editor"]
VECTOR = PartSpec((3,))


def camera(side):
    return PartSpec((3, side, side), "uint8", layout="channels_first")


def policy_for(parts, *words):
    torch.manual_seed(0)
    spec = EnvSpec({f"obs_{index}": part for index, part in enumerate(parts)}, ActionSpec(2))
    return build_policy(compose(*UNITY, *words), spec)


def kernels_of(policy):
    modules = policy.actor_body.modules()
    return [each.kernel_size[0] for each in modules if isinstance(each, torch.nn.Conv2d)]


@pytest.mark.parametrize(
    ("words", "kernels"),
    [
        ([], [8, 4]),
        (["model=recurrent"], [8, 4]),
        (["model.vis_encode_type=match3"], [3, 3]),
        (["model.vis_encode_type=null"], []),
        (["model=cnn"], [8, 4, 3]),
    ],
)
def test_a_camera_gets_the_convolutions_that_are_named(words, kernels):
    assert kernels_of(policy_for([VECTOR, camera(36)], *words)) == kernels


@pytest.mark.parametrize("part", [VECTOR, PartSpec((30, 30)), PartSpec((2, 19, 40))])
def test_with_no_image_of_that_size_the_network_is_the_plain_one(part, caplog):
    caplog.set_level("INFO")
    policy = policy_for([part])
    assert (
        policy.weights_sha256() == policy_for([part], "model.vis_encode_type=null").weights_sha256()
    )
    assert why_unsupported(policy, {}) is None
    assert ("too small for vis_encode_type simple" in caplog.text) == (len(part.shape) == 3)


def test_a_resnet_keeps_off_the_fused_backend_only_if_it_has_an_image():
    reasons = [
        why_unsupported(policy_for([part], "model.vis_encode_type=resnet"), {})
        for part in (PartSpec((2, 20, 20)), PartSpec((20,)))
    ]
    assert reasons == ["the model has residual blocks", None]


def test_a_new_resnets_output_is_of_about_unit_size():
    policy = policy_for([camera(40)], "model.vis_encode_type=resnet")
    code = policy.actor_body[0]({"obs_0": torch.rand(4, 3, 40, 40)})
    assert 0.1 < code.square().mean().sqrt() < 3


class Narrow(Policy):
    def __init__(self, spec, width):
        super().__init__(spec, encoder_hidden_size_list=[width])


def test_a_users_model_class_need_not_take_the_key():
    write("conf/model/narrow.yaml", "_target_: test_unity_network.Narrow\nwidth: 3\n")
    config = compose(*UNITY, "model=narrow", config_dir=Path("conf").absolute())
    assert isinstance(build_policy(config, vector_spec(continuous=1)), Narrow)


def test_a_users_model_file_and_other_envs_keep_their_own_value():
    write("conf/model/board.yaml", "defaults: [mlp, _self_]\nvis_encode_type: match3\n")
    config = compose(*UNITY, "model=board", config_dir=Path("conf").absolute())
    assert config.model.vis_encode_type == "match3"
    assert compose("env=cartpole").model.vis_encode_type is None


@pytest.mark.parametrize("kind", ["simple", "fully_connected", "resnet"])
def test_barracuda_finds_no_change_of_layout_in_the_export(kind):
    policy = policy_for([VECTOR, camera(28)], f"model.vis_encode_type={kind}", "model=recurrent")
    config = compose(*UNITY, "env.package_version=2.3")
    model = onnx.load_from_string(to_onnx(SavedRun(Path(), config, policy.spec, policy, 0)))
    assert "Transpose" not in {node.op_type for node in model.graph.node}


def test_a_serial_memory_is_not_trained_by_a_critic_with_layers_of_its_own():
    def reaches_the_lstm(**settings):
        policy = Policy(vector_spec(continuous=1), memory_size=4, **settings)
        policy.critic({"observation": torch.ones(2, 1)}, Memory(torch.ones(2, 4))).sum().backward()
        return policy.recurrence.lstm.weight_hh_l0.grad is not None

    assert not reaches_the_lstm(memory_wiring="serial")
    assert reaches_the_lstm(memory_wiring="serial", share_encoder=True)
    assert reaches_the_lstm()


@pytest.mark.slow
def test_a_stacked_buffer_sensor_is_not_a_picture():
    build = aim_build(sensors=["buffer", "camera"], side=6)
    words = [build.word, "env.frame_stack=2", "model.vis_encode_type=match3"]
    with training_for(compose(*QUICK, *words)) as training:
        assert list(training.trainer.first.policy.pictures) == ["obs_1"]


@pytest.mark.slow
def test_a_run_that_flattened_its_camera_is_trained_on_as_it_was():
    words = [*QUICK, aim_build(sensors=["camera"]).word, "max_env_step=1"]
    first = train(words, "model.vis_encode_type=null")
    path = first.path / "checkpoints/best.pt"
    content = torch.load(path)
    del content["config"]["model"]["vis_encode_type"]  # as before there was such a key
    torch.save(content, path)
    trainer = fit(*words, f"init_from={first.path}", "algo.learn.learning_rate=0")[0]
    before = open_policy(first.path, trust=False).policy
    assert torch.equal(trainer.policy.actor_body[1].weight, before.actor_body[1].weight)


@pytest.mark.parametrize(
    ("action", "of_continuous", "of_branch"),
    [
        (ActionSpec(3), 0.1, None),
        (ActionSpec(0, (2, 2, 2)), None, 0.3),
        (ActionSpec(1, (2,)), 0.2, 0.2),
        (ActionSpec(4, (2, 2)), 0.15, 0.6),
    ],
)
def test_a_beta_of_a_tenth_weighs_each_entropy_as_in_mlagents(
    action, of_continuous, of_branch, backend
):
    spec = vector_spec(1, action.continuous, action.branches)
    policy = Policy(spec, obs_norm=False)
    head = policy.actor_head[-1]
    with torch.no_grad():  # each branch's odds are 3 to 1
        head.weight.zero_()
        head.bias[action.continuous :: 2] = math.log(3)
    for critic in policy.critic_parameters():
        critic.detach().zero_()
    learn = {"entropy_weight": 0.1, "entropy_per_branch": True, "learning_rate": 0}
    learn |= {"batch_size": None, "grad_clip_value": None, "value_norm": False}
    algorithm = PPO(policy, torch.Generator(), learn=learn)
    rollout = collector_of(Noise(spec, 4, has_masks=False), policy, 8).collect().experience
    rollout["reward"][:] = 0  # with no advantage, only the bonus has a gradient
    with on_backend(backend, algorithm):
        gradients = clipped_gradients(algorithm, algorithm.update(rollout, Progress(0, 0)))
    if of_continuous:  # dH / d(log std) = 1
        assert gradients[policy.log_std].numpy() == pytest.approx(-of_continuous)
    if of_branch:  # dH / d(first logit) = -p (1 - p) log(p / (1 - p))
        first_logits = gradients[head.bias][action.continuous :: 2].numpy()
        assert first_logits == pytest.approx(of_branch * 3 / 16 * np.log(3), rel=1e-4)
