"""env=pettingzoo, on PettingZoo's own envs and on small ones of ours."""

import sys
from contextlib import closing

import numpy as np
import pettingzoo
import pytest
from helpers import BRIEF, compose, fit
from zoo_games import Higher, Signals

from rl_pipeline import Actions, PettingZooEnv, UserError, load_policy, train
from rl_pipeline.envs.host import Host


def opened(env_id, copies=1, behaviors=(), **settings):
    return closing(PettingZooEnv(copies, host=Host(behaviors=behaviors), env_id=env_id, **settings))


def choose(*choices):
    return Actions(np.zeros((len(choices), 0), "f4"), np.array(choices).reshape(-1, 1))


def test_a_turn_based_game_gives_each_side_its_own_masks_rewards_and_result():
    with opened("tictactoe_v3") as env:
        assert (list(env.roles.specs), env.spec.teams) == (["player"], (0, 1))
        step = env.reset(0)
        for turn, move in enumerate([0, 3, 1, 4, 2]):
            assert step.decisions.agents.tolist() == step.decisions.team.tolist() == [turn % 2]
            assert step.decisions.mask.sum() == 9 - turn
            step = env.step(choose(move))
    assert dict(zip(step.endings.agents, step.endings.reward, strict=True)) == {0: 1, 1: -1}
    assert not step.endings.cut_off.any()
    games = {
        each.agent: (each.score, each.result, each.figures["length"]) for each in step.outcomes
    }
    assert games == {0: (1, 1, 3), 1: (-1, 0, 2)}
    assert step.decisions.mask.all()  # the next game has begun


@pytest.mark.parametrize("kind", ["parallel", "aec"])
def test_both_forms_of_a_game_give_what_the_env_itself_gives(kind):
    made = {"parallel": "parallel_env", "aec": "env"}[kind]
    with opened(f"mpe2.simple_spread_v4:{made}", kwargs={"max_cycles": 3}) as env:
        step, seen = env.reset(5), []
        while not step.outcomes:
            seen += step.decisions.observations["observation"].tolist()
            assert set(step.decisions.group) == {1}
            step = env.step(choose(*step.decisions.agents + 1))

    own = pettingzoo.make("parallel", "mpe/simple_spread_v4", max_cycles=3)
    observations, _ = own.reset(seed=int(np.random.SeedSequence(5).generate_state(1)[0]))
    expected, score = [], 0
    while own.agents:
        expected += [each.tolist() for each in observations.values()]
        observations, rewards, *_ = own.step({a: n + 1 for n, a in enumerate(own.agents)})
        score += rewards["agent_0"]
    assert seen == expected
    assert step.endings.cut_off.all()
    [first] = [each for each in step.outcomes if each.agent == 0]
    assert first.score == pytest.approx(score)


@pytest.mark.parametrize(
    ("settings", "teams"),
    [
        ({}, {"speaker": (0,), "listener": (1,)}),
        ({"behavior": "listener"}, {"listener": (1,)}),
        ({"behaviors": ["listener_1"]}, {"speaker": (0,), "listener": (1,), "listener_1": (1,)}),
        (
            {"teams": [["listener_0"], ["speaker", "listener_1"]]},
            {"speaker": (1,), "listener": (0, 1)},
        ),
    ],
)
def test_agents_named_alike_share_a_role_unless_they_are_picked_out(settings, teams):
    with opened("zoo_games:Signals", **settings) as env:
        assert {role: spec.teams for role, spec in env.roles.specs.items()} == teams
        steps = env.roles.reset(0)
        assert env.roles.step({}).keys() == steps.keys() == teams.keys()


def test_agents_named_alike_whose_spaces_differ_get_a_role_each(monkeypatch):
    from gymnasium.spaces import Discrete

    monkeypatch.setattr(Higher, "action_space", lambda self, agent: Discrete(3 + int(agent[-1])))
    with opened("zoo_games:Higher") as env:
        assert list(env.roles.specs) == ["hand_0", "hand_1"]


def test_an_agent_that_is_given_no_last_observation_has_simply_ended(monkeypatch):
    def vanish(self, actions):
        self.agents = []
        return {}, {}, {}, {"speaker": True}, {}

    monkeypatch.setattr(Signals, "step", vanish)
    with opened("zoo_games:Signals") as env:
        env.reset(0)
        assert env.step(choose(0)).endings.cut_off.tolist() == [False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.env_id=tictacto_v3"], "Did you mean classic/tictactoe_v3?"),
        (["env.env_id=zoo_games:np"], "a class or a function"),
        (["env.env_id=builtins:dict"], "neither a ParallelEnv"),
        (["env.env_id=tictactoe", "env.kwargs.size=4"], "env.kwargs do not suit"),
        (["env.env_id=tictactoe", "env.behavior=playr"], "Did you mean player?"),
        (["env.env_id=tictactoe", "policies.playr.max_env_step=5"], "Did you mean player?"),
        (["env.env_id=tictactoe", "env.teams=[[player_1]]"], "player_1, player_2"),
    ],
)
def test_a_mistake_is_named(refused, words, message):
    assert message in refused("env=pettingzoo", *words)


def test_the_extra_is_asked_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(UserError, match=r"\[pettingzoo\]"):
        fit("env=connect_four")


@pytest.mark.slow
def test_a_saved_policy_plays_in_the_envs_own_terms_and_can_be_trained_against():
    words = ["env=pettingzoo", "env.env_id=tictactoe", *BRIEF]
    run = train(words, "self_play=true", "log.film=true")
    assert (run.path / "film.gif").is_file()
    policy = load_policy(run)
    env = pettingzoo.make("aec", "classic/tictactoe_v3")
    env.reset()
    while not env.last()[2]:
        observation = env.last()[0]
        move = policy.act(observation)
        assert observation["action_mask"][move]
        env.step(move)

    against = {"env": {"behavior": "player?team=1", "others": {"player": str(run.path)}}}
    assert "competitive" not in train(words, against).summary["eval"]


@pytest.mark.parametrize(
    ("words", "weight"),
    [
        ([], 0.01),
        (["self_play=false"], 0.01),
        (["self_play=true"], 0.25),
        (["self_play.window=3", "algo=poca"], 0.25),
        (["self_play=true", "algo.learn.entropy_weight=0.5"], 0.5),
        (["self_play=true", "algo.learn.entropy_weight={start:0.5,end:0.5}"], 0.5),
    ],
)
def test_self_play_raises_the_default_entropy_bonus(words, weight):
    found = compose("env=pettingzoo", "env.env_id=tictactoe", *words).algo.learn.entropy_weight
    assert getattr(found, "start", found) == weight


def test_the_presets_choose_their_tasks():
    assert compose("env=connect_four").self_play is not None
    assert compose("env=connect_four", "self_play=false").self_play is None
    assert compose("env=simple_spread", "algo=poca").algo.collect.discount_factor == 0.95
