import math

import numpy as np
import pytest
import torch
from helpers import column, vector_spec
from torch.distributions import Categorical, Normal

from rl_pipeline import ActionSpec, EnvSpec, PartSpec, Policy, UserError
from rl_pipeline.models.distribution import ActionDistribution


def generator():
    return torch.Generator().manual_seed(0)


def test_hybrid_log_prob_and_entropy_agree_with_torch_distributions():
    mean, log_std, logits = (torch.randn(6, size, generator=generator()) for size in (2, 2, 7))
    mask = torch.ones(6, 7, dtype=torch.bool)
    mask[::2, [0, 4]] = False
    ours = ActionDistribution(mean, log_std, logits, (3, 4), mask)
    action = ours.sample(generator())

    normal = Normal(mean, log_std.exp())
    allowed = logits.masked_fill(~mask, -torch.inf)
    first, second = Categorical(logits=allowed[:, :3]), Categorical(logits=allowed[:, 3:])
    log_prob = normal.log_prob(action.continuous).sum(1)
    log_prob += first.log_prob(action.discrete[:, 0]) + second.log_prob(action.discrete[:, 1])
    torch.testing.assert_close(ours.log_prob(action), log_prob)
    entropy = normal.entropy().sum(1) + first.entropy() + second.entropy()
    torch.testing.assert_close(ours.entropy(), entropy)


def test_samples_follow_the_distribution():
    count = 40_000
    logits = torch.tensor([0.1, 0.6, 0.3, 5.0]).log().expand(count, 4)
    mask = torch.tensor([True, True, True, False]).expand(count, 4)
    mean, log_std = torch.full((count, 1), 2.0), torch.tensor([0.5]).log()
    action = ActionDistribution(mean, log_std, logits, (4,), mask).sample(generator())
    shares = torch.bincount(action.discrete[:, 0], minlength=4) / count
    assert shares.tolist() == pytest.approx([0.1, 0.6, 0.3, 0], abs=0.01)
    assert shares[3] == 0
    assert action.continuous.mean() == pytest.approx(2.0, abs=0.01)
    assert action.continuous.std() == pytest.approx(0.5, abs=0.01)


def test_one_allowed_choice_of_a_thousand_is_certain_and_has_finite_gradients():
    logits = (50 * torch.randn(64, 1000, generator=generator())).requires_grad_()
    mask = torch.eye(1000, dtype=torch.bool)[:64]
    distribution = ActionDistribution(torch.zeros(64, 0), torch.zeros(0), logits, (1000,), mask)
    action = distribution.sample(generator())
    assert action.discrete[:, 0].tolist() == list(range(64))
    assert torch.equal(distribution.mode().discrete, action.discrete)
    total = distribution.log_prob(action).abs().sum() + distribution.entropy().abs().sum()
    total.backward()
    assert total == 0
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    ("kind", "continuous", "branches", "fits"),
    [
        ("gaussian", 2, (), True),
        ("gaussian", 0, (2,), False),
        ("gaussian", 2, (2,), False),
        ("categorical", 0, (2, 3), True),
        ("categorical", 2, (), False),
        ("any", 2, (2,), True),
    ],
)
def test_a_model_may_insist_on_its_kind_of_action(kind, continuous, branches, fits):
    spec = vector_spec(3, continuous, branches)
    if fits:
        choice = Policy(spec, action_kind=kind).act({"observation": np.zeros((5, 3))}, None, None)
        assert choice.continuous.shape == (5, continuous)
        assert choice.discrete.shape == (5, len(branches))
    else:
        with pytest.raises(UserError, match=f"model={kind} is for"):
            Policy(spec, action_kind=kind)


@pytest.mark.parametrize("shared", [True, False])
def test_the_value_loss_reaches_the_actor_only_when_layers_are_shared(shared):
    policy = Policy(vector_spec(3, continuous=1), share_encoder=shared)
    policy({"observation": torch.ones(2, 3)})[1].sum().backward()
    assert all((weight.grad is not None) == shared for weight in policy.actor_body.parameters())


def test_layer_settings_give_the_expected_number_of_weights():
    heads = {"actor_head_layer_num": 1, "actor_head_hidden_size": 5}
    heads |= {"critic_head_layer_num": 2, "critic_head_hidden_size": 7}
    spec = vector_spec(3, branches=(2,))
    policy = Policy(spec, share_encoder=True, encoder_hidden_size_list=[4], **heads)
    trunk, actor, critic = 4 * 4, 5 * 5 + 6 * 2, 5 * 7 + 8 * 7 + 8
    assert sum(weight.numel() for weight in policy.parameters()) == trunk + actor + critic


@pytest.mark.parametrize(
    ("sigma_type", "learns", "varies"),
    [("fixed", False, False), ("independent", True, False), ("conditioned", True, True)],
)
def test_the_three_kinds_of_std(sigma_type, learns, varies):
    policy = Policy(vector_spec(1, continuous=1), sigma_type=sigma_type, initial_log_std=-1)
    log_std = policy.distribution({"observation": torch.tensor([[1.0], [-1.0]])}).log_std
    assert log_std.flatten().tolist()[0] == pytest.approx(-1, abs=0.05)
    assert log_std.requires_grad == learns
    assert (len(log_std.unique()) > 1) == varies


def test_the_std_stays_within_its_bounds():
    policy = Policy(vector_spec(1, continuous=2), log_std_bounds=[-2, 0.5])
    policy.log_std.data = torch.tensor([-9.0, 9.0])
    assert policy.distribution({"observation": torch.ones(1, 1)}).log_std.tolist() == [-2, 0.5]


def test_the_env_gets_a_clipped_action_and_the_learner_the_sample():
    choice = Policy(vector_spec(1, 1)).act({"observation": np.zeros((200, 1))}, None, generator())
    assert np.abs(choice.continuous).max() > 1
    assert np.abs(choice.for_env().continuous).max() == 1


def test_rescaling_the_critic_changes_its_units_and_not_its_values():
    policy, seen = Policy(vector_spec(1, 1)), {"observation": torch.tensor([[1.0], [-2.0]])}
    policy.rescale_values(torch.tensor([0.0, 2.0]))
    before = policy.value(seen)
    policy.rescale_values(torch.tensor([100.0, 102.0]))
    assert policy.value_scale.mean == 51
    torch.testing.assert_close(policy.value(seen), before, atol=1e-4, rtol=0)


def test_convolved_images_are_scaled_rather_than_standardised():
    spec = EnvSpec({"image": PartSpec((2, 2), "uint8")}, ActionSpec(1))
    policy = Policy(spec, kernel_size=[2], stride=[1])
    image = torch.tensor([[[0, 51], [102, 255]]], dtype=torch.uint8)
    assert not policy.inputs.standardised
    assert policy.inputs({"image": image})["image"].flatten().tolist() == pytest.approx(
        [0, 0.2, 0.4, 1]
    )


def outputs_with_unit_weights(observation, **model):
    """The actor's mean and the critic's value, through one hidden unit."""
    policy = Policy(vector_spec(1, 1), encoder_hidden_size_list=[1], **model)
    for name, parameter in policy.named_parameters():
        parameter.data.fill_(name.endswith("weight"))
    policy.inputs.merge(policy.inputs.measure(column([1, 5]), np.arange(2)))
    distribution, value = policy({"observation": torch.tensor([[observation]])})
    return distribution.mean.item(), value.item()


@pytest.mark.parametrize(
    ("model", "mean", "value"),
    [
        ({}, math.tanh(-2), math.tanh(-2)),
        ({"activation": "relu"}, 0, 0),
        ({"activation": "elu"}, math.expm1(-2), math.expm1(-2)),
        ({"activation": "silu"}, -2 / (1 + math.exp(2)), -2 / (1 + math.exp(2))),
        ({"critic_activation": "relu"}, math.tanh(-2), 0),
        ({"activate_encoder_output": False}, -2, -2),
        ({"activate_encoder_output": False, "bound_type": "tanh"}, math.tanh(-2), -2),
        ({"activate_encoder_output": False, "obs_norm": True}, -2.5, -2.5),  # (-2 - 3) / 2
    ],
    ids=str,
)
def test_what_each_option_makes_of_an_input(model, mean, value):
    outputs = outputs_with_unit_weights(-2.0, **{"obs_norm": False} | model)
    assert outputs == pytest.approx((mean, value))


@pytest.mark.parametrize(("weight_init", "variance"), [("orthogonal", 2 / 64), ("fan_in", 2 / 4)])
def test_only_fan_in_scales_a_widening_layer_by_its_inputs(weight_init, variance):
    policy = Policy(vector_spec(4, 1), encoder_hidden_size_list=[64, 8], weight_init=weight_init)
    wider, narrower = policy.actor_body[1], policy.actor_body[3]
    assert wider.weight.square().mean().item() == pytest.approx(variance)
    assert narrower.weight.square().mean().item() == pytest.approx(2 / 64)


def test_initial_weights_are_orthogonal_or_pytorchs_own():
    def layers(weight_init):
        policy = Policy(vector_spec(16, 1), encoder_hidden_size_list=[16], weight_init=weight_init)
        return policy.actor_body[1], policy.actor_head[-1], policy.critic_head[-1]

    hidden, actor, critic = layers("orthogonal")
    torch.testing.assert_close(hidden.weight @ hidden.weight.T, 2 * torch.eye(16))
    assert [actor.weight.norm().item(), critic.weight.norm().item()] == pytest.approx([0.01, 1])
    assert not hidden.bias.any()
    hidden, _, _ = layers("torch")  # uniform within 1 / sqrt(inputs)
    assert 0.2 < hidden.weight.abs().max() <= 0.25
    assert hidden.bias.any()
