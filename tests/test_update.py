"""One update on two steps, worked by hand, and what each option does to it on every backend.

The critic's value is the observation, and both choices start with probability 0.5. The steps see
1 and 2, and earn 3 and 1. With a discount of 0.5, the returns are 3.5 and 1, so the advantages are
2.5 and -1.
"""

import math
from types import SimpleNamespace

import pytest
import torch
from helpers import clipped_gradients, collector_of, identity_critic, on_backend, vector_spec
from probes import Scripted
from probes import scripted_step as step
from pytest import approx  # noqa: PT013

from rl_pipeline import A2C, PPO
from rl_pipeline.algos.schedules import Progress

SPEC = vector_spec(branches=(2,))
COLLECT = {"discount_factor": 0.5, "gae_lambda": 1.0}
LEARN = {"adv_norm": "none", "value_norm": False, "grad_clip_value": None, "value_weight": 0.25}
LEARN |= {"optimizer": "adam", "learning_rate": 0.01, "eps": 1e-8}
# Of 0.25 x the mean squared error, by the critic's weight and by its bias.
WEIGHT_GRADIENT = 0.25 * (-2.5 * 1 + 1 * 2)
BIAS_GRADIENT = 0.25 * (-2.5 + 1)
# Many small steps with no momentum, so that a clip stops them close to its edge.
CREEPING = {"epoch_per_collect": 300, "betas": (0, 0), "learning_rate": 0.002}


def update(backend, kind=PPO, observations=(1, 2), is_cut_off=False, **settings):
    policy = identity_critic(SPEC)
    policy.actor_head[-1].weight.data.zero_()
    steps = [
        step(deciding=[(0, observations[0], 0)]),
        step(deciding=[(0, observations[1], 3)]),
        step(ended=[(0, 0, 1, is_cut_off)]),
    ]
    rollout = collector_of(Scripted(SPEC, steps), policy, 2).collect().experience
    collect = COLLECT | settings.pop("collect", {})
    learn = LEARN | ({"epoch_per_collect": 1} if kind is PPO else {}) | settings
    algorithm = kind(policy, torch.Generator(), collect=collect, learn=learn)
    with on_backend(backend, algorithm):
        metrics = algorithm.update(rollout, Progress(0, 0))
    return SimpleNamespace(
        metrics=metrics,
        algorithm=algorithm,
        policy=policy,
        critic=policy.critic_head[-1],
        batch=rollout.batch(policy, 0.5, 1.0),  # with the values after the update
    )


@pytest.mark.parametrize("kind", [PPO, A2C])
def test_the_losses_and_the_gradient(backend, kind):
    done = update(backend, kind)
    assert done.metrics["loss/policy"] == approx(-0.75 if kind is PPO else 0.75 * math.log(2))
    assert done.metrics["loss/value"] == approx((2.5**2 + 1) / 2)
    assert done.metrics["policy/entropy"] == approx(math.log(2))
    gradients = clipped_gradients(done.algorithm, done.metrics)
    assert gradients[done.critic.weight].item() == approx(WEIGHT_GRADIENT)
    assert gradients[done.critic.bias].item() == approx(BIAS_GRADIENT)


def test_the_whole_gradient_is_scaled_down_to_grad_clip_value(backend):
    done = update(backend, grad_clip_value=0.1, betas=(0, 0.999))
    optimizer = done.algorithm.optimizer
    applied = dict(zip(optimizer.names, optimizer.momenta, strict=True))  # as there is no momentum
    assert torch.cat([each.flatten() for each in applied.values()]).norm() == approx(0.1, rel=1e-4)
    scale = 0.1 / done.metrics["train/grad_norm"]
    assert applied["critic_head.0.bias"].item() == approx(BIAS_GRADIENT * scale, rel=1e-4)


@pytest.mark.parametrize(
    ("collect", "advantages", "returns"),
    [
        ({}, [2.5, -1], [3.5, 1]),
        ({"discount_factor": 1}, [3, -1], [4, 1]),
        ({"gae_lambda": 0}, [3, -1], [4, 1]),
        ({"gae_lambda": 0.5}, [2.75, -1], [3.75, 1]),
        ({"value_lambda": 0}, [2.5, -1], [4, 1]),
        # The discounted sums so far are 3 and 2.5, whose std is 0.25. Rewards stop at 10.
        ({"reward_scaling": True}, [11, 2], [12, 4]),
    ],
    ids=str,
)
def test_the_options_that_set_the_targets(backend, collect, advantages, returns):
    metrics = update(backend, collect=collect).metrics
    assert metrics["advantage/mean"] == approx(sum(advantages) / 2)
    assert metrics["advantage/std"] == approx(abs(advantages[0] - advantages[1]) / 2)
    assert metrics["value/target_mean"] == approx(sum(returns) / 2)


@pytest.mark.parametrize(
    ("adv_norm", "batch_size", "mean_advantage"),
    [
        ("none", 2, 0.75),
        ("minibatch", 2, 0),
        ("minibatch", 1, 0.75),
        ("rollout", 1, 0),
        ("peak", 1, 0),
    ],
)
def test_advantages_are_standardised_where_adv_norm_says(
    backend, adv_norm, batch_size, mean_advantage
):
    metrics = update(backend, adv_norm=adv_norm, batch_size=batch_size, learning_rate=0).metrics
    assert metrics["loss/policy"] == approx(-mean_advantage, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "learning_rates_moved"),
    [
        ({"optimizer": "adam"}, 1),
        ({"optimizer": "adam", "eps": abs(BIAS_GRADIENT)}, 0.5),
        ({"optimizer": "rmsprop"}, 1 / math.sqrt(1 - 0.99)),
        ({"optimizer": "rmsprop", "betas": (0, 0.75)}, 1 / math.sqrt(1 - 0.75)),
    ],
    ids=str,
)
def test_the_size_of_an_optimizers_first_step(backend, settings, learning_rates_moved):
    bias = update(backend, **settings).critic.bias.item()
    assert bias == approx(0.01 * learning_rates_moved, rel=1e-4)


def test_adams_betas_weigh_its_running_means(backend):
    state = update(backend, betas=(0.25, 0.5)).algorithm.optimizer.state_dict()
    assert state["momenta"]["critic_head.0.bias"].item() == approx(0.75 * BIAS_GRADIENT)
    assert state["squares"]["critic_head.0.bias"].item() == approx(0.5 * BIAS_GRADIENT**2)


def test_a_critic_with_its_own_learning_rate_moves_at_that_rate_alone():
    done = update("autograd", critic_learning_rate=0.5)
    assert done.critic.bias.item() == approx(0.5)
    assert done.policy.actor_head[-1].bias.abs().tolist() == approx([0.01, 0.01])


@pytest.mark.parametrize("clip_ratio", [0.1, 0.3])
def test_probabilities_stop_moving_at_clip_ratio(backend, clip_ratio):
    # With these observations the advantages are 4.5 and -2, and the actor can tell the steps apart.
    done = update(backend, observations=(-1, 3), clip_ratio=clip_ratio, **CREEPING)
    batch = done.batch
    ratios = (done.policy.distribution(*batch.inputs).log_prob(batch.action) - batch.log_prob).exp()
    beyond_the_clip = [ratios[0].item() - (1 + clip_ratio), (1 - clip_ratio) - ratios[1].item()]
    assert 0 <= min(beyond_the_clip) < 0.01


def test_values_stop_moving_at_value_clip(backend):
    # Both returns, 3.5 and 1, are far above these values.
    free = update(backend, observations=(0, 0), **CREEPING)
    assert free.batch.value.tolist() == approx([0.6, 0.6], abs=0.003)
    held = update(backend, observations=(0, 0), value_clip=0.1, **CREEPING)
    assert held.batch.value.tolist() == approx([0.1, 0.1], abs=0.003)


def test_recomputed_advantages_use_the_critic_as_the_last_epoch_left_it(backend):
    # Adam's first step adds 0.01 to the critic's weight and bias, so the mean value rises by 0.025.
    once = update(backend, epoch_per_collect=2).metrics
    twice = update(backend, epoch_per_collect=2, recompute_adv=True).metrics
    assert once["advantage/mean"] == approx(0.75)
    assert twice["advantage/mean"] == approx((0.75 + 0.725) / 2, rel=1e-5)


def test_centred_values_have_no_mean_td_error_unless_an_episode_truly_ended(backend):
    """Cut off at a value of 0, the errors are 3 + 1 - 1 and 1 + 0 - 2. Values rise by 1 / 0.5."""
    done = update(backend, is_cut_off=True, centre_values=True, learning_rate=0)
    assert done.batch.value.tolist() == approx([3, 4])
    assert done.metrics["loss/value"] == approx(((3 + 0.5 * 2 - 3) ** 2 + (2 - 4) ** 2) / 2)
    assert update(backend, centre_values=True, learning_rate=0).batch.value.tolist() == [1, 2]
    undiscounted = {"is_cut_off": True, "collect": {"discount_factor": 1}}
    done = update(backend, centre_values=True, learning_rate=0, **undiscounted)
    assert done.batch.value.tolist() == [1, 2]


def test_advantages_that_shrink_are_still_divided_by_their_peak_even_after_a_resume(backend):
    first = update(backend, adv_norm="peak").algorithm
    resumed = update(backend).algorithm
    resumed.load_state_dict(first.state_dict())
    resumed.follow_schedules(Progress(0, 0))
    peak = 0.98 * 3.5 / math.sqrt(2)  # the sample std of 2.5 and -1, one update later
    scaled = resumed.peak_scaler.scale(torch.tensor([1.1, 0.9]))
    assert scaled.tolist() == approx([0.1 / peak, -0.1 / peak], rel=1e-4)
    larger = resumed.peak_scaler.scale(torch.tensor([10.0, -10.0]))
    assert larger.tolist() == approx([0.5**0.5, -(0.5**0.5)])


def test_popart_standardises_the_critics_targets(backend):
    done = update(backend, value_norm=True, value_norm_type="popart")
    scale = done.policy.value_scale
    assert (scale.mean.item(), scale.std.item()) == approx((2.25, 1.25))
    assert done.metrics["loss/value"] == approx(((1 - 1) ** 2 + (2 + 1) ** 2) / 2)


def test_value_norm_by_std_only_divides_and_begins_with_the_next_update(backend):
    done = update(backend, value_norm=True, value_norm_type="std")
    scale = done.policy.value_scale
    assert (scale.mean.item(), scale.std.item()) == approx((0, 1.25))
    assert done.metrics["loss/value"] == approx((2.5**2 + 1) / 2)
