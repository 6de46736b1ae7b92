"""Environment parameters: constants, samplers and lessons."""

import json

import numpy as np
import pytest
from builds import Build
from helpers import BRIEF, SAMPLES, compose, fit, needs_samples, read_metrics
from pytest import approx  # noqa: PT013

from rl_pipeline import Actions, RaceEnv, train
from rl_pipeline.config.parameters import Course
from rl_pipeline.runs.saved import open_policies
from rl_pipeline.training.curriculum import Curriculum

IN_UNITY = ["algo.collect.n_sample=128", "env.evaluator_env_num=0", "env.n_evaluator_episode=4"]


def course(**until):
    return Course(
        lessons=[{"value": 0, "until": until}, {"value": 1, "until": until}, {"value": 2}]
    )


def test_a_lesson_needs_enough_episodes_and_a_score_strictly_above_its_threshold():
    curriculum = Curriculum({"size": course(score=1, episodes=3), "mass": 5.0})
    for scores, size in (
        ([9, 9], 0),
        ([-15], 0),
        ([9], 0),
        ([9, 9], 1),
        ([9], 1),
        ([9, 9], 2),
        ([9] * 9, 2),
    ):
        curriculum.note(scores)
        curriculum.advance(progress=0)
        assert curriculum.values == {"size": size, "mass": 5}


def test_smoothing_keeps_a_quarter_of_the_last_check():
    curriculum = Curriculum({"size": course(score=0.9, smoothing=True)})
    curriculum.note([1])
    assert [bool(curriculum.advance(0)) for _ in range(2)] == [False, True]  # 0.75, then 0.9375


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("dreg=2", "Did you mean drag"),
        ("drag=-1", "should stay between 0 and 50"),
        ("drag={uniform:[3,2]}", "should be [low, high]"),
        ("drag={lessons:[{value:1},{value:2}]}", "needs an `until`"),
        ("difficulty=0.5", "is for generated tracks"),
    ],
)
def test_a_faulty_parameter_is_refused(refused, word, message):
    assert message in refused(f"env.parameters.{word}")


def test_the_simulator_draws_each_races_own_physics():
    parameters = {"drag": {"ranges": [[1, 2], [5, 8]]}, "acceleration": {"gaussian": [12, 2]}}
    env = RaceEnv(2000, players=1, parameters=parameters | {"time_limit": 7})
    env.reset(0)
    drag, acceleration = env.game.races["drag"], env.game.races["acceleration"]
    assert ((drag <= 2).mean(), ((drag > 2) & (drag < 5)).sum()) == (approx(0.25, abs=0.04), 0)
    assert (acceleration.mean(), acceleration.std()) == approx((12, 2), abs=0.15)
    push = Actions(np.tile(np.float32([0, 1]), (2000, 1)), np.zeros((2000, 0), int))
    seen = env.step(push).decisions.observations
    speed = acceleration / drag * (1 - (1 - 0.02 * drag) ** 5)
    assert seen["agent_velocity"][:, 1] == approx(speed, rel=1e-4)
    assert seen["current_time_normalized"] == approx(0.1 / 7)


def test_difficulty_chooses_among_the_generated_tracks():
    for difficulty, expected in ((0, {0, 1}), (1, {18, 19})):
        env = RaceEnv(
            50, tracks="generated", generated_tracks=20, parameters={"difficulty": difficulty}
        )
        env.reset(0)
        assert set(env.game.races["track"]) == expected


def test_the_simulator_follows_the_lessons():
    lessons = "[{value:0.4,until:{progress:0.5,reset:true}},{value:1.0}]"
    words = [*BRIEF, "max_env_step=1280", f"env.parameters.time_limit={{lessons:{lessons}}}"]
    _, updates = fit(*words)
    assert [update.collected.statistics[-1].value for update in updates] == [0] * 11 + [1] * 9
    games = [len(update.collected.outcomes) for update in updates]
    assert sum(games[:11]) > 2.4 * sum(games[11:]) > 0


def test_the_physics_and_tracks_asked_for_replace_a_saved_runs_samplers(refused):
    words = [
        "experiment=race_general",
        *BRIEF,
        "env.generated_tracks=2",
        "eval.max_episode_steps=2",
    ]
    changes = {"env": {"tracks": ["island"], "physics": {"drag": 2.6}}}
    assert list(open_policies(train(words), changes, trust=False).config.env.parameters) == [
        "acceleration"
    ]
    assert "would be undone by env.parameters.drag" in refused(*words, "env.physics.drag=2.6")
    replaced = compose(*words, "env.parameters.difficulty={gaussian:[0.5,0.1]}")
    assert replaced.env.parameters["difficulty"].gaussian == (0.5, 0.1)


def test_samplers_reach_unity_in_its_own_format():
    build = Build("school")
    forms = "{a:{uniform:[1,2]},b:{gaussian:[3,4]},c:{ranges:[[5,6]]},d:7}"
    fit("env=unity", build.word, *IN_UNITY, "max_env_step=1", f"env.parameters={forms}")
    sent = {note["parameter"]: note["sent"] for note in build.notes("parameter")}
    assert (sent["a"][2:], sent["b"][2:], sent["d"]) == ([0, 1, 2], [1, 3, 4], [0, 7])
    assert (sent["c"][2], sent["c"][-2:]) == (2, [5, 6])


@pytest.mark.slow
@needs_samples
@pytest.mark.parametrize(
    ("name", "parameter", "values", "steps"),
    [
        ("dungeon_curriculum", "size", [10, 20, 30], 256),
        ("pandemic_memory", "infectedCount", [1, 2, 3, 5, 10], 1024),
    ],
)
def test_a_player_sees_real_lessons_in_order_across_a_resume(cli, name, parameter, values, steps):
    file = SAMPLES / f"trainer-yaml/{name}.yaml"
    assert cli("import", file, "--out", "e.yaml", "--drop-unsupported")[0] == 0
    build = Build("school", name=f"{compose('experiment=e.yaml').env.behavior}?team=0", reward=20)
    small = [
        "model.encoder_hidden_size_list=[8]",
        "algo.learn.epoch_per_collect=1",
        "env.collector_env_num=1",
    ]
    train(
        "experiment=e.yaml",
        build.word,
        IN_UNITY,
        small,
        f"max_env_step={steps}",
        "log.every_env_steps=1",
        "log.curves=false",
        run_dir="run",
    )
    assert cli("resume", "run", "--trust", f"max_env_step={5 * steps}")[0] == 0

    by_launch = [
        [
            note["sent"][1]
            for note in map(json.loads, path.read_text().splitlines())
            if note.get("parameter") == parameter
        ]
        for path in sorted(build.folder.glob("*.jsonl"), key=lambda path: path.stat().st_mtime)
    ]
    before, scoring, after, _ = by_launch
    assert 1 < len(before) < len(values)
    assert before + after[1:] == values
    assert (after[0], scoring) == (before[-1], values[-1:])
    logged = [row[f"lesson/{parameter}"] for row in read_metrics("run")]
    assert (logged, logged[-1]) == (sorted(logged), len(values) - 1)
