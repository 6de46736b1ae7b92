"""The recipes' own options, and those of their faults that no other test would catch."""

import sys

import numpy as np
import pytest
import torch
from helpers import (
    BRIEF,
    SHORT_RACE,
    collector_of,
    compose,
    fit,
    identity_critic,
    probe,
    training_for,
    vector_spec,
)
from probes import Scripted
from probes import scripted_step as step
from pytest import approx  # noqa: PT013

from rl_pipeline import Actions, AtariEnv, ClassicRaceFeatures, Policy, RaceEnv, train
from rl_pipeline.training.assembly import build_policy


@pytest.mark.parametrize("players", [1, 2, 4])
def test_the_classic_features_are_45_however_many_race(players):
    fields = RaceEnv(1, tracks="potholes", players=players).reset(0).decisions.observations
    [row, *_] = ClassicRaceFeatures()(fields)
    assert row.shape == (45,)
    assert row[:4] == approx([*fields["target_position"][0] / 30, 0, 1])
    assert set(row[4:29]) <= {0, 1, 2}
    pits = int(fields["nearby_map_objects.object_type"][0].sum())
    assert row[29 + 2 * pits : 39] == approx([1.1] * (10 - 2 * pits))
    assert np.count_nonzero(row[39:]) == 2 * (players - 1)


def test_the_classic_network_and_what_it_logs():
    trainer, [update] = fit("experiment=race_classic", *BRIEF, *SHORT_RACE)
    weights = sum(w.numel() for w in trainer.policy.parameters() if w.requires_grad)
    assert weights == 46 * 128 + 3 * 129 * 128 + 129 * 5
    assert update.metrics["train/entropy_weight"] == 0.022
    assert set(update.metrics) >= {
        *("advantage/mean", "advantage/std", "value/mean", "value/target_mean"),
        *("policy/action_mean", "policy/log_std", "train/grad_norm"),
    }


def test_a_shuffled_minibatch_keeps_each_steps_own_advantage():
    spec = vector_spec(continuous=1)
    steps = [step(deciding=[(agent, agent, 0) for agent in range(200)])]
    steps.append(step(ended=[(agent, 0, 3 * agent, False) for agent in range(200)]))
    policy = identity_critic(spec)
    batch = (
        collector_of(Scripted(spec, steps), policy, 200).collect().experience.batch(policy, 1, 1)
    )
    for minibatch in batch.shuffled(64, torch.Generator()):
        assert torch.equal(minibatch.advantage, 2 * minibatch.observations["observation"][:, 0])


def test_spinning_up_stops_the_actor_on_kl_and_never_the_critic():
    config = compose("experiment=ppo_spinningup", *BRIEF, "algo.learn.learning_rate=0.02")
    with training_for(config) as training:
        trainer = training.trainer.first
        algorithm, policy = trainer.algorithm, trainer.policy
        algorithm.update(
            training.trainer.source.collect()[""].experience, trainer.counters.progress
        )
    assert 1 <= algorithm.optimizer.steps < 20
    assert (algorithm.critic_optimizer.steps, algorithm.critic_optimizer.learning_rate) == (
        80,
        1e-3,
    )
    assert set(algorithm.optimizer.parameters).isdisjoint(algorithm.critic_optimizer.parameters)
    assert [type(body[2]).__name__ for body in (policy.actor_body, policy.critic_body)] == [
        "ReLU",
        "Tanh",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_warming_up_moves_the_critic_and_nothing_that_acts(is_shared):
    words = [*probe("Hybrid"), *BRIEF, f"model.share_encoder={is_shared}", "model.obs_norm=false"]
    words.append("algo.learn.critic_warmup_updates=2")
    policies = [fit(*words, f"max_env_step={64 * updates}")[0].policy for updates in (1, 2, 3)]
    seen = {"observation": torch.tensor([[0.5]])}
    first, second, third = (policy.distribution(seen).mean.item() for policy in policies)
    assert first == second != third
    assert policies[0].critic(seen) != policies[1].critic(seen)


def test_samples_are_clamped_to_some_stds_of_the_mean():
    policy = Policy(vector_spec(1, 1), randn_clip_value=1.5, initial_log_std=-1)
    chosen = policy.act({"observation": np.zeros((2000, 1))}, None, torch.Generator())
    assert np.abs(chosen.continuous).max() == approx(1.5 / np.e)


def test_loading_leaves_the_configured_std_and_its_bounds_alone():
    run = train(probe("Aim"), BRIEF)
    words = [*probe("Aim"), *BRIEF, f"init_from={run.path}", "algo.learn.learning_rate=0"]
    words.append("model.initial_log_std=-2")
    assert fit(*words, "model.log_std_bounds=[-3,-1]")[0].policy.log_std.item() == -1
    assert fit(*words, "model.sigma_type=fixed")[0].policy.log_std.item() == -2


def test_enduros_network_has_di_engines_size():
    config = compose("experiment=enduro_onppo")
    policy = build_policy(config, AtariEnv(1, **config.env.arguments()).spec)
    assert sum(weight.numel() for weight in policy.parameters()) == 530_346
    assert policy.spec.observations["observation"].dtype == "uint8"


@pytest.mark.slow
def test_a_cnn_learns_from_pictures():
    layers = ["model.kernel_size=[4]", "model.stride=[4]", "model.encoder_hidden_size_list=[4,8]"]
    words = ["model=cnn", *layers, "algo.collect.n_sample=64", "algo.learn.learning_rate=3e-3"]
    assert fit(*probe("Glimpse"), *words, "max_env_step=640")[1].evaluation.score == 1


def press(env, button):
    return env.step(Actions(np.zeros((1, 0), "f4"), np.array([[button]])))


def test_a_lost_life_ends_an_episode_and_the_score_is_the_whole_games_unclipped():
    env, rewards, lives = AtariEnv(1, env_id="SpaceInvadersNoFrameskip-v4"), [], 0
    step = env.reset(0)
    assert step.decisions.observations["observation"].dtype == np.uint8
    while not step.outcomes:
        step = press(env, 1)
        rewards += [*step.decisions.reward, *(step.endings.reward if step.endings else ())]
        lives += step.endings is not None
    assert (lives, step.outcomes[0].score) == (3, sum(rewards))
    assert max(rewards) > 1
    assert compose("env.env_id=ALE/Pong-v5").reward.weights == {"env": 0, "clipped": 1}


@pytest.mark.parametrize(
    ("env_id", "is_sticky"), [("PongNoFrameskip-v4", False), ("ALE/Pong-v5", True)]
)
def test_each_spelling_has_its_own_sticky_actions(env_id, is_sticky):
    def frames(seed):
        env = AtariEnv(1, env_id=env_id, noop_max=0)
        env.reset(seed)
        return np.array(
            [press(env, 2 + t % 2).decisions.observations["observation"] for t in range(60)]
        )

    assert np.array_equal(frames(0), frames(1)) != is_sticky


@pytest.mark.parametrize(
    ("words", "module", "extra"),
    [
        (["env=atari", "env.env_id=ALE/Pong-v5"], "ale_py.vector_env", "atari"),
        (["env=hopper"], "gymnasium.envs.mujoco.hopper_v5", "mujoco"),
        (["env=lunarlander"], "gymnasium.envs.box2d.lunar_lander", "box2d"),
    ],
)
def test_a_missing_extra_gives_the_install_line(refused, monkeypatch, words, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install -e ".[{extra}]"' in refused(*words)
