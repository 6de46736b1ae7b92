"""The Unity path, against real subprocess players over real gRPC."""

import ipaddress
import json
import logging
import os
import shutil
import signal
import socket
import struct
import subprocess
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from builds import QUICK, Build, wait_for
from editors import free_port
from helpers import BRIEF, collector_of, fit, program, read_metrics, read_summary

from rl_pipeline import Actions, Policy, UnityEnv, UserError, load_policy, train
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.unity.ports import is_free
from rl_pipeline.envs.unity.process import find_executable

pytestmark = pytest.mark.slow

LEARN = ["max_env_step=4096", "algo.learn.learning_rate=0.01", "algo.learn.batch_size=64"]
posix_only = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals or file modes")


def open_env(build, copies=1, **settings):
    return closing(UnityEnv(copies, Host(seed=40), executable=str(build.path), **settings))


def idle(step):
    count = len(step.decisions.agents)
    return Actions(np.zeros((count, 1), np.float32), np.zeros((count, 1), np.int64))


def test_a_sensors_entry_is_a_reward_term_and_the_score_stays_the_games():
    words = ["env=unity", f"env.executable={Build('walk').path}", "env.behavior=Ball", *BRIEF]
    term = ["reward.terms.seen={field:obs_0,index:1}", "reward.weights.seen=2"]
    trainee, [update] = fit(*words, *term, "env.collector_env_num=1", "env.evaluator_env_num=0")
    terms = update.collected.reward_terms
    assert (terms["env"], terms["seen"]) == (64, 2 * 16 * (1 + 2 + 3 + 3))
    assert trainee.best.evaluation.score == 4


def test_a_scene_with_every_oddity_gives_the_hand_computed_returns():
    build = Build("oddities")
    with open_env(build, behavior="Kick") as env:
        policy = Policy(env.spec, encoder_hidden_size_list=[], obs_norm=False)
        policy.critic_head[-1].weight.data.zero_()[0, 0] = 1  # the value is the label
        collected = collector_of(env, policy, 6).collect()
    batch = collected.experience.batch(policy, 0.5, 1.0)
    labels = batch.observations["obs_0"][:, 0].tolist()
    assert dict(zip(labels, batch.returns.tolist(), strict=True)) == {
        10: 1 + 0.5 * 8,
        11: 2 + 6,  # with its group's reward; the same id then starts again in the same exchange
        20: 4 + 0.5 * 21,  # cut off between decisions
        30: (3 + 2) + 0.5 * -4,  # the other team
        31: -4,  # vanished
        40: 8 + 0.5 * 41,  # still going when the rollout filled
    }
    assert [outcome.score for outcome in collected.outcomes] == [4, 9, 1]

    for name in ("obs_1", "obs_2"):  # channels last and channels first
        assert batch.observations[name].shape == (6, 3, 2, 4)
        assert batch.observations[name][:, :, 1, 3].tolist() == [[n, 0, 255] for n in labels]
    assert batch.observations["obs_3"][0].tolist() == [[10, 1], [0, 0], [0, 0]]

    sent = [note["actions"] for note in build.notes("actions")]
    assert sent[0] == {"Ball?team=0": [[0, 0]]}
    assert sent[2]["Late?team=0"] == [[0]]
    assert sent[1]["Kick?team=0"][1][1:] == [1, 2]  # all that its mask allowed
    ours = torch.cat([batch.action.continuous.clamp(-1, 1), batch.action.discrete], dim=1).tolist()
    assert sent[1]["Kick?team=0"] + sent[2]["Kick?team=0"] + sent[2]["Kick?team=1"] == ours[:4]
    assert len(build.notes("reset")) == 1


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unity")
    build = Build("signal", folder / "my.apps (v2)")
    words = ["env.collector_env_num=2", "env.evaluator_env_num=1", "eval.every_env_steps=2048"]
    return build, train(QUICK, LEARN, build.word, words, run_dir=folder / "run")


def test_a_run_learns_in_two_builds_and_leaves_a_model_but_no_process(trained):
    build, run = trained
    assert run.summary["eval"]["score_mean"] == 1
    assert (run.path / "policy.onnx").is_file()
    assert "behavior: Ball" in (run.path / "config.yaml").read_text()
    assert "Initialize engine" in (run.path / "player_logs/training_env-1.log").read_text()
    assert len({note["seed"] for note in build.notes("seed")}) == len(build.notes("pid")) == 4
    assert build.survivors() == []
    continuous, discrete = load_policy(run).act({"obs_0": [51, 0]}, mask=[1, 1, 0])
    assert (continuous[0] > 0, discrete[0]) == (True, 1)


def test_the_games_statistics_are_summed_averaged_or_replaced_as_it_asks():
    rows = read_metrics(train(QUICK, Build("signal").word))
    assert [(row["game/Ticks"], row["game/Half"], row["game/Tick"]) for row in rows] == [
        (16, 0.5, 16),
        (16, 0.5, 32),
    ]


def test_a_saved_runs_build_is_started_only_with_trust_or_when_named(cli, trained):
    assert "--trust" in cli("evaluate", trained[1].path)[2]
    status, out, _ = cli("evaluate", trained[1].path, Build("signal").word, "--json")
    assert (status, json.loads(out)["score_mean"]) == (0, 1)


def messages(note):
    """A player's side-channel messages, as (the first part of the channel's id, payload)."""
    data, found = bytes.fromhex(note["reset"]), []
    while data:
        end = 20 + struct.unpack_from("<i", data, 16)[0]
        found.append((str(uuid.UUID(bytes_le=data[:16]))[:8], data[20:end]))
        data = data[end:]
    return found


def test_settings_reach_the_game():
    build = Build("signal")
    settings = {
        "engine": {"time_scale": 7},
        "parameters": {"mass": 2.5},
        "args": ["--level", "a b"],
    }
    with open_env(build, **settings):
        [note] = build.notes("reset")
    assert note["seed"] == 40
    assert ("e951342c", struct.pack("<if", 2, 7)) in messages(note)
    assert ("534c891e", struct.pack("<i4sif", 4, b"mass", 0, 2.5)) in messages(note)
    assert {"-nographics", "-batchmode", "a b"} <= set(build.notes("pid")[0]["arguments"])


def test_play_shows_the_game_with_graphics_at_normal_speed(cli, trained):
    build = Build("signal")
    status, out, _ = cli("play", trained[1].path, build.word)
    assert status == 0
    assert "Score 1.00" in out
    assert "-nographics" not in build.notes("pid")[0]["arguments"]
    assert ("e951342c", struct.pack("<if", 2, 1)) in messages(build.notes("reset")[0])
    closed = Build("signal", "closed", fault="stop", after=1)
    assert (
        "game was closed"
        in cli("play", trained[1].path, closed.word, "env.n_evaluator_episode=99")[1]
    )


def test_other_behaviours_are_driven_by_saved_runs_or_left_idle_and_the_run_says_which(
    cli, trained
):
    names = ["Ball?team=0", "Ball?team=1", "Goalie?team=0", "Crowd?team=0"]
    build = Build("signal", names=names)
    status, out, _ = cli(
        *QUICK, build.word, "env.behavior=Ball", f"env.others.Goalie={trained[1].path}"
    )
    assert status == 0
    for line in (
        "Ball?team=1 is played by",
        "Goalie?team=0 is driven by",
        "Crowd?team=0 is left idle",
    ):
        assert line in out
    notes = build.notes("behaviour")
    reward = {
        name: np.mean([n["reward"] for n in notes if n["behaviour"] == name]) for name in names
    }
    assert reward["Goalie?team=0"] == 1
    assert reward["Crowd?team=0"] < 0.5


def test_a_unity_env_that_is_built_by_hand_has_its_other_behaviours_driven(trained):
    build = Build("signal", names=["Ball?team=0", "Goalie?team=0"])
    with open_env(build, behavior="Ball", others={"Goalie": str(trained[1].path)}) as env:
        step = env.reset(0)
        for _ in range(20):
            step = env.step(idle(step))
    rewards = [n["reward"] for n in build.notes("behaviour") if n["behaviour"] == "Goalie?team=0"]
    assert np.mean(rewards) == 1


def test_one_team_can_be_trained_alone():
    build = Build("signal", names=["Ball?team=0", "Ball?team=1"])
    with open_env(build, behavior="Ball?team=1") as env:
        assert len(env.reset(0).decisions.agents) == 8


def test_a_saved_run_that_does_not_fit_a_behaviour_is_refused(refused, trained):
    words = ["env.behavior=Kick", f"env.others.Ball={trained[1].path}"]
    assert "cannot drive Ball?team=0" in refused(*QUICK, Build("oddities").word, *words)


def test_each_build_gets_a_port_of_its_own_on_loopback_only():
    with open_env(Build("signal"), copies=2):
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert len({address.port for address in listening}) == 2
        for address in map(ipaddress.ip_address, (each.ip for each in listening)):
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback


@posix_only
def test_builds_do_not_wait_for_one_that_has_stalled():
    build = Build("signal")
    with open_env(build, copies=2) as env:
        step = env.reset(0)
        os.kill(build.notes("pid")[0]["pid"], signal.SIGSTOP)
        for _ in range(20):
            step = env.step(idle(step))
            assert len(step.decisions.agents) == 8
            assert len(set(step.decisions.agents % 2)) == 1


def test_messages_on_a_games_own_channel_leave_nothing_behind():
    with open_env(Build("signal")) as env:
        env.step(idle(env.reset(0)))
    assert logging.getLogger("mlagents_envs.side_channel.side_channel_manager").handlers == []


def test_a_message_may_pass_grpcs_usual_limit():
    with open_env(Build("camera", size=700)) as env:
        assert env.reset(0).decisions.observations["obs_0"].nbytes > 4 * 2**20


@pytest.mark.parametrize(("changing", "warns"), [(False, True), (True, False)])
def test_constant_images_without_graphics_get_a_warning(cli, changing, warns):
    status, _, warnings = cli(*QUICK, Build("camera", changing=changing).word, "max_env_step=1")
    assert status == 0
    assert ("sensor Eyes are constant" in warnings) == warns


@pytest.mark.parametrize("fault", ["crash", "hang", "stop"])
def test_a_build_that_fails_is_restarted_and_no_trajectory_spans_the_gap(fault, caplog):
    build = Build("signal", fault=fault, after=2)
    with open_env(build, step_timeout=2) as env:
        step = env.step(idle(env.reset(0)))
        after_the_gap = env.step(idle(step))
        assert sorted(after_the_gap.dropped) == sorted(step.decisions.agents)
        assert (after_the_gap.endings, after_the_gap.outcomes) == (None, [])
        assert len(env.step(idle(after_the_gap)).outcomes) == 8
    assert "Restarting it (1 of 10)" in caplog.text
    assert len(build.notes("pid")) == 2
    assert build.survivors() == []


def test_restarts_have_a_limit_and_the_run_is_kept(refused):
    build = Build("signal", fault="crash", after=12, always=True)
    message = refused(*QUICK, build.word, "env.max_restarts=1", "hydra.run.dir=run")
    assert "exited with code 3" in message
    assert "env.max_restarts" in message
    assert "NullReferenceException" in message
    assert (read_summary("run")["status"], read_metrics("run")[-1]["env/restarts"]) == ("failed", 1)
    assert Path("run/policy.onnx").is_file()


@pytest.mark.parametrize(
    ("scene", "options", "words", "messages"),
    [
        ("exits", {}, [], ["exited with code 1 before it connected", "Failed to load the scene"]),
        ("signal", {"die_in_handshake": True}, [], ["exited with code 4", "Initialize engine"]),
        ("never_connects", {}, ["env.start_timeout=3"], ["never connected in 3 s"]),
        (
            "silent",
            {},
            ["env.start_timeout=8"],
            ["never asked for a decision", "Initialize engine"],
        ),
        ("signal", {}, ["env.start_timeout=8", "env.behavior=Bal"], ["Did you mean Ball?"]),
        ("signal", {"version": "2.0.0"}, [], ["speaks version 2.0.0"]),
    ],
)
def test_each_way_of_not_starting_has_its_own_message(refused, scene, options, words, messages):
    build = Build(scene, **options)
    message = refused(*QUICK, build.word, *words)
    assert all(part in message for part in messages), message
    assert build.survivors() == []


@posix_only
def test_a_wrong_path_is_refused(refused):
    assert "there is no Unity build at" in refused("env=unity", "env.executable=~/no such/Game")
    build = Build("signal")
    build.path.write_bytes(b"MZ, as a Windows build begins")
    assert "could not be started" in refused("env=unity", build.word)
    build.path.chmod(0o644)
    assert "chmod +x" in refused("env=unity", build.word)


@pytest.mark.skipif(not psutil.LINUX, reason="the names of Linux builds")
def test_a_build_is_found_by_its_bare_name_or_its_folder():
    build = Build("signal", "my.apps [old]")
    assert (
        find_executable(str(build.folder / "Game"))
        == find_executable(str(build.folder))
        == build.path
    )


@posix_only
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT] if os.name != "nt" else [])
def test_no_player_outlives_the_run_even_a_hung_one_with_children(number):
    build = Build("signal", stubborn=True, fault="hang", after=20)
    command = program(*QUICK, build.word, "hydra.run.dir=run")
    with subprocess.Popen(command, start_new_session=True) as trainer:
        wait_for(Path("run/metrics.jsonl").exists)
        assert len(build.survivors()) == 2
        os.killpg(trainer.pid, number)
    wait_for(lambda: not build.survivors(), seconds=20)
    if number == signal.SIGINT:
        assert (trainer.returncode, read_summary("run")["status"]) == (130, "interrupted")
        assert Path("run/policy.onnx").is_file()


@pytest.mark.long
@posix_only
def test_a_laptops_sleep_does_not_trip_the_timeout():
    build = Build("signal", delay=0.1)
    words = [*QUICK, build.word, "env.step_timeout=2", "env.max_restarts=0", "hydra.run.dir=run"]
    with subprocess.Popen(program(*words)) as trainer:
        wait_for(Path("run/metrics.jsonl").exists)
        sleepers = [trainer.pid, *build.survivors()]
        for pid in sleepers:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(3)
        for pid in sleepers:
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.3)  # the trainer wakes first
    assert trainer.returncode == 0


@pytest.mark.parametrize(("fault", "status"), [("stop", "interrupted"), (None, "finished")])
def test_the_editor_is_never_timed_out_or_reset_and_stop_saves_and_exports(fault, status):
    editor, port = Build("signal", fault=fault, after=20), free_port()
    words = [*QUICK, "env.executable=editor", f"env.port={port}", "hydra.run.dir=run"]
    words += ["env.collector_env_num=4", "env.evaluator_env_num=1"]
    words += ["env.start_timeout=0.01", "env.step_timeout=0.01"]
    with subprocess.Popen(program(*words), stdout=subprocess.PIPE, text=True) as trainer:
        assert "press Play" in trainer.stdout.readline()
        subprocess.run([*editor.command, "--mlagents-port", str(port)], check=True, timeout=120)
        trainer.communicate(timeout=120)
    summary = read_summary("run")
    assert (summary["status"], len(editor.notes("reset"))) == (status, 1)
    assert Path("run/policy.onnx").is_file()
    assert status == "interrupted" or summary["eval"]["deterministic"] is False


def test_an_editor_port_that_is_taken_is_refused(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "is in use" in refused("env=unity", "env.executable=editor", f"env.port={port}")


def test_a_build_that_dies_while_loading_is_restarted_even_for_the_final_evaluation():
    build = Build("signal", dies_loading=[1, 3, 4, 5])
    run = train(QUICK, build.word)
    assert (run.summary["status"], len(build.notes("pid"))) == ("finished", 6)


def test_the_restart_limit_is_a_rate():
    build = Build("signal", fault="crash", after=1, always=True)
    with open_env(build, max_restarts=1, restart_window=0.01) as env:
        step = env.reset(0)
        for _ in range(3):
            step = env.step(idle(step))
    assert len(build.notes("pid")) == 4


def test_the_lifetime_limit_holds_whatever_the_rate(caplog):
    build = Build("signal", fault="crash", after=1, always=True)
    with open_env(build, max_restarts=1, restart_window=0.01, max_lifetime_restarts=2) as env:
        step = env.step(idle(env.step(idle(env.reset(0)))))
        with pytest.raises(UserError, match=r"2 times in all, which is env\.max_lifetime_restarts"):
            env.step(idle(step))
    assert len({line for line in caplog.messages if "Restarting it" in line}) == 2


def flags_by_seed(build):
    """The command line of each launch, in the order of the seeds that they were given."""
    launches = zip(build.notes("seed"), build.notes("arguments"), strict=True)
    return [b["arguments"] for _, b in sorted(launches, key=lambda pair: pair[0]["seed"])]


def test_builds_count_up_from_the_base_port_and_only_the_first_can_be_watched():
    build = Build("signal")
    base = next(port for port in range(25_000, 26_000) if is_free(port) and is_free(port + 1))
    settings = {"base_port": base, "no_graphics_monitor": True, "executable": str(build.path)}
    with (
        closing(UnityEnv(2, Host(seed=0), **settings)),
        closing(UnityEnv(1, Host(seed=9, has_run_before=True), **settings)),  # as for evaluation
    ):
        flags = flags_by_seed(build)
    first, second, third = (int(each[each.index("--mlagents-port") + 1]) for each in flags)
    assert (first, second, third in (first, second)) == (base, base + 1, False)
    assert ["-nographics" in each for each in flags] == [False, True, True]


def test_a_build_that_never_works_again_is_given_up_whatever_the_rate():
    build = Build("signal", fault="crash", after=1, dies_loading=[2, 3])
    with open_env(build, max_restarts=2, restart_window=0.01) as env:
        first = env.reset(0)
        with pytest.raises(UserError, match="restarted 2 times in a row"):
            env.step(idle(first))


def play_swarm(exchanges, **options):
    with open_env(Build("swarm", **options)) as env:
        steps = [env.reset(0)]
        for _ in range(exchanges):
            count = len(steps[-1].decisions.agents)
            steps.append(env.step(Actions(np.zeros((count, 1), "f4"), np.zeros((count, 0), int))))
    return steps


def test_agents_that_vanish_with_no_ending_are_freed(caplog):
    steps = play_swarm(800, vanishing=4)
    assert max(step.decisions.agents.max() for step in steps) < 4 * 200 + 256 + 10
    assert sum(len(step.dropped) for step in steps if step.dropped is not None) > 4 * 600
    assert sum(len(step.outcomes) for step in steps) == 800
    assert "with no ending" in caplog.text


def test_vanished_agents_are_still_freed_after_a_restart():
    build = Build("swarm", vanishing=4)
    with open_env(build) as env:
        step, most = env.reset(0), 0
        for exchange in range(1100):
            if exchange == 500:
                psutil.Process(build.notes("pid")[0]["pid"]).kill()
            step = env.step(Actions(np.zeros((5, 1), "f4"), np.zeros((5, 0), int)))
            most = max(most, step.decisions.agents.max())
    assert (len(build.notes("pid")), most < 4 * 200 + 256 + 10) == (2, True)


def test_agents_that_are_only_slow_are_kept():
    assert all(step.dropped is None for step in play_swarm(400, slow=20, gap=350))


def test_a_crowd_of_slow_agents_is_given_up_on_only_once():
    steps = play_swarm(800, slow=300, gap=250)
    assert [len(step.dropped) for step in steps if step.dropped is not None] == [300 - 256]


def test_lessons_follow_the_agents_own_reward_without_its_groups():
    build = Build("swarm", group_reward=10)
    lessons = "{lessons:[{value:0,until:{score:0.5}},{value:1,until:{score:5}},{value:2}]}"
    words = [f"env.parameters.wall height={lessons}", "algo.collect.n_sample=8", "max_env_step=40"]
    last = read_metrics(train(QUICK, build.word, words))[-1]
    assert (last["episode/score_mean"], last["lesson/wall height"]) == (11, 1)


@pytest.mark.parametrize(("package", "typed"), [("3.0.0", None), ("4.0.1", "4.0.0")])
def test_a_grid_reaches_the_policy_as_the_game_will_feed_its_model(package, typed):
    with open_env(Build("grid", package=package), package_version=typed) as env:
        seen = env.reset(0).decisions.observations
    assert np.array_equal(255 * seen["obs_0"][:, :1], seen["obs_1"])
    assert (seen["obs_1"].max(), seen["obs_0"][:, 1].max()) == (255, 0)


def test_a_build_is_kept_from_a_proxy_and_a_time_scale_it_will_not_use_is_warned_of(
    monkeypatch, caplog
):
    monkeypatch.setenv("no_proxy", "intranet")
    with open_env(build := Build("signal"), engine={"time_scale": 0.5}):
        assert build.notes("pid")[0]["no_proxy"] == "intranet,localhost,127.0.0.1,::1"
    assert "time_scale is 0.5, but the game will use 1" in caplog.text


def test_a_saved_opponent_may_move_but_not_change(cli, refused, trained):
    shutil.copytree(trained[1].path, "project/rival")
    build = Build("signal", names=["3DBall?team=0", "3DBall?team=1"])
    words = ["env.behavior=3DBall?team=0", "env.others.3DBall?team=1=project/rival"]
    status, out, _ = cli(*QUICK, build.word, *words, "hydra.run.dir=project/run")
    assert (status, "3DBall?team=1 is driven by" in out) == (0, True)
    Path("project").rename("moved")
    assert cli("resume", "moved/run", build.word, "max_env_step=257")[0] == 0
    shutil.copy("moved/run/checkpoints/best.pt", "moved/rival/checkpoints/best.pt")
    assert "env.others has changed" in refused(
        "resume", "moved/run", build.word, "max_env_step=999"
    )


def test_the_closing_export_imports_nothing_that_an_older_best_policy_names(cli, trained):
    shutil.copytree(trained[1].path, "run")
    Path("trap.py").write_text("open('ran', 'w')")
    best = torch.load("run/checkpoints/best.pt")
    best["config"]["model"]["encoder"] = {"_target_": "trap.Encoder"}
    best["code_folders"] = [str(Path.cwd())]
    best["policies"]["default"]["counters"]["env_steps"] = 1
    torch.save(best, "run/checkpoints/best.pt")
    Path("run/policy.onnx").unlink()
    Path("run/summary.json").unlink()
    words = [Build("signal").word, "env.collector_env_num=1", "env.evaluator_env_num=0"]
    assert cli("resume", "run", *words)[0] == 0
    assert (Path("ran").exists(), Path("run/policy.onnx").exists()) == (False, True)
