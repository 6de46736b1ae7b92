"""Natively batched envs give what their single forms give."""

from collections import defaultdict
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gym_envs import wanderers
from helpers import BRIEF, compose, fit, read_metrics

from rl_pipeline import Actions, GymEnv, UserError, train
from rl_pipeline.envs.gym.vector import VectorBatch
from rl_pipeline.envs.host import Host

MODES = ["NextStep", "SameStep", "Disabled"]
COPIES = 3


def transitions(env, length=60):
    """All that each copy is told, in order. Its actions depend only on how many it has taken."""
    told = defaultdict(list)
    taken = np.zeros(env.copies, np.int64)
    step = env.reset(7)
    action = env.spec.action
    while taken.min() < length:
        for batch in filter(None, (step.endings, step.decisions)):
            for row, agent in enumerate(batch.agents):
                extra = batch.cut_off if batch is step.endings else batch.mask
                arrays = {**batch.observations, **(batch.info or {}), "reward": batch.reward}
                arrays |= {} if extra is None else {type(batch).__name__: extra}
                told[agent].append({name: each[row].tolist() for name, each in arrays.items()})
                told[agent] += [
                    o for o in step.outcomes if o.agent == agent and batch is step.endings
                ]
        agents = step.decisions.agents
        phase = (taken[agents] * 7 + agents)[:, np.newaxis]
        continuous = np.sin(phase + np.arange(action.continuous)).astype(np.float32)
        step = env.step(Actions(continuous, phase % np.array(action.branches, np.int64)))
        taken[agents] += 1
    return {agent: each[:length] for agent, each in told.items()}


def wandering(env_id, copies=COPIES, **settings):
    host = Host(info_keys=["far.x"])
    return GymEnv(copies, host=host, env_id=env_id, log_info=["far.x.sum"], **settings)


@pytest.mark.parametrize("copies", [1, COPIES])
@pytest.mark.parametrize("mask_in", ["info", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_gives_the_transitions_of_its_single_form(mode, mask_in, copies):
    single = transitions(wandering("gym_envs:Wanderer", copies, kwargs={"mask_in": mask_in}))
    kwargs = {"mode": mode, "mask_in": mask_in}
    assert transitions(wandering("gym_envs:wanderers", copies, kwargs=kwargs)) == single
    endings = [each for each in single[0] if isinstance(each, dict) and "Endings" in each]
    assert {each["Endings"] for each in endings} == {True, False}


@pytest.mark.parametrize("mode", MODES)
def test_the_score_is_the_envs_own_behind_a_vector_reward_wrapper(mode):
    def outcomes(**settings):
        told = transitions(wandering("gym_envs:wanderers", kwargs={"mode": mode}, **settings))[0]
        rewards = [each["reward"] for each in told if isinstance(each, dict)]
        return [each.score for each in told if not isinstance(each, dict)], max(rewards)

    clip = {"_target_": "gymnasium.wrappers.vector.ClipReward", "max_reward": 0.5}
    recorder = "gymnasium.wrappers.vector.RecordEpisodeStatistics"
    for wrappers in ([clip], [clip, recorder], [recorder, clip]):
        assert outcomes(wrappers=wrappers) == (pytest.approx(outcomes()[0]), 0.5)


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_that_records_its_own_episodes_is_scored_rightly(mode):
    def scores(batch):
        batch.reset([1, 2, 3])
        action = {"move": np.ones((3, 2), np.float32), "turn": np.ones(3, np.int64)}
        totals = np.zeros(3)
        for _ in range(40):
            report = batch.step(action)
            totals += report.rewards
            for each in report.ended:
                yield each.recorded_return or totals[each.copy], totals[each.copy]
                totals[each.copy] = 0

    recorded = gymnasium.wrappers.vector.RecordEpisodeStatistics(wanderers(3, mode))
    given, summed = zip(*scores(VectorBatch(recorded, [])), strict=True)
    assert given == pytest.approx(summed)


def test_gymnasiums_own_vector_cartpole_steps_as_the_single_one_does():
    """Their random starts differ, so each step is replayed from the vector env's state."""
    env = GymEnv(4, env_id="CartPole-v1", manager="vector", max_episode_steps=12)
    single = gymnasium.make("CartPole-v1").unwrapped
    random = np.random.default_rng(0)
    step = env.reset(0)
    lengths = np.zeros(4)
    cut_offs = set()
    for _ in range(100):
        before = step.decisions
        pushes = random.integers(2, size=(len(before.agents), 1))
        step = env.step(Actions(np.zeros((len(pushes), 0), np.float32), pushes))
        for agent, state, [push] in zip(
            before.agents, before.observations["observation"], pushes, strict=True
        ):
            single.reset()
            single.state = state.astype(np.float64)
            expected, reward, has_fallen, _, _ = single.step(push)
            lengths[agent] += 1
            is_over = has_fallen or lengths[agent] == 12
            batch = step.endings if is_over else step.decisions
            [row] = np.flatnonzero(batch.agents == agent)
            assert batch.observations["observation"][row] == pytest.approx(expected, abs=1e-5)
            assert batch.reward[row] == reward
            if is_over:
                assert batch.cut_off[row] != has_fallen
                assert [o.score for o in step.outcomes if o.agent == agent] == [lengths[agent]]
                cut_offs.add(not has_fallen)
                lengths[agent] = 0
    assert cut_offs == {True, False}


def test_cartpole_is_learnt_and_filmed_on_its_vector_entry_point():
    words = ["env=cartpole", "env.manager=vector"]
    _, updates = fit(*words, "max_env_step=15_000", "env.max_episode_steps=100")
    assert updates.evaluation.score > 90
    run = train(words, BRIEF, "log.film=true", "env.max_episode_steps=5")
    assert (run.path / "film.gif").is_file()
    assert read_metrics(run)[0]["reward/env"] == 1  # so no step of resetting was counted


def test_a_vector_env_that_is_not_as_it_says_is_explained(caplog):
    def without_mode():
        env = wanderers(2, "NextStep")
        del env.autoreset_mode, env.metadata["autoreset_mode"]
        return env

    def mislabelled():
        env = gymnasium.make_vec("CartPole-v1", 2)
        env.metadata = {"autoreset_mode": "SameStep"}
        return env

    VectorBatch(without_mode(), [])
    assert "taken to be NextStep" in caplog.text
    with pytest.raises(UserError, match="final_obs"):
        train(BRIEF, env=mislabelled)
    with pytest.raises(UserError, match="has no vector entry point"):
        GymEnv(2, env_id="Acrobot-v1", manager="vector")


def test_envpool_is_seeded_and_learnt_from():
    pytest.importorskip("envpool")
    words = ["env=cartpole", "env.manager=envpool", "env.max_episode_steps=100"]
    with closing(GymEnv(COPIES, **compose(*words).env.arguments())) as env:
        first = transitions(env)
        assert transitions(env) == first
        assert first[0] != first[1]
    assert fit(*words, "max_env_step=15_000")[1].evaluation.score > 90
