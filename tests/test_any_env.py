"""Envs named by their class, factory or instance, and their wrappers and `info`."""

import json
import threading
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gym_envs import Counter, Doubled, wanderers
from helpers import BRIEF, compose, read_metrics
from probes import Staggered

from rl_pipeline import Actions, GymEnv, UserError, load_policy, train
from rl_pipeline.cli.changes import changes_in
from rl_pipeline.cli.env_argument import settings_for
from rl_pipeline.config.lending import lending
from rl_pipeline.config.meaning import task_of
from rl_pipeline.config.trust import resume_command
from rl_pipeline.envs.gym.info import read_success
from rl_pipeline.training.scores import mean_metrics

COUNTER = ["env=gym", "env.env_id=gym_envs:Counter"]
LEAN = [word for word in BRIEF if "collector" not in word]


def episodes(*words, count=1):
    """The outcomes and the rewards of the env that these overrides describe, pushed by 0.5."""
    settings = compose(*COUNTER, *words).env.arguments()
    outcomes, rewards = [], []
    with closing(GymEnv(1, **settings)) as env:
        env.reset(0)
        while len(outcomes) < count:
            step = env.step(Actions(np.full((1, 2), 0.5, np.float32), np.zeros((1, 0), np.int64)))
            outcomes += step.outcomes
            rewards += list((step.endings or step.decisions).reward)
    return outcomes, rewards


@pytest.mark.parametrize("name", ["Counter", "make_counter"])
def test_a_class_or_a_factory_takes_kwargs_and_a_time_limit(name):
    words = [f"env.env_id=gym_envs:{name}", "env.kwargs.length=5"]
    assert episodes(*words)[0][0].score == 5
    assert episodes(*words, "env.max_episode_steps=4")[0][0].score == 4


def test_wrappers_apply_in_order_and_the_score_stays_the_envs_own():
    clip = "{_target_:gymnasium.wrappers.ClipReward,max_reward:1.5}"
    for wrappers, reward in [
        ("gym_envs.Doubled", 2),
        (f"[gym_envs.Doubled,{clip}]", 1.5),
        (f"[{clip},{{_target_:gym_envs.Doubled,times:3}}]", 3),
        ("[gymnasium.wrappers.RecordEpisodeStatistics,gym_envs.Doubled]", 2),
        ("[gym_envs.Doubled,gymnasium.wrappers.RecordEpisodeStatistics]", 2),
    ]:
        [outcome], rewards = episodes(f"env.wrappers={wrappers}")
        assert (rewards, outcome.score) == ([reward] * 3, 3)
    assert episodes("env.wrappers=gym_envs.Doubled", "env.score=reward")[0][0].score == 6


@pytest.mark.parametrize("shape", ["(2,1)", "[2,1]"])
def test_a_wrapper_that_wants_a_tuple_gets_one(shape):
    wrapper = f"{{_target_:gymnasium.wrappers.ReshapeObservation,shape:{shape}}}"
    settings = compose(*COUNTER, f"env.wrappers=[{wrapper}]").env.arguments()
    assert GymEnv(1, **settings).spec.observations["observation"].shape == (2, 1)


def test_wrappers_and_logging_leave_the_task_as_it_is_and_the_score_does_not():
    def task(*words):
        return task_of(compose(*COUNTER, *words).to_dict())

    assert task() == task("env.wrappers=gym_envs.Doubled", "env.log_info=count")
    assert task() != task("env.score=length")


def test_info_is_logged_for_each_episode():
    keys = "count,count.sum,count.mean,count.min,info.count.max,bonus,bonus.mean,costs.push.sum"
    outcomes, _ = episodes(f"env.log_info=[{keys}]", count=2)
    logged = {
        **{"info.count": 3, "info.count.sum": 6, "info.count.mean": 2, "info.count.min": 1},
        **{"info.count.max": 3, "info.bonus": 5, "info.bonus.mean": 5, "info.costs.push.sum": 3},
    }
    assert [outcome.figures for outcome in outcomes] == [
        {"length": 3, "success_rate": success, **logged} for success in (1, 0)
    ]


def test_an_episode_that_does_not_speak_of_success_has_failed():
    words = ["env.kwargs.says_failure=false", "env.score=success_rate"]
    outcomes, _ = episodes(*words, count=4)
    assert [outcome.score for outcome in outcomes] == [1, 0, 1, 0]
    assert mean_metrics(outcomes) == {"length": 3, "return": 3, "success_rate": 0.5}


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"success": True}, 1),
        ({"is_success": np.zeros(1)}, 0),
        ({"is_success": "yes"}, np.nan),
        ({"is_success": np.ones(2)}, np.nan),
    ],
)
def test_success_has_two_names_and_must_be_one_number(info, expected):
    assert read_success(info) == pytest.approx(expected, nan_ok=True)


def test_a_limit_that_a_factory_comes_with_cannot_be_lengthened():
    with pytest.raises(UserError, match="cannot lengthen the limit of 200"):
        train("env.max_episode_steps=300", env=lambda: gymnasium.make("Pendulum-v1"))


def test_objects_that_differ_get_different_names_and_equal_ones_the_same():
    def names():
        made = [
            lambda: Counter(),
            lambda: Doubled(Counter()),
            partial(Counter, 1),
            partial(Counter, 2),
        ]
        made += [lambda length=length: Counter(length) for length in (1, 2)]
        made += [gymnasium.make("Pendulum-v1", g=g) for g in (1, 2)]
        for each in made:
            with lending():
                yield next(changes_in(settings_for(each))).value

    assert len(set(names())) == 8
    assert list(names()) == list(names())


def test_the_score_can_be_an_info_key_and_less_can_be_better():
    [outcome], _ = episodes("env.score=-info.count.sum")
    assert (outcome.score, outcome.figures["return"]) == (-6, 3)


def test_success_and_info_reach_the_metrics_and_the_summary_and_can_rank_runs(cli):
    words = [*COUNTER, *BRIEF, "env.log_info=count.sum", "env.kwargs.says_failure=false"]
    run = train(words, "env.evaluator_env_num=1", "algo.collect.n_sample=72", run_dir="runs/a")
    [row] = read_metrics(run)
    assert (row["episode/success_rate"], row["episode/info.count.sum"]) == (0.5, 6)
    assert (run.summary["eval"]["success_rate"], run.summary["eval"]["score_mean"]) == (0.5, 3)
    for score, expected in [("success_rate", 0.5), ("-info.count.sum", -6)]:
        printed = cli("compare", "runs", "--json", f"--score={score}")[1]
        assert json.loads(printed)["groups"][0]["score"] == expected
    assert "Did you mean success_rate?" in cli("compare", "runs", "--score=sucess")[2]


def test_a_key_that_never_comes_is_pointed_out(caplog):
    episodes("env.log_info=[cuont,bonus]", count=2)
    assert caplog.messages == ["No info in a whole episode had the key cuont. Did you mean count?"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env.env_id=gym_envs:Countr", "Did you mean Counter"),
        ("env.env_id=gym_envs:np", "should name a class or a function"),
        ("env.env_id=builtins:object", "gave object, which is not a gymnasium.Env"),
        ("env.env_id=__main__:Mine", "part of the script or notebook"),
        ("env.kwargs.lenght=1", "env.kwargs do not suit"),
        ("env.manager=vector", "unexpected keyword argument 'num_envs'"),
        ("env.wrappers=gym_envs.Dubled", "Did you mean Doubled"),
        ("env.wrappers={_target_:gym_envs.Doubled,time:2}", "cannot wrap this env.*'time'"),
        ("env.wrappers=gymnasium.wrappers.vector.ClipReward", "is not for a single env"),
        ("env.wrappers=builtins.repr", "gave str, and not an env"),
        ("env.log_info=name", "should be one number, and it is 'counter'"),
        ("env.score=count", "should be reward, length, success_rate or info.KEY"),
        ("env.score=info.cuont", "had the key cuont. Did you mean count"),
    ],
)
def test_mistakes_are_explained(word, message):
    with pytest.raises(UserError, match=message):
        episodes(word)


def test_only_harmless_wrappers_are_built_for_a_stranger():
    def needs_trust(*words):
        return "--trust" in resume_command("run", [compose(*words)])

    assert not needs_trust("env=minigrid")
    assert not needs_trust("env=carracing")
    assert needs_trust("env=minigrid", "env.wrappers=[gymnasium.wrappers.RecordVideo]")
    assert needs_trust("env=cartpole", "callbacks=[os.system]")


@pytest.mark.slow
def test_the_presets_train_and_minigrid_is_implied_by_its_id(cli):
    words = ["env.max_episode_steps=8", "max_env_step=8", "algo.collect.n_sample=8"]
    grid = train(BRIEF, words, env="MiniGrid-Empty-5x5-v0")
    assert grid.summary["options"]["env"] == "minigrid"
    assert cli("evaluate", grid.path)[0] == 0
    with closing(GymEnv(1, **compose("env=carracing", "env.manager=base").env.arguments())) as car:
        assert car.reset(0).decisions.observations["observation"].shape == (1, 96, 96)


def test_train_takes_a_class_a_factory_or_a_wrapper_that_cannot_be_imported():
    class Longer(Counter):
        def __init__(self):
            super().__init__(length=4)

    wrappers = [partial(Doubled, times=3), lambda env: Doubled(env)]
    for env, length in [(Longer, 4), (lambda: Counter(5), 5), (partial(Counter, 6), 6)]:
        run = train(BRIEF, {"env": {"wrappers": wrappers}}, env=env)
        assert (run.summary["eval"]["score_mean"], read_metrics(run)[0]["reward/env"]) == (
            length,
            6,
        )
    assert load_policy(run).act([0, 10]).shape == (2,)


def test_a_run_with_an_env_from_python_says_how_to_name_it_later(cli, refused):
    run = train(BRIEF, env=lambda: Counter(5))
    assert "name it there with env.env_id=" in refused("evaluate", run.path, "--trust")
    assert cli("evaluate", run.path, "env.env_id=gym_envs:Counter")[0] == 0
    assert cli("resume", run.path, "env.env_id=gym_envs:Counter", "max_env_step=128")[0] == 0


def test_an_instance_is_used_itself_and_left_open():
    env = Counter(length=4)
    env.handle = threading.Lock()  # which cannot be copied
    run = train(LEAN, env=env)
    assert (run.summary["eval"]["score_mean"], env.is_closed) == (4, False)
    assert env.episodes > 16
    with pytest.raises(UserError, match="cannot be copied"):
        train(BRIEF, env=env)


def test_an_instance_is_copied_if_copies_are_asked_for():
    env = gymnasium.make("CartPole-v1", max_episode_steps=2)
    run = train(BRIEF, "env.evaluator_env_num=2", env=env)
    assert (run.summary["eval"]["score_mean"], read_metrics(run)[0]["episode/count"]) == (2, 32)


def test_train_takes_a_vector_instance_and_an_env_of_our_contract():
    assert train(LEAN, env=wanderers(3, "NextStep")).summary["eval"]["episodes"] == 3
    assert train(BRIEF, env=Staggered).summary["options"]["env"] == "custom"


@pytest.mark.slow
def test_workers_get_the_wrappers_and_give_the_info():
    words = ["env.env_id=gym_envs:Counter", "env.wrappers=gym_envs.Doubled", "env.log_info=count"]
    more = ["env.manager=subprocess", "env.evaluator_env_num=0", "reward.weights.info.bonus=1"]
    [row] = read_metrics(train(BRIEF, words, more, "algo.collect.n_sample=72"))
    assert (row["reward/env"], row["episode/info.count"]) == (2, 3)
    assert row["reward/info.bonus"] == pytest.approx(5 / 3)
