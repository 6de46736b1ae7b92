"""`reused_rollouts`: earlier rollouts are learnt from again, as the present policy sees them."""

import math

import pytest
import torch
from helpers import collector_of, fit, identity_critic, probe, value_of, vector_spec
from probes import Scripted, scripted_step
from pytest import approx  # noqa: PT013

from rl_pipeline import PPO, Policy
from rl_pipeline.algos.reuse import log_probs

WORDS = ["algo.collect.n_sample=64", "algo.learn.reused_rollouts=2", "max_env_step=3000"]
WORDS += ["algo.learn.epoch_per_collect=2", "algo.learn.learning_rate={start:1e-2,end:0}"]
WORDS += ["model.encoder_hidden_size_list=[16]", "algo.collect.discount_factor=0.5"]


def test_a_joined_batch_by_hand():
    spec = vector_spec(1, branches=(2,))
    policy = identity_critic(spec)
    output = policy.actor_head[0]
    output.weight.data.zero_()
    steps = [scripted_step([(0, value, 1)]) for value in range(1, 10)]
    collector = collector_of(Scripted(spec, steps), policy, 2)
    collect = {"discount_factor": 0.5, "gae_lambda": 1}
    learn = {"value_norm": False, "reused_rollouts": 2}
    ppo = PPO(policy, torch.Generator(), collect=collect, learn=learn)
    for chance in (0.5, 0.5, 0.8, 0.25):  # of choice 0, which each rollout is then made to have
        output.bias.data = torch.tensor([chance, 1 - chance]).log()
        rollout = collector.collect().experience
        rollout["discrete"][:] = 0
        rollout["log_prob"][:] = math.log(chance)
        batch = ppo.make_batch(*ppo.recent.add(rollout, ppo.reward_streams(rollout), policy))

    assert batch.observations["observation"].flatten().tolist() == [3, 4, 5, 6, 7, 8]
    assert batch.log_prob.tolist() == approx([math.log(0.25)] * 6)
    expected = []
    for value, ratio in ((3, 0.25 / 0.5), (5, 0.25 / 0.8), (7, 1)):
        first, second = (1 + 0.5 * (each + 1) - each for each in (value, value + 1))
        expected += [ratio * (first + 0.5 * ratio * second), ratio * second]
    assert batch.advantage.tolist() == approx(expected)


def test_values_are_learnt_over_the_latest_rollouts_only(backend):
    trainee, updates = fit(*WORDS, *probe("Constant"), "env.kwargs.length=3", backend=backend)
    assert [each.metrics["train/gradient_steps"] for each in updates[:5]] == [2, 4, 6, 6, 6]
    assert value_of(trainee.policy, [0], [1], [2]) == approx([1.75, 1.5, 1], abs=0.05)


@pytest.mark.slow
def test_it_learns_with_a_memory_a_mask_a_signal_and_a_thread():
    words = ["model.memory_size=32", "algo.collect.discount_factor=0.9"]
    words += ["reward.rnd={strength:0.01,epoch_per_collect:1}", "threaded=true"]
    _, updates = fit(*WORDS, *probe("Recall"), *words, "env.n_evaluator_episode=50")
    assert updates.evaluation.score > 0.7  # with no memory, 5/12


def test_with_a_memory_an_update_starts_from_a_ratio_of_one():
    spec = vector_spec(1, branches=(2,))
    policy = Policy(spec, memory_size=8, sequence_length=4, obs_norm=False)
    steps = [scripted_step([(0, value % 3, 1), (1, -value, 1)]) for value in range(12)]
    rollout = collector_of(Scripted(spec, steps), policy, 20).collect().experience
    with torch.no_grad():
        for weight in policy.parameters():  # so that the stored memories are out of date
            weight += torch.randn_like(weight) / 4
    rollout.correct_for_lag(log_probs(policy, rollout))
    [batch] = rollout.batch(policy, 1, 1).shuffled(None, torch.Generator())
    in_update = policy.distribution(*batch.inputs).log_prob(batch.action)
    assert batch.log_prob.tolist() == approx(in_update.tolist(), abs=1e-5)


def test_poca_refuses_it(refused):
    assert "POCA cannot reuse" in refused("algo=poca", "algo.learn.reused_rollouts=1")
