"""Advantages, losses, schedules and statistics, against hand-worked numbers."""

import math

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from torch import tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.metrics import target_metrics
from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.config.schedules import Schedule
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.links import generalised_advantages, returns_so_far
from rl_pipeline.models.normaliser import Normaliser


def gae(reward, value, next_row, complete, discount, gae_lambda):
    arrays = np.float32(reward), np.float32(value), np.int64(next_row), np.array(complete, bool)
    return generalised_advantages(
        *arrays, np.ones(len(arrays[0]), np.float32), discount, gae_lambda
    )


def test_advantages_of_an_episode_that_really_ends():
    # deltas: 1 + .9 * 1 - .5 = 1.4;  2 + .9 * 1.5 - 1 = 2.35;  3 - 1.5 = 1.5.  .9 * .8 = .72
    advantage = gae([1, 2, 3], [0.5, 1, 1.5], [1, 2, -1], [1, 1, 1], 0.9, 0.8)
    assert advantage == approx([1.4 + 0.72 * 3.43, 2.35 + 0.72 * 1.5, 1.5])


def test_a_cut_off_episode_is_bootstrapped_from_its_value_only_row():
    # deltas: 1 + .5 * 4 - 2 = 1;  1 + .5 * 10 - 4 = 2.  The last row's stale reward is ignored.
    assert gae([1, 1, 99], [2, 4, 10], [1, 2, -1], [1, 1, 0], 0.5, 1.0) == approx([2, 2, 0])


def test_advantages_follow_links_and_not_neighbouring_rows():
    advantage = gae([1, 10, 2, 20], [0, 0, 0, 0], [2, 3, -1, -1], [1, 1, 1, 1], 0.5, 1.0)
    assert advantage == approx([2, 20, 2, 20])


def test_lambda_zero_gives_one_step_errors():
    assert gae([1, 2], [3, 4], [1, -1], [1, 1], 0.5, 0.0) == approx([0, -2])


def test_returns_so_far_restart_with_each_episode_and_carry_between_rollouts():
    running = np.array([8.0, 100.0])
    agents, is_first = np.int64([0, 1, 0, 1]), np.array([False, True, False, False])
    returns = returns_so_far(np.float32([1, 2, 3, 4]), agents, is_first, running, 0.5)
    assert returns == approx([5, 2, 5.5, 5])
    assert running == approx([5.5, 5])


def test_clipped_surrogate_in_all_four_corners():
    log_ratio = tensor([1.5, 0.5, 1.5, 0.5]).log().requires_grad_()
    loss = losses.clipped_surrogate_loss(log_ratio, tensor([2.0, 2.0, -2.0, -2.0]), 0.2)
    assert loss.item() == approx(-(2.4 + 1.0 - 3.0 - 1.6) / 4)
    loss.backward()
    # Only a step that has moved the wrong way is still pushed.
    assert log_ratio.grad.tolist() == approx([0, -1.0 / 4, 3.0 / 4, 0])


def test_policy_gradient_loss():
    assert losses.policy_gradient_loss(tensor([-1.0, -2.0]), tensor([3.0, -1.0])) == approx(0.5)


def test_value_loss_is_the_plain_mean_squared_error():
    assert losses.value_loss(tensor([1.0, 2.0]), tensor([2.0, 5.0])) == approx(5.0)


def test_clipped_value_loss_takes_the_worse_error():
    # Moved toward the target: (0.5 - 2)^2 beats (1 - 2)^2. Moved away: (-1 - 2)^2 stands.
    loss = losses.clipped_value_loss(tensor([1.0, -1.0]), torch.zeros(2), tensor([2.0, 2.0]), 0.5)
    assert loss == approx((2.25 + 9) / 2)


def test_diagnostics():
    log_ratio = tensor([2.0, 0.5, 1.1, 1.0]).log()
    kl = (1 - 0.5 + 0.1 - math.log(1.1)) / 4
    assert losses.approximate_kl(log_ratio) == approx(kl)
    assert losses.clip_fraction(log_ratio, 0.2) == 0.5


def batch_of(value, returns):
    return Batch({}, None, None, torch.zeros_like(value), value, returns - value, returns)


def test_the_metrics_of_the_critics_targets():
    assert target_metrics(batch_of(tensor([1.0, 3.0]), tensor([1.0, 5.0]))) == {
        "value/explained_variance": 0.75,
        "value/mean": 2,
        "value/target_mean": 3,
        "advantage/mean": 1,
        "advantage/std": 1,
    }
    constant_returns = batch_of(tensor([1.0, 3.0]), tensor([2.0, 2.0]))
    assert target_metrics(constant_returns)["value/explained_variance"] == 0


def test_standardising_advantages():
    assert losses.standardise(tensor([1.0, 2.0, 3.0])).tolist() == approx([-1, 0, 1])
    assert losses.standardise(tensor([5.0])).tolist() == [5.0]


@pytest.mark.parametrize(
    ("steps", "batch_size", "sizes"),
    [(129, 64, [65, 64]), (65, 64, [65]), (10, 64, [10]), (10, None, [10]), (3, 1, [1, 1, 1])],
)
def test_minibatches_use_every_step_once_and_leave_no_sliver(steps, batch_size, sizes):
    batch = batch_of(torch.zeros(steps), torch.zeros(steps))
    rows = [each.rows for each in batch.shuffled_indices(batch_size, torch.Generator())]
    assert [len(minibatch) for minibatch in rows] == sizes
    assert sorted(torch.cat(rows).tolist()) == list(range(steps))


def test_schedules():
    assert value_at(0.3, Progress(0.5, 7)) == 0.3
    assert value_at(Schedule(start=1.0, end=0.2), Progress(0.25, 7)) == approx(0.8)
    decaying = Schedule(start=0.8, decay=0.5, end=0.15)
    assert [value_at(decaying, Progress(0, n)) for n in range(4)] == approx([0.8, 0.4, 0.2, 0.15])


def test_running_statistics_equal_those_of_all_the_data():
    data = np.random.default_rng(0).normal([1000, -2], [3, 0.1], (101, 2)).astype(np.float32)
    normaliser = Normaliser((2,), min_std=1e-4)
    for batch in np.split(data, [1, 30]):
        normaliser.update(torch.from_numpy(batch))
    assert normaliser.mean.numpy() == approx(data.mean(axis=0), rel=1e-5)
    assert normaliser.std.numpy() == approx(data.std(axis=0), rel=1e-3)
    assert normaliser.restore(normaliser(tensor([990.0, 0.0]))).tolist() == approx(
        [990, 0], abs=1e-3
    )
