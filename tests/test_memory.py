"""The recurrent model."""

import numpy as np
import onnxruntime
import pytest
import torch
from builds import Build
from helpers import NO_PICTURES, collector_of, fit, probe
from probes import Staggered
from pytest import approx  # noqa: PT013

from rl_pipeline import Policy, load_policy, train

LEARN = ["algo.collect.n_sample=512", "algo.learn.learning_rate={start:1e-2,end:0}"]
LEARN += ["model.encoder_hidden_size_list=[16]", "model.initial_log_std=-0.5", *NO_PICTURES]
LEARN += ["env.n_evaluator_episode=100", "eval.every_env_steps=0"]
PPO = [*LEARN, "algo.learn.epoch_per_collect=4", "algo.learn.batch_size=128", "max_env_step=12000"]
PPO += ["algo.learn.entropy_weight={start:0.1,end:0}"]  # or one colour is soon never tried
A2C = [*LEARN, "algo=a2c", "algo.learn.optimizer=adam", "algo.collect.n_sample=64"]
RECURRENT = ["model=recurrent", "model.memory_size=32"]


@pytest.mark.slow
def test_memory_masks_and_a_hybrid_action_need_the_recurrent_model():
    words = [*probe("Recall"), *PPO, "env.collector_env_num=32"]
    assert fit(*words, *RECURRENT)[1].evaluation.score > 0.95
    assert fit(*words)[1].evaluation.score < 0.6


@pytest.mark.long
def test_the_same_in_unity_and_its_onnx_model_keeps_its_own_memory():
    words = ["env=unity", Build("recall", agents=32).word, *PPO]
    run = train(words, RECURRENT)
    assert run.summary["eval"]["score_mean"] > 0.95
    assert fit(*words)[1].evaluation.score < 0.6

    session, policy = (
        onnxruntime.InferenceSession(run.path / "policy.onnx"),
        load_policy(run, trust=True),
    )
    names = ["deterministic_continuous_actions", "deterministic_discrete_actions", "recurrent_out"]
    for sign, colour in ((1, 0), (-1, 1), (1, 2)):
        memory, mask = np.zeros((1, 1, 32), "f4"), np.float32([[1, 1, 1, 0]])
        policy.reset()
        for seen in np.float32([[sign, *np.eye(3)[colour], 0], [0] * 5, [0] * 5, [0, 0, 0, 0, 1]]):
            feeds = {"obs_0": seen[None], "action_masks": mask, "recurrent_in": memory}
            aim, pick, memory = session.run(names, feeds)
            expected = policy.act({"obs_0": seen}, mask[0])
            assert (aim[0], pick[0]) == (approx(expected[0], abs=1e-4), expected[1])
        assert (np.sign(aim.item()), pick.item()) == (sign, colour)


@pytest.mark.parametrize("length", [1, 2, 16])
def test_sequences_replay_what_agents_out_of_step_remembered_when_they_acted(length):
    torch.manual_seed(0)
    policy = Policy(Staggered.spec, memory_size=8, sequence_length=length, obs_norm=False)
    policy.actor_head[-1].weight.data *= 200
    collector = collector_of(Staggered(), policy, 40)
    for _ in range(3):  # so that some episodes span two rollouts
        rollout = collector.collect().experience
        assert not rollout["memory"][rollout["is_first"]].any()
        assert rollout["memory"][~rollout["is_first"]].any(axis=1).all()
        minibatches = list(rollout.batch(policy, 0.9, 0.9).shuffled(16, torch.Generator()))
        assert sum(map(len, minibatches)) == rollout.steps
        for minibatch in minibatches:
            distribution, value = policy(*minibatch.inputs)
            assert torch.allclose(
                distribution.log_prob(minibatch.action), minibatch.log_prob, atol=1e-5
            )
            assert torch.allclose(value, minibatch.value, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algo", [PPO, A2C], ids=["ppo", "a2c"])
def test_it_remembers_a_picture(algo):
    layers = ["model.kernel_size=[4]", "model.stride=[4]", "model.encoder_hidden_size_list=[4,8]"]
    words = [
        *probe("Glimpse"),
        "env.kwargs.wait=1",
        *algo,
        *RECURRENT,
        *layers,
        "max_env_step=4000",
    ]
    assert fit(*words)[1].evaluation.score == 1
