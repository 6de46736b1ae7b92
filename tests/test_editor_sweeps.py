"""A sweep's jobs taking turns in a stand-in Editor, through the relay, over real gRPC."""

import signal
import socket
from contextlib import closing

import numpy as np
import pytest
from builds import QUICK, wait_for
from editors import free_port, meanwhile, parameter, time_scale, user
from helpers import read_summary
from unity_player import Editor

from rl_pipeline import Actions, RaceEnv, UnityEnv
from rl_pipeline.envs.host import EnvStopped, Host
from rl_pipeline.envs.race.player import RacePlayer
from rl_pipeline.envs.unity.relay import Relay
from rl_pipeline.envs.unity.relay_link import RELAY_VARIABLE, RelayLink, Setup

PROMPT = "Now press Play"


@pytest.fixture
def editor():
    return Editor(free_port())


@pytest.fixture
def terminal():
    """The lines that the sweep has printed."""
    return []


@pytest.fixture
def relay(editor, terminal, monkeypatch):
    with closing(Relay(editor.port, terminal.append)) as relay:
        monkeypatch.setenv(RELAY_VARIABLE, str(relay.port))
        yield relay


def job(steps=6, host=None, **settings):
    """Plays the walk scene as one job would, and gives the scores."""
    actions = Actions(np.zeros((2, 1), "f4"), np.zeros((2, 0), int))
    with closing(UnityEnv(1, host or Host(), executable="editor", **settings)) as env:
        return [outcome.score for _ in range(steps) for outcome in env.step(actions).outcomes]


def count(text, lines):
    return sum(text in line for line in lines)


def test_jobs_take_turns_on_one_play_each_with_its_own_settings(editor, relay, terminal):
    ending = meanwhile(lambda: wait_for(lambda: terminal) or editor.play())
    assert job(parameters={"mass": 1}) == [4, 4]
    assert job(parameters={"mass": 2, "wind": 5}, engine={"time_scale": 7}) == [4, 4]
    assert job(parameters={"mass": 1, "wind": 5}) == [4, 4]
    relay.close()

    assert ending() == "dismissed"
    assert terminal == [f"Listening on port {editor.port}. Now press Play in the Unity Editor."]
    _, second, third = editor.games[0].resets
    assert (parameter("mass", 2) in second, time_scale(7) in second) == (True, True)
    assert (parameter("mass", 1) in third, time_scale(20) in third) == (True, True)


@pytest.mark.parametrize(
    ("first", "key", "areas"),
    [
        ({"num_areas": 4}, "env.num_areas", [4, 1]),
        ({"parameters": {"mass": 1}}, "env.parameters.mass", [1, 1]),
    ],
)
def test_play_is_asked_for_again_when_a_setting_cannot_be_taken_back(
    editor, relay, terminal, first, key, areas
):
    user(editor, {}, {})
    assert job(**first) == job() == [4, 4]
    assert [game.num_areas for game in editor.games] == areas
    assert count(f"differs in {key}, so the game must start afresh. Press Play", terminal) == 1


def test_after_stop_the_next_job_waits_for_play(editor, relay, terminal):
    user(editor, {"steps": 3})
    with pytest.raises(EnvStopped):
        job()
    terminal.clear()
    scores = meanwhile(job)
    wait_for(lambda: count(PROMPT, terminal))
    user(editor, {})
    assert scores() == [4, 4]


def test_a_job_that_waits_for_the_editor_says_so_in_the_sweeps_terminal(editor, relay, terminal):
    def session():
        editor.play(steps=3)
        wait_for(lambda: count("Press Play to carry on", terminal))
        editor.play(sensor=5)
        editor.play()

    meanwhile(session)
    assert job(8, reconnect_timeout=None) == job() == [4, 4]
    assert count("cannot go on in the changed scene", terminal) == 1
    assert len(editor.games) == 3


def test_an_editor_that_dies_between_jobs_is_asked_for_again(editor, relay, terminal):
    ending = user(editor, {})
    job()
    terminal.clear()
    editor.channels[0].close()
    assert ending() == ["cut off"]
    wait_for(lambda: relay._play is None)
    scores = meanwhile(job)
    wait_for(lambda: count(PROMPT, terminal))
    user(editor, {})
    assert scores() == [4, 4]


def test_a_job_that_dies_before_it_answers_leaves_the_handshake_to_the_next(editor, relay):
    user(editor, {})
    calls = []
    with closing(RelayLink(relay.port, Setup({}, []), calls.append)):
        wait_for(lambda: calls)
    assert job(host=Host(seed=7)) == [4, 4]
    assert [game.seed for game in editor.games] == [7]


def test_jobs_that_run_at_once_wait_for_their_turns(editor, relay):
    jobs = [meanwhile(job, 40) for _ in range(3)]
    user(editor, {})
    assert [scores() for scores in jobs] == [[4] * 20] * 3
    assert [len(game.resets) for game in editor.games] == [3]


def test_a_job_that_waits_for_play_can_be_stopped(relay, terminal):
    with pytest.raises(KeyboardInterrupt):
        job(host=Host(wants_to_stop=lambda: bool(terminal)))


def test_a_job_whose_sweep_has_gone_stops_and_does_not_fail(relay):
    relay.close()
    with pytest.raises(EnvStopped):
        job()


@pytest.mark.slow
def test_races_take_turns_unless_their_games_differ(editor, relay, terminal):
    def race(**parameters):
        settings = {"executable": "editor", "players": 1, "game_parameters": parameters}
        with closing(RaceEnv(1, **settings)) as game:
            return game.reset(0).decisions.agents.tolist()

    meanwhile(lambda: [RacePlayer(editor.port, 1, None).serve() for _ in range(2)])
    assert race(max_time=3) == race(max_time=3) == [0]
    assert count("differs in", terminal) == 0
    assert race(max_time=4) == [0]
    assert count("differs in env.game_parameters", terminal) == 1


def sweep_in(port):
    words = ["env.executable=editor", f"env.port={port}", "hydra.sweep.dir=s"]
    return ["-m", *QUICK, "max_env_step=64", "algo.collect.n_sample=32", *words]


@pytest.mark.long
def test_a_sweep_runs_on_one_play_and_a_stopped_job_is_resumed_on_another(cli, editor, monkeypatch):
    lines = []
    monkeypatch.setattr("rl_pipeline.runs.terminal.say", lambda line, style="": lines.append(line))

    def play_at_prompt(number, **play):
        wait_for(lambda: count(PROMPT, lines) == number)
        return editor.play(**play)

    ending = meanwhile(play_at_prompt, 1, steps=32 + 20)  # a job takes 32
    assert (cli(*sweep_in(editor.port), "seed=0,1")[0], ending()) == (1, "stop")
    assert [read_summary(job)["status"] for job in ("s/0", "s/1")] == ["finished", "interrupted"]
    assert len(editor.games[0].resets) == 2

    ending = meanwhile(play_at_prompt, 2)
    assert (cli("resume", "s")[0], ending()) == (0, "dismissed")
    assert [read_summary(job)["eval"]["score_mean"] for job in ("s/0", "s/1")] == [4, 4]


@pytest.mark.slow
def test_ctrl_c_at_the_prompt_ends_a_sweep_with_no_job_failed(cli, editor, monkeypatch, tmp_path):
    lines = []

    def say(line, style=""):
        lines.append(line)
        if PROMPT in line:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("rl_pipeline.runs.terminal.say", say)
    assert cli(*sweep_in(editor.port), "seed=0,1")[0] == 130
    assert (count("stopped before it began", lines), count("To carry on", lines)) == (1, 1)
    assert list(tmp_path.glob("s/*/summary.json")) == []


def test_a_busy_port_refuses_a_sweep_before_any_job_fails(refused, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refused(*sweep_in(taken.getsockname()[1]), "seed=0,1")
    assert not (tmp_path / "s/0").exists()
