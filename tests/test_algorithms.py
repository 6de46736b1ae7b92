"""PPO and A2C on probe envs with known answers, on every backend."""

import copy
import io
import math
from functools import partial

import helpers
import numpy as np
import pytest
import torch
from helpers import BRIEF, compose, probe, training_for, value_of
from pytest import approx  # noqa: PT013

from rl_pipeline import PPO
from rl_pipeline.algos.schedules import Progress

COMMON = [
    "algo.collect.n_sample=64",
    "algo.collect.discount_factor=0.5",
    "algo.learn.learning_rate={start:1e-2,end:0}",
    "model.encoder_hidden_size_list=[16]",
    "env.collector_env_num=16",
    "eval.max_episode_steps=20",
]
PPO_WORDS = ["algo=ppo", "algo.learn.epoch_per_collect=4", "max_env_step=3000", *COMMON]
A2C_WORDS = ["algo=a2c", "max_env_step=8000", *COMMON]
both = pytest.mark.parametrize("algo", [PPO_WORDS, A2C_WORDS], ids=["ppo", "a2c"])


@pytest.fixture
def fit(backend):
    return partial(helpers.fit, backend=backend)


@both
def test_values_are_discounted_and_stop_at_a_true_ending(fit, algo):
    trainer, _ = fit(*algo, *probe("Constant"), "env.kwargs.length=3")
    assert value_of(trainer.policy, [0], [1], [2]) == approx([1.75, 1.5, 1], abs=0.05)


@both
def test_a_time_limit_is_not_an_ending(fit, algo):
    trainer, _ = fit(*algo, *probe("Timeless"), "env.max_episode_steps=2")
    assert value_of(trainer.policy, [0]) == approx([2.0], abs=0.05)  # as an ending: 1.25


@pytest.mark.slow
def test_endings_can_be_taken_as_di_engine_takes_them(fit):
    words = [*PPO_WORDS, *probe("Timeless")]
    trainer, _ = fit(*words, "env.max_episode_steps=2", "algo.learn.time_limit_is_done=true")
    assert value_of(trainer.policy, [0]) == approx([4 / 3], abs=0.1)
    trainer, _ = fit(*words, "env.kwargs.length=2", "algo.learn.ignore_done=true")
    assert value_of(trainer.policy, [0]) == approx([2.0], abs=0.05)


@both
def test_a_cut_off_episode_is_bootstrapped_from_its_own_final_observation(fit, algo):
    trainer, _ = fit(*algo, *probe("TwoRooms"), "env.max_episode_steps=1")
    # From the next episode's first observation instead, they would be 0.5 and 1.5.
    assert value_of(trainer.policy, [0], [1]) == approx([1.0, 2.0], abs=0.05)


@pytest.mark.slow
@both
@pytest.mark.long
def test_agents_out_of_step_each_get_their_own_value(fit, algo):
    trainer, _ = fit(*algo, "env._target_=probes.Staggered", "max_env_step=12000")
    for agent in range(3):
        seen = [[*np.eye(3)[agent], *np.eye(4)[made]] for made in range(3)]
        truth = (agent + 1) * np.array([1.75, 1.5, 1])
        assert value_of(trainer.policy, *seen) == approx(truth, abs=0.1)


def test_value_normalisation_copes_with_huge_returns(fit):
    trainer, _ = fit(*PPO_WORDS, *probe("Constant"), "env.kwargs={length:2,reward:1e4}")
    assert value_of(trainer.policy, [0], [1]) == approx([1.5e4, 1e4], rel=0.02)


@pytest.mark.slow
@both
@pytest.mark.parametrize("name", ["Signal", "Aim", "Branches", "Hybrid"])
def test_every_kind_of_action_is_learnt(fit, algo, name):
    _, updates = fit(*algo, *probe(name))
    assert updates.evaluation.score > 0.85  # ignoring the signal gives 0.5 at most


@pytest.mark.slow
@both
@pytest.mark.parametrize("batch_size", [64, 1])
def test_a_leftover_minibatch_of_one_does_no_harm(fit, algo, batch_size):
    words = ["algo.collect.n_sample=65", "env.collector_env_num=1", "max_env_step=65"]
    words += [f"algo.learn.batch_size={batch_size}", "algo.learn.adv_norm=minibatch"]
    _, [update] = fit(*algo, *probe("Signal"), *words)
    assert len(update.steps) == 65
    assert all(math.isfinite(value) for value in update.metrics.values())


@pytest.mark.slow
@both
@pytest.mark.parametrize("where", ["info", "method", "observation"])
def test_a_thousand_actions_with_one_allowed(fit, algo, where):
    words = [f"env.kwargs.where={where}", "algo.learn.entropy_weight=0.1", "max_env_step=256"]
    _, updates = fit(*algo, *probe("OneAllowed"), *words)  # the env asserts on a forbidden action
    assert updates.evaluation.score == 2
    for update in updates:
        assert update.metrics["policy/entropy"] == update.metrics["policy/approx_kl"] == 0


def test_values_are_right_under_a_mask(fit):
    trainer, _ = fit(*PPO_WORDS, *probe("OneAllowed"))
    assert value_of(trainer.policy, [0], [1]) == approx([1.5, 1], abs=0.05)


def test_the_policy_that_learns_from_a_rollout_is_the_one_that_collected_it(fit):
    words = ["algo.learn.epoch_per_collect=1", "max_env_step=256"]
    _, updates = fit(*PPO_WORDS, *probe("Hybrid"), *words)
    assert max(update.metrics["policy/approx_kl"] for update in updates[1:]) < 1e-10
    assert updates[0].metrics["policy/approx_kl"] < 1e-3  # the statistics were first set here


def test_the_kl_stop_ends_an_update_early(fit):
    words = [*PPO_WORDS, *probe("Aim"), "algo.learn.epoch_per_collect=30", "max_env_step=1"]
    assert fit(*words)[1][0].metrics["train/gradient_steps"] == 30
    assert 1 <= fit(*words, "algo.learn.target_kl=1e-3")[1][0].metrics["train/gradient_steps"] < 10


def test_schedules_move_over_the_run(fit):
    words = ["algo.learn.clip_ratio={start:0.4,end:0.2}", "max_env_step=256"]
    words += ["algo.learn.entropy_weight={start:0.8,decay:0.5,end:0.15}"]
    _, updates = fit(*PPO_WORDS, *probe("Signal"), *words)
    assert [u.metrics["train/learning_rate"] for u in updates] == approx([1e-2, 75e-4, 5e-3, 25e-4])
    assert [u.metrics["train/clip_ratio"] for u in updates] == approx([0.4, 0.35, 0.3, 0.25])
    assert [u.metrics["train/entropy_weight"] for u in updates] == approx([0.8, 0.4, 0.2, 0.15])


@pytest.mark.slow
def test_the_entropy_bonus_keeps_the_policy_undecided(fit):
    entropy = {
        weight: fit(*PPO_WORDS, *probe("Signal"), f"algo.learn.entropy_weight={weight}")[1][-1]
        for weight in (0, 5)
    }
    assert entropy[0].metrics["policy/entropy"] < 0.1 < 0.6 < entropy[5].metrics["policy/entropy"]


SHORT_PENDULUM = [*PPO_WORDS, "env=pendulum", "max_env_step=192", "env.n_evaluator_episode=1"]


@pytest.mark.slow
def test_evaluating_more_often_changes_no_weight(fit):
    rarely, often = (fit(*SHORT_PENDULUM, f"eval.every_env_steps={n}")[0] for n in (0, 64))
    assert rarely.policy.weights_sha256() == often.policy.weights_sha256()


def test_an_algorithm_restored_from_its_state_makes_the_same_next_update():
    config = compose(
        *SHORT_PENDULUM, "algo.collect.reward_scaling=true", "algo.learn.batch_size=16"
    )
    with training_for(config) as one, training_for(config) as other:
        first, second = one.trainer.first, other.trainer.first
        first.algorithm.update(one.trainer.source.collect()[""].experience, Progress(0, 0))
        rollout, file = one.trainer.source.collect()[""].experience, io.BytesIO()
        torch.save(first.algorithm.state_dict(), file)
        file.seek(0)
        second.algorithm.load_state_dict(torch.load(file, weights_only=True))
        second.policy.load_state_dict(copy.deepcopy(first.policy.state_dict()))
        for trainer in (first, second):
            trainer.algorithm.update(rollout, Progress(0, 1))
    assert first.policy.weights_sha256() == second.policy.weights_sha256()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@both
def test_auto_trains_on_the_gpu(algo):
    trainer, updates = helpers.fit(*algo, *probe("Hybrid"), "device=auto", "learner=autograd")
    assert trainer.policy.device.type == "cuda"
    assert updates.evaluation.score > 0.85


class KeepsItsOwnRecords(PPO):
    def __init__(self, policy, generator, **settings):
        super().__init__(policy, generator, **settings)
        self.metrics = []
        self.total_loss = 0.0

    def policy_loss(self, log_prob, minibatch):
        loss = super().policy_loss(log_prob, minibatch)
        self.metrics.append(loss.item())
        self.record("loss/mine", loss)
        return loss


def test_a_subclass_can_have_attributes_with_common_names():
    subclass = "algo._target_=test_algorithms.KeepsItsOwnRecords"
    trainer, updates = helpers.fit(*probe("Signal"), "algo=ppo", subclass, *BRIEF)
    assert updates[0].metrics["loss/mine"] == approx(np.mean(trainer.algorithm.metrics), abs=1e-6)
