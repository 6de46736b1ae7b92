"""Reward terms that need no code, against hand-worked numbers."""

import numpy as np
import pytest
from helpers import BRIEF, compose, fit, probe, read_metrics, value_of, write

from rl_pipeline import Actions, ActionSpec, EnvSpec, GymEnv, PartSpec, UserError, train
from rl_pipeline.config.targets import build
from rl_pipeline.config.trust import resume_command
from rl_pipeline.envs.contract import Decisions, Step
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.rewards.shaping import shaper_for
from rl_pipeline.envs.rewards.weighted import info_keys_of
from rl_pipeline.training.reward_shaping import discounts_of

COUNTER = ["env=gym", "env.env_id=gym_envs:Counter", "reward.weights.env=0"]
# For two episodes of three steps. The observations are [0, 10], [1, 10], [2, 10] and [3, 10].
PUSHES = [[0.5, 0], [0.5, 1], [-0.5, 1], [1, 1], [1, 1], [0, 0]]


def rewards(*words):
    config = compose(*COUNTER, "algo.collect.discount_factor=0.5", *words)
    reward = build(config.reward, "reward")
    env = GymEnv(1, host=Host(info_keys=info_keys_of(reward)), **config.env.arguments())
    shaper = shaper_for(env.spec, reward, discounts_of(config))
    shaper.shape(env.reset(0))
    given = []
    for push in PUSHES:
        actions = Actions(np.array([push], np.float32), np.zeros((1, 0), np.int64))
        shaper.note_actions(actions)
        step = shaper.shape(env.step(actions))
        given += (step.endings or step.decisions).reward.tolist()
    return given


def term(section, *more):
    return rewards(f"reward.terms.mine={{{section}}}", "reward.weights.mine=1", *more)


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ("step=-0.5", [-0.5] * 6),
        ("action_size=-2", [-0.5, -2.5, -2.5, -4, -4, 0]),
        ("action_change=1", [0, 1, 1, 0, 0, 2]),
        ("info.count=2", [2, 4, 6] * 2),
        ("info.bonus=1", [0, 5, 0] * 2),
        ("info.costs.push=-1", [-0.5, -1.5, -1.5, -2, -2, 0]),
    ],
)
def test_terms_that_need_only_a_weight(weight, expected):
    assert rewards(f"reward.weights.{weight}") == expected


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ("field:observation", [11, 12, 13]),
        ("field:observation,index:0", [1, 2, 3]),
        ("field:observation,index:[-1,0],minus:[12,2],measure:abs", [3, 2, 3]),
        ("field:observation,index:0,minus:3,measure:square", [4, 1, 0]),
        ("field:observation,minus:(1,7),measure:norm", [3, 10**0.5, 13**0.5]),
        ("field:observation,index:1,minus:info.count", [9, 8, 7]),
        ("field:info.count,measure:square,kind:change", [1, 3, 5]),
        ("field:info.bonus,kind:change", [0, 0, 0]),
        ("field:observation,kind:potential", [5.5 - 10, 6 - 11, 0 - 12]),
    ],
)
def test_terms_on_a_field(section, expected):
    assert term(section) == pytest.approx(expected * 2)


def test_a_term_on_one_entry_of_the_action():
    assert term("field:action.continuous,index:0,measure:abs") == [0.5, 0.5, 0.5, 1, 1, 0]


def test_a_potential_follows_the_learners_view_of_endings():
    def last(*words):
        return term("field:observation,kind:potential", "env.max_episode_steps=3", *words)[2]

    assert last("env.kwargs.length=9") == 6.5 - 12
    assert last("env.kwargs.length=9", "algo.learn.time_limit_is_done=true") == -12
    assert last("algo.learn.ignore_done=true") == 6.5 - 12


def test_a_potential_lowers_each_value_by_itself_and_no_more():
    words = [*COUNTER, "reward.weights.env=1", "algo.collect.discount_factor=0.5", *BRIEF]
    potential = "reward.terms.near={field:observation,index:0,kind:potential}"
    more = ["max_env_step=6000", "algo.collect.n_sample=300", "algo.learn.learning_rate=3e-3"]
    trainee, _ = fit(*words, potential, "reward.weights.near=2", *more)
    values = value_of(trainee.policy, [0, 10], [1, 10], [2, 10])
    assert values == pytest.approx([1.75 - 0, 1.5 - 2, 1 - 4], abs=0.1)


def test_a_changed_branch_counts_as_one_and_a_sensor_goes_by_its_name():
    parts = {"obs_0": PartSpec((1,), label="Rays"), "obs_1": PartSpec((2,), label="Events")}
    words = ["reward.terms.hit={field:Events,index:1}", "reward.weights.hit=10"]
    reward = build(compose(*COUNTER, *words, "reward.weights.action_change=1").reward, "reward")
    shaper = shaper_for(EnvSpec(parts, ActionSpec(0, (3, 3))), reward)
    seen = {"obs_0": np.ones((1, 1)), "obs_1": np.array([[7.0, 2.0]])}
    step = Step(Decisions(np.array([4]), seen, np.zeros(1, np.float32)))
    given = []
    for choice in ([0, 2], [2, 2], [1, 0], [0, 0]):
        given += shaper.shape(step).decisions.reward.tolist()
        shaper.note_actions(Actions(np.zeros((1, 0), np.float32), np.array([choice])))
    assert given == [0, 20, 21, 22]


def test_weights_follow_their_schedules_and_a_resume_goes_on_with_them(cli):
    write(
        "mine.yaml",
        "reward: {weights: {info: {costs: {push: 0}, count: {start: -8, decay: 0.5, end: -1.5}}}}",
    )
    words = ["experiment=mine.yaml", *COUNTER, "env.kwargs.length=1", *BRIEF, "max_env_step=256"]
    run = train(words, "reward.weights.step={start:-1,end:3}", "reward.weights.env.start=4")
    rows = read_metrics(run)
    assert [row["reward/step"] for row in rows] == [-1, 0, 1, 2]
    assert [row["reward/env"] for row in rows] == [4, 3, 2, 1]
    assert [row["reward/info.count"] for row in rows] == [-8, -4, -2, -1.5]
    assert [row["reward_weight/info.count"] for row in rows] == [-8, -4, -2, -1.5]
    assert cli("resume", run.path, "max_env_step=384", "--trust")[0] == 0
    assert [row["reward/step"] for row in read_metrics(run)[4:]] == [2, 2.5]


def test_a_pettingzoo_agents_info_is_rewarded():
    words = ["env=pettingzoo", "env.env_id=zoo_games:Tipped", "reward.weights.info.tip=2"]
    row = read_metrics(train(words, BRIEF))[0]
    assert row["reward/info.tip"] == 6


def test_a_term_in_the_config_needs_no_trust():
    config = compose("env=cartpole", "reward.terms.x={field:observation}", "reward.weights.x=1")
    assert "--trust" not in resume_command("run", [config])


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("field:observaton", "needs the field observaton.*Did you mean observation"),
        ("field:observation,index:2", r"mine: index=\[2\] is outside observation, which has 2"),
        ("field:observation,minus:[1,2,3]", "has 3 entries, and is to be taken from 2"),
        ("field:observation,measure:length", "reward.terms.mine.measure"),
        ("field:observation,indx:1", "Unknown key reward.terms.mine.indx"),
        ("index:1", "reward.terms.mine.field needs a value"),
    ],
)
def test_a_term_that_does_not_fit_is_refused_before_the_run(section, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(COUNTER, f"reward.terms.mine={{{section}}}", "reward.weights.mine=1", run_dir="run")
    assert not (tmp_path / "run").exists()


def test_what_an_env_does_not_have_is_refused():
    with pytest.raises(UserError, match="measures continuous actions, and this env has none"):
        train(probe("Signal"), "reward.weights.action_size=-1")
    with pytest.raises(UserError, match="In Unity, put the number in a vector sensor"):
        train("env=unity_race", "reward.weights.info.laps=1")
    with pytest.raises(UserError, match="between start and 0"):
        compose("reward.weights.fall={start:-1,decay:0.5,end:0.1}")
