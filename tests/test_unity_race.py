"""The race through MLGame3D's channels."""

import json
from contextlib import closing

import numpy as np
import pytest
from builds import Build
from editors import free_port, user
from helpers import BRIEF, SHORT_RACE, compose, write
from unity_player import Editor

from rl_pipeline import Actions, RaceEnv, UserError, train
from rl_pipeline.envs.race.structure import lay_out
from rl_pipeline.runs.checkpoint import load_checkpoint

PLAYER = "env.executable=rl-race-player"


def east(step):
    count = len(step.decisions.agents)
    return Actions(np.tile(np.float32([1, 0]), (count, 1)), np.zeros((count, 0), int))


def test_nested_items_are_laid_out_in_order():
    cell = [{"key": "at", "type": "Vector2"}, {"key": "kind", "type": "int"}]
    bag = [{"key": "bag", "type": "List", "item_count": 2, "items": [{"key": "id", "type": "int"}]}]
    structure = [
        {"key": "alive", "type": "bool"},
        {"key": "flattened", "type": "Vector", "vector_size": 21},
        {"key": "rays", "type": "Vector", "vector_size": 4},
        {"key": "grid", "type": "Grid", "grid_size": 2, "items": cell},
        {"key": "others", "type": "List", "item_count": 0, "items": bag},
    ]
    layout, size = lay_out(structure, sensor_size=21)
    assert size == 21
    assert {name: indices.tolist() for name, indices in layout.items()} == {
        "alive": 0,
        "rays": [1, 2, 3, 4],
        "grid.at": [[[5, 6], [8, 9]], [[11, 12], [14, 15]]],
        "grid.kind": [[7, 10], [13, 16]],
        "others.bag.id": [[17, 18], [19, 20]],
    }


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        ([{"key": "a", "type": "Quaternion"}], "unknown type Quaternion"),
        ([{"key": "a", "type": "Vector", "vector_size": 9}], "describes 9 values"),
        ([{"key": "a", "type": "Grid", "grid_size": -1}], "grid_size of -1"),
        ("text", "not a list"),
    ],
)
def test_a_faulty_structure_is_refused(structure, message):
    with pytest.raises(ValueError, match=message):
        lay_out(structure, sensor_size=4)


@pytest.mark.slow
def test_the_served_race_has_the_simulators_fields_rules_and_restarts():
    parameters = {"map": str(write("lane.txt", "......\nS....1\nS.....").absolute()), "max_time": 3}
    game = RaceEnv(1, executable="rl-race-player", players=2, game_parameters=parameters)
    with closing(game):
        assert game.spec == RaceEnv(1).spec
        step, outcomes = game.reset(0), []
        assert step.decisions.agents.tolist() == [0, 1]
        while len(outcomes) < 4:
            step = game.step(east(step))
            outcomes += step.outcomes
    assert sorted(outcome.agent for outcome in outcomes) == [0, 0, 1, 1]
    finishers = [outcome for outcome in outcomes if outcome.figures["finish_rate"]]
    assert len(finishers) >= 2
    for outcome in finishers:
        assert outcome.level == "lane.txt"
        assert outcome.score == pytest.approx(2 - outcome.figures["finish_seconds"] / 3)


OLD = {"players": 2, "game_parameters": {"checkpoint": 2, "max_time": 10}}


def test_an_older_game_is_laid_out_by_its_own_structure_and_brought_up_to_date():
    build = Build("old_race")
    with closing(RaceEnv(1, executable=str(build.path), **OLD)) as game:
        steps = [game.reset(0)]
        for _ in range(5):
            steps.append(game.step(east(steps[-1])))
    sent = bytes.fromhex(build.notes("reset")[0]["reset"])
    assert b"CONTROL_PLAYERS:P1:mlplay,P2:mlplay" in sent
    assert b"SET_DECISION_PERIOD:5" in sent
    assert b'SET_PARAMETERS:{"checkpoint": 2, "max_time": 10}' in sent

    assert steps[1].decisions.observations["target_position"].tolist() == [[7, 1]]
    # The second racer drops in from above for two steps, and is sent zeros meanwhile.
    assert [step.decisions.agents.tolist() for step in steps] == [
        [0, 1],
        [0],
        [0],
        [0, 1],
        [],
        [0, 1],
    ]
    assert build.notes("second")[0]["second"] == [0, 0]
    assert steps[4].endings.cut_off.tolist() == [False, True]
    assert [outcome.score for outcome in steps[4].outcomes] == pytest.approx([1.6, 0])
    assert steps[4].outcomes[1].figures["falls"] == 1


def test_a_race_in_the_editor_starts_again_after_a_recompile_unless_its_fields_changed(caplog):
    editor = Editor(free_port(), "old_race")
    endings = user(editor, {"steps": 3, "then": "recompile"}, {"extra_floats": 1}, {})
    settings = {"executable": "editor", "port": editor.port, "reconnect_timeout": None}
    with closing(RaceEnv(1, **settings, **OLD)) as game:
        after_the_gap = game.step(east(game.reset(0)))
    assert endings() == ["recompile", "dismissed", "dismissed"]
    assert after_the_gap.dropped.tolist() == after_the_gap.decisions.agents.tolist() == [0, 1]
    assert "Player1?team=0 no longer observes 9 numbers" in caplog.text


@pytest.mark.slow
def test_a_field_that_the_game_lacks_is_refused_by_name(refused):
    words = ["env.game_parameters={checkpoint:2,max_time:10}", Build("old_race").word]
    assert "needs the field agent_velocity" in refused(*words, "env.collector_env_num=1")
    with pytest.raises(UserError, match="needs the field current_time,"):
        RaceEnv(1, executable=str(Build("old_race", "b", without=["current_time"]).path), **OLD)
    with pytest.raises(UserError, match=r"Set env\.game_parameters\.max_time"):
        RaceEnv(1, executable=str(Build("old_race", "c").path))
    with pytest.raises(UserError, match="not an MLGame3D game"):
        RaceEnv(1, executable=str(Build("signal", "d").path))


def test_a_game_is_not_started_sixty_four_times_and_keys_with_no_effect_are_refused(refused):
    env = compose(PLAYER).env
    assert (env.collector_env_num, env.evaluator_env_num) == (2, 1)
    assert "env.tracks is for the simulator" in refused(PLAYER, "env.tracks=island")
    assert "env.game_parameters.map is for a real game" in refused("env.game_parameters.map=1")


@pytest.mark.slow
def test_a_policy_goes_from_the_simulator_into_the_game(cli, refused):
    simulated = train(BRIEF, SHORT_RACE, "env.tracks=island")
    in_game = [PLAYER, "env.game_parameters={map:2,max_time:1}"]
    _, out, _ = cli("evaluate", simulated.path, *in_game, "--json")
    assert json.loads(out)["levels"]["s_bend"]["episodes"] == 20

    words = [*BRIEF, "env.evaluator_env_num=0", f"init_from={simulated.path}"]
    tuned = train(words, in_game, "algo.learn.learning_rate=0", "seed=1")
    before, after = (
        load_checkpoint(run.path / "checkpoints/best.pt").policy.weights
        for run in (simulated, tuned)
    )
    assert after["actor_head.0.weight"].equal(before["actor_head.0.weight"])
    assert (tuned.path / "ml_play.py").is_file()
    message = refused(*words, "model.encoder_hidden_size_list=[8,64]")
    assert "actor_body.1.weight: saved [64, 45], needed [8, 45]" in message
