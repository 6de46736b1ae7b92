"""One run in a stand-in Editor, through Stop, Play, recompiles and crashes, over real gRPC."""

import json
import logging
import os
import socket
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from builds import QUICK, Build, wait_for
from editors import free_port, meanwhile, parameter, sees_connections, time_scale, user
from helpers import posix_only, read_metrics, read_summary
from unity_player import Editor, Message, dial

from rl_pipeline import Actions, UnityEnv, UserError
from rl_pipeline.envs.host import PAUSED_SECONDS, EnvStopped, Host
from rl_pipeline.envs.unity import ports
from rl_pipeline.envs.unity.editor_link import WATCH_SECONDS, EditorLink
from rl_pipeline.envs.unity.link import GOODBYE

PROMPT = "Press Play to carry on, or Ctrl-C to finish"
HELLO = Message(
    header={"status": 200},
    unity_output={
        "rl_initialization_output": {"name": "AcademySingleton", "communication_version": "1.5.0"}
    },
)


@pytest.fixture
def editor(caplog):
    caplog.set_level(logging.INFO, "rl_pipeline")
    return Editor(free_port())


def open_env(editor, reconnect_timeout=None, host=None, **settings):
    settings |= {"port": editor.port, "reconnect_timeout": reconnect_timeout}
    return closing(UnityEnv(1, host or Host(seed=40), executable="editor", **settings))


def walk(env, count):
    """That many steps of the walk scene."""
    return [env.step(Actions(np.zeros((2, 1), "f4"), np.zeros((2, 0), int))) for _ in range(count)]


def dropped(steps):
    return {index: sorted(s.dropped) for index, s in enumerate(steps) if s.dropped is not None}


@pytest.mark.parametrize(
    "event", ["stop", pytest.param("crash", marks=sees_connections), "recompile"]
)
def test_a_run_goes_on_with_new_episodes_a_new_seed_and_the_present_settings(editor, event, caplog):
    pauses = []
    host = Host(seed=40, on_pause=lambda: pauses.append(PROMPT in caplog.text))

    def session():
        first = editor.play(steps=7, then=event)
        if event != "recompile":
            wait_for(lambda: PROMPT in caplog.text)
        return first, editor.play()

    endings = meanwhile(session)
    with open_env(editor, host=host, parameters={"mass": 1}, engine={"time_scale": 7}) as env:
        env.set_parameters({"mass": 3})
        steps = walk(env, 15)

    assert endings() == (event, "dismissed")
    assert dropped(steps) == {6: [0, 1]}
    assert steps[6].decisions.agents.tolist() == [0, 1]
    assert [outcome.score for step in steps for outcome in step.outcomes] == [4] * 6
    assert [game.seed for game in editor.games] == [40, 41]
    [sent] = editor.games[1].resets
    assert (parameter("mass", 3) in sent, time_scale(7) in sent) == (True, True)
    assert pauses == ([] if event == "recompile" else [False])  # once, and before the prompt
    reports = [
        i for i, s in enumerate(steps) for each in s.statistics if each.name == PAUSED_SECONDS
    ]
    assert reports == [6]


@pytest.mark.parametrize(
    "plays",
    [
        [{"steps": 3}],
        pytest.param([{"steps": 3, "then": "crash"}], marks=sees_connections),
        [{"steps": 3, "then": "recompile"}, {}],
    ],
)
def test_with_no_reconnect_timeout_the_run_ends_at_once(editor, plays):
    host = Host(on_pause=lambda: pytest.fail("There is no wait to prepare for."))
    user(editor, *plays)
    with open_env(editor, 0, host) as env, pytest.raises(EnvStopped):
        walk(env, 3)


def test_stop_ends_a_game_that_is_being_watched_whatever_the_timeout(editor):
    user(editor, {"steps": 3})
    with open_env(editor, None, Host(is_watched=True)) as env, pytest.raises(EnvStopped):
        walk(env, 3)


@pytest.mark.parametrize("plays", [[{"steps": 3}], [{"steps": 3}, {"steps": 0, "then": "pause"}]])
def test_the_run_ends_when_the_time_is_up_even_after_a_handshake_with_no_game(
    editor, plays, caplog
):
    """A script that touches the Academy while Play ends makes a new one, which never steps."""

    def session():
        editor.play(**plays[0])
        wait_for(lambda: PROMPT in caplog.text)
        return [editor.play(**play) for play in plays[1:]]

    meanwhile(session)
    with open_env(editor, 0.5) as env, pytest.raises(EnvStopped):
        walk(env, 3)
    assert "Waiting 0.5 s." in caplog.text
    assert "did not come back in 0.5 s" in caplog.text


def test_ctrl_c_ends_a_wait_with_no_limit(editor, caplog):
    user(editor, {"steps": 3})
    host = Host(wants_to_stop=lambda: "Waiting with no time limit" in caplog.text)
    with open_env(editor, None, host) as env, pytest.raises(KeyboardInterrupt) as stop:
        walk(env, 3)
    assert stop.type is KeyboardInterrupt


@posix_only
def test_ctrl_c_ends_the_wait_even_if_its_handler_outlasts_a_poll(editor, caplog, slow_signal):
    asked = threading.Event()
    ended = threading.Event()

    def session():
        editor.play(steps=3)
        wait_for(lambda: PROMPT in caplog.text)
        slow_signal()
        asked.set()
        if not ended.wait(10):
            editor.play()  # so that the test fails, and does not hang

    meanwhile(session)
    host = Host(wants_to_stop=asked.is_set)
    with open_env(editor, None, host) as env, pytest.raises(KeyboardInterrupt):
        walk(env, 3)
    ended.set()
    assert len(editor.games) == 1


@pytest.mark.slow
def test_a_pause_is_not_a_stop_even_if_the_scripts_are_recompiled_in_it(editor, caplog):
    def session():
        editor.play(steps=3, then="pause")
        time.sleep(3 * WATCH_SECONDS)
        editor.play(steps=0, then="pause")
        time.sleep(3 * WATCH_SECONDS)
        return editor.carry_on()

    ending = meanwhile(session)
    with open_env(editor, 0.01) as env:
        assert dropped(walk(env, 6)) == {2: [0, 1]}
    assert (ending(), PROMPT in caplog.text) == ("dismissed", False)


@pytest.mark.parametrize("old_call_dies", [True, False])
def test_a_handshake_during_an_update_gets_none_of_the_old_games_actions(editor, old_call_dies):
    old_ending = user(editor, {})
    second = Editor(editor.port)
    with open_env(editor) as env:
        walk(env, 2)
        if old_call_dies:
            editor.channels[0].close()
        new_ending = user(second, {})
        assert old_ending() == ["cut off" if old_call_dies else "dismissed"]
        steps = walk(env, 5)
    assert (new_ending(), second.games[0].seed) == (["dismissed"], 41)
    assert dropped(steps) == {0: [0, 1]}
    assert [outcome.score for outcome in steps[4].outcomes] == [4, 4]


def test_a_handshake_can_interrupt_a_handshake(editor):
    def session():
        channel, call = dial(editor.port)
        with channel:
            call(HELLO, wait_for_ready=True)
            return editor.play()

    ending = meanwhile(session)
    with open_env(editor) as env:
        assert len(walk(env, 4)[-1].outcomes) == 2
    assert (ending(), editor.games[0].seed) == ("dismissed", 41)


def test_an_editor_that_was_paused_while_another_took_over_is_told_to_stop(editor):
    second = Editor(editor.port)
    meanwhile(lambda: [editor.play(steps=2, then="pause"), second.play()])
    with open_env(editor) as env:
        walk(env, 3)
        assert editor.carry_on() == "dismissed"
        assert dropped(walk(env, 4)) == {}


def test_a_stop_that_was_meant_for_an_earlier_trainer_does_not_end_this_one(editor):
    def session():
        channel, call = dial(editor.port)
        with channel:
            call(Message(header={"status": 400}), wait_for_ready=True)
        return editor.play()

    meanwhile(session)
    with open_env(editor, 0) as env:
        assert len(walk(env, 4)[-1].outcomes) == 2


def test_stop_is_answered_while_the_trainer_is_busy_and_a_dead_call_counts_as_one(monkeypatch):
    monkeypatch.setattr(ports, "has_hung_up", lambda port, caller_port: False)
    calls = []
    with closing(EditorLink(free_port(), calls.append)) as link:
        channel, call = dial(link.port)
        with channel:
            assert call(Message(header={"status": 400}), timeout=60).header.status == 400
            held = call.future(HELLO)
            wait_for(lambda: len(calls) == 2)
            held.cancel()
            wait_for(lambda: len(calls) == 3)
    assert [each.data for each in calls] == [GOODBYE, HELLO.SerializeToString(), GOODBYE]


@pytest.mark.parametrize(
    ("change", "now"),
    [
        ({"sensor": 3}, "obs_0 [3] with 1 continuous"),
        ({"pushes": 2}, "obs_0 [2] with 2 continuous"),
    ],
)
def test_a_changed_scene_is_stopped_and_the_run_waits_for_the_old_one(editor, change, now, caplog):
    endings = user(editor, {"steps": 3, "then": "recompile"}, change, change, {})
    with open_env(editor) as env:
        steps = walk(env, 7)
    assert endings() == ["recompile", "dismissed", "dismissed", "dismissed"]
    assert dropped(steps) == {2: [0, 1]}
    assert [outcome.score for outcome in steps[6].outcomes] == [4, 4]
    message = (
        f"had observations obs_0 [2] with 1 continuous actions, and now has observations {now}"
    )
    assert len({line for line in caplog.messages if message in line}) == 2


def test_images_that_change_their_layout_with_the_package_are_refused(editor, caplog):
    editor.scene = "grid"
    user(editor, {"steps": 1, "then": "recompile"}, {"package": "4.0.1"}, {})
    with open_env(editor) as env:
        env.step(Actions(np.zeros((4, 0), "f4"), np.zeros((4, 1), int)))
    assert "another compression or layout" in caplog.text


def test_an_idle_behaviour_may_change(editor):
    endings = user(editor, {"steps": 3, "idle_sensor": 1}, {"idle_sensor": 2})
    with open_env(editor, behavior="Ball") as env:
        assert dropped(walk(env, 5)) == {2: [0, 1]}
    assert endings() == ["stop", "dismissed"]


def test_a_behaviour_that_was_renamed_is_missed(editor, caplog):
    user(editor, {"steps": 1}, {"name": "Bal?team=0"})
    with open_env(editor) as env:
        walk(env, 1)
        for _ in range(200):
            env.step(Actions(np.zeros((0, 1), "f4"), np.zeros((0, 0), int)))
    assert "The behaviour Ball has not appeared. Did you mean Bal?" in caplog.text


@pytest.mark.slow
def test_a_command_outlasts_every_interruption_and_says_so_each_time(cli):
    build, port = Build("walk"), free_port()
    plays = [{"steps": 30}, {"steps": 30, "then": "recompile"}, {"sensor": 5}, {"sensor": 6}, {}]
    lessons = "{lessons:[{value:1,until:{score:1}},{value:2}]}"
    words = ["env.executable=editor", f"env.port={port}", "env.reconnect_timeout=null"]
    words += [f"env.parameters.mass={lessons}", "algo.collect.n_sample=32", "hydra.run.dir=run"]
    command = [*build.command, "--mlagents-port", str(port), "--plays", json.dumps(plays)]
    with subprocess.Popen(command):
        status, out, warnings = cli(*QUICK, *words)

    assert (status, read_summary("run")["eval"]["score_mean"]) == (0, 4)
    assert (out.count("told to stop"), warnings.count("in the changed scene")) == (2, 2)
    assert read_metrics("run")[-1]["env/restarts"] == 4
    sent = [bytes.fromhex(note["reset"]) for note in build.notes("reset")]
    assert [parameter("mass", 2) in each for each in sent] == [False, True, True, True, True]


@pytest.mark.slow
@sees_connections
def test_an_editor_that_is_killed_for_good_leaves_a_saved_run_and_a_model(cli):
    build, port = Build("signal", fault="crash", after=20), free_port()
    words = ["env.executable=editor", f"env.port={port}", "env.reconnect_timeout=0.1"]
    with subprocess.Popen([*build.command, "--mlagents-port", str(port), "--plays", "[{}]"]):
        status, out, _ = cli(*QUICK, *words, "hydra.run.dir=run")
    assert (status, read_summary("run")["status"], out.count(PROMPT)) == (130, "interrupted", 1)
    assert Path("run/policy.onnx").is_file()


def busy_port_message():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError) as refusal:
        UnityEnv(1, executable="editor", port=taken.getsockname()[1])
    return str(refusal.value)


@pytest.mark.skipif(psutil.MACOS, reason="macOS lists other sockets only to root")
@sees_connections
def test_a_busy_port_names_its_holder_and_what_to_do():
    message = busy_port_message()
    assert f"in use by {psutil.Process().name()} (process {os.getpid()})" in message
    for advice in ("mlagents-learn", "env.port", "Edit > Project Settings > ML-Agents"):
        assert advice in message


def test_a_system_that_hides_its_connections_changes_only_the_wording(monkeypatch):
    def deny(*arguments):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", deny)
    monkeypatch.setattr(psutil.Process, "net_connections", deny)
    assert "is in use, or reserved by the system. The usual cause" in busy_port_message()
    assert ports.is_free(free_port())
    assert not ports.has_hung_up(1, 2)
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *arguments: [])
    assert not ports.has_hung_up(1, 2)
