"""Cloning beside PPO: `cloning.demos`."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import BRIEF, compose, fit, probe, training_for
from pytest import approx  # noqa: PT013
from test_signals import write_demos

from rl_pipeline.algos.schedules import Progress

UNPAID = ["reward.weights.env=0", "algo.learn.adv_norm=none", "algo.learn.value_weight=0"]


def write_recall_demos(episodes):
    env = gymnasium.make("probes:Recall-v0").unwrapped
    states, actions, lengths = [], [], []
    for seed in range(episodes):
        seen, _ = env.reset(seed=seed)
        is_over = False
        while not is_over:
            states.append(seen)
            actions.append([0.8 * env.sign, env.colour])
            seen, _, is_over, _, _ = env.step(
                {"aim": np.float32(actions[-1][:1]), "pick": env.colour}
            )
        lengths.append(env.steps)
    np.savez("recall.npz", states=states, actions=actions, traj_lengths=lengths)
    return "cloning.demos=recall.npz"


def test_its_loss_and_its_first_step_by_hand(backend):
    words = [*probe("Hybrid"), *BRIEF, f"cloning.demos={write_demos()}", "model.obs_norm=false"]
    words += ["cloning.strength=0.5", "algo.learn.learning_rate=0.01", "cloning.batch_size=100"]
    config = compose(*words, f"learner={'auto' if backend == 'fused' else backend}")
    with training_for(config) as training:
        algorithm = training.trainer.first.algorithm
        policy = algorithm.policy
        policy.actor_head[-1].weight.data.zero_()  # a unit Gaussian about 0, and a fair coin
        critic = [each.clone() for each in policy.critic_parameters()]
        metrics = algorithm.cloning.update(algorithm.backend, Progress(0.5, 0))
    # The recorded pushes of 12 and 18 are -0.6 and 0.6 in the policy's units.
    assert metrics["cloning/loss"] == approx(0.18 + 0.5 * np.log(2 * np.pi) + np.log(2))
    assert policy.log_std.item() == approx(-0.01 * 0.5 * 0.5, rel=1e-3)  # Adam's first step
    assert all(map(torch.equal, critic, policy.critic_parameters()))
    assert algorithm.optimizer.steps == 0


@pytest.mark.parametrize(
    ("steps", "strengths"),
    [("null", [2, 1.5, 1, 0.5]), (128, [2, 1, 0, 0]), (0, [2, 2, 2, 2])],
)
def test_its_strength_fades(steps, strengths):
    cloning = f"cloning={{demos:{write_demos()},strength:2,steps:{steps},samples_per_update:20}}"
    words = [*probe("Hybrid"), *BRIEF, "max_env_step=256", "algo.learn.batch_size=10"]
    trainee, updates = fit(*words, cloning)
    assert [update.metrics["cloning/strength"] for update in updates] == strengths
    assert trainee.algorithm.cloning.optimizer.steps == 2 * np.count_nonzero(strengths)


def test_it_waits_while_the_critic_warms_up():
    words = [*probe("Hybrid"), *BRIEF, "max_env_step=128", "algo.learn.critic_warmup_updates=1"]
    _, updates = fit(*words, f"cloning={{demos:{write_demos()},steps:256}}")
    assert [update.metrics.get("cloning/strength") for update in updates] == [None, 0.75]


@pytest.mark.parametrize("algo", ["ppo", "a2c", "poca"])
def test_it_teaches_with_no_reward(algo):
    words = [*probe("Hybrid"), *BRIEF, *UNPAID, f"algo={algo}", "env.n_evaluator_episode=20"]
    words += [f"cloning.demos={write_demos()}", "cloning.epoch_per_collect=100"]
    assert fit(*words, "algo.learn.learning_rate=3e-3", backend="fused")[1].scores[-1] > 0.95


def test_it_teaches_a_memory():
    words = [*probe("Recall"), *BRIEF, *UNPAID, write_recall_demos(30), "model.memory_size=32"]
    words += ["cloning.epoch_per_collect=60", "algo.learn.learning_rate=0.01"]
    assert fit(*words, "env.n_evaluator_episode=30")[1].scores[-1] > 0.95


def test_each_sequence_starts_from_what_came_before_it_in_its_episode():
    words = [*probe("Recall"), *BRIEF, write_recall_demos(4), "model.memory_size=6"]
    with training_for(compose(*words, "model.sequence_length=2")) as training:
        trainee = training.trainer.first
        batch = trainee.algorithm.cloning._with_memories()
    demos = np.load("recall.npz")
    expected = []
    for episode in np.split(demos["states"], demos["traj_lengths"].cumsum()[:-1]):
        memory = np.zeros((1, 6), np.float32)
        for seen in episode:
            expected.append(memory[0])
            memory = trainee.policy.act({"observation": seen[None]}, None, None, memory).memory
    starts = batch.sequences[:, 0]
    assert len(starts) > 2 * 4  # so some episode has three
    assert batch.memory.state[starts].numpy() == approx(np.array(expected)[starts], abs=1e-6)


def test_a_pair_that_its_mask_forbids_teaches_nothing(caplog):
    states = np.full((2, 1), 1000.0)
    np.savez(
        "demos.npz",
        states=states,
        actions=[[0], [1]],
        traj_lengths=[2],
        action_masks=[[1, 1], [1, 0]],
    )
    words = [*probe("Signal"), *BRIEF, *UNPAID, "cloning.demos=demos.npz"]
    trainee, _ = fit(*words, "cloning.epoch_per_collect=50", "algo.learn.learning_rate=0.02")
    distribution = trainee.policy.distribution({"observation": torch.tensor([[1000.0]])})
    assert distribution.branch_log_probs[0][0, 0].exp() > 0.8
    assert "1 pairs have no action, or one that their mask forbids" in caplog.text
