"""Nothing on the disk is lost, and files are the same if their content is."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import BRIEF, NO_PICTURES, SHORT_RACE, read_metrics, read_summary, write

from rl_pipeline import train
from rl_pipeline.config.paths import relocated

pytestmark = pytest.mark.slow

CARTPOLE = ["env=cartpole", *BRIEF, "max_env_step=192"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize("words", [[], ["max_env_step=999"], ["env.stop_value=500"]])
@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_finished_run_with_no_checkpoints_is_not_started_again(refused, words, is_emptied):
    train(CARTPOLE, run_dir="run")
    shutil.rmtree("run/checkpoints")
    if is_emptied:
        Path("run/checkpoints").mkdir()
    before = contents("run")
    assert "is gone or empty" in refused("resume", "run", *words)
    assert contents("run") == before


def test_results_past_the_only_checkpoint_left_are_kept(cli):
    train(CARTPOLE, run_dir="run")
    before = contents("run")
    for path in Path("run/checkpoints").iterdir():
        if path.name != "step_000000000064.pt":
            path.unlink()
    assert cli("resume", "run", "max_env_step=128")[0] == 0
    assert len(read_metrics("run")) == 2
    for name in ("metrics.jsonl", "summary.json"):
        assert contents("run")[f"{name}.1.bak"] == before[name]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["import", "trainer.yaml", "--out", "out/mine.yaml"], "mine.yaml"),
        (["record", "run", "--out", "out/mine.npz"], "mine.npz"),
        (["export", "run", "--out", "out/mine.onnx"], "mine.onnx"),
        (["play", "run", "--out", "out/mine.gif"], "mine.gif"),
        (["compare", "run", "--out", "out"], "results.csv"),
    ],
    ids=lambda each: each[0],
)
def test_a_users_file_is_replaced_but_not_lost(cli, words, name):
    train(CARTPOLE, "env.max_episode_steps=5", run_dir="run")
    write("trainer.yaml", "behaviors: {Ball: null}")
    for number in (1, 2):
        write(f"out/{name}", f"mine {number}")
        status, _, warnings = cli(*words)
        assert (status, f"kept as {name}.{number}.bak" in warnings) == (0, True)
    files = contents("out")
    assert (files[f"{name}.1.bak"], files[f"{name}.2.bak"]) == (b"mine 1", b"mine 2")
    assert not files[name].startswith(b"mine")


def test_our_own_report_is_made_again_with_no_copy(cli):
    for seed in (0, 1):
        train(CARTPOLE, f"seed={seed}", run_dir=f"runs/{seed}")
        assert cli("compare", "runs")[0] == 0
    assert not list(Path("runs").glob("*.bak"))


def compared(cli, *folders):
    return json.loads(cli("compare", *folders, "--json", "--out", "report")[1])


def test_the_repeat_that_counts_does_not_depend_on_file_times_or_names(cli):
    for folder, score in (("z_first", 9), ("a_second", 1)):
        train(CARTPOLE, run_dir=f"runs/{folder}")
        summary = read_summary(f"runs/{folder}") | {"eval": {"score_mean": score}}
        write(f"runs/{folder}/summary.json", json.dumps(summary))
    for path in Path("runs/a_second").iterdir():
        os.utime(path, (0, 0))
    assert compared(cli, "runs")["groups"][0]["scores"] == [1]


RACE = [*BRIEF, *SHORT_RACE, "env.evaluator_env_num=1"]


def test_a_moved_project_finds_its_tracks_and_judges_them_by_content(cli, refused):
    write("old/tracks/t.txt", "S..1\n....\n")
    train(RACE, "env.tracks=old/tracks/t.txt", run_dir="old/outputs/run")
    Path("old").rename("new")
    write("new/tracks/t.txt", "; the same track\r\nS..1\r\n....\r\n", "utf-16")
    assert cli("evaluate", "new/outputs/run")[0] == 0
    status, out, _ = cli("resume", "new/outputs/run", "max_env_step=200")
    assert (status, "is now at" in out) == (0, True)

    Path("new/tracks/t.txt").rename("renamed.txt")
    further = ["resume", "new/outputs/run", "env.tracks=renamed.txt"]
    assert cli(*further, "max_env_step=400")[0] == 0
    write("renamed.txt", "S..1\n.?..\n")
    assert "track file has changed" in refused(*further, "max_env_step=999")
    assert "cannot change env.tracks" in refused(*further, "env.tracks=island", "max_env_step=999")


def test_a_copied_project_uses_its_own_track_when_the_original_has_changed(cli):
    write("old/t.txt", "S..1")
    train(RACE, "env.tracks=old/t.txt", run_dir="old/run")
    shutil.copytree("old", "copy")
    write("old/t.txt", "1..S")
    assert "is not as it was" in cli("evaluate", "old/run")[2]
    assert "is not as it was" not in cli("evaluate", "copy/run")[2]
    assert cli("resume", "copy/run", "max_env_step=200")[0] == 0


def test_a_task_is_its_tracks_content_and_not_their_path(cli):
    for seed, (path, track) in enumerate([("a.txt", "S.1"), ("b.txt", "S.1"), ("a.txt", "1.S")]):
        write(path, track)
        train(RACE, f"env.tracks={path}", f"seed={seed}", run_dir=f"runs/{seed}")
    assert sorted(group["seeds"] for group in compared(cli, "runs")["groups"]) == [[0, 1], [2]]


def test_demonstrations_may_move_but_their_observations_may_not_change(cli, refused):
    def save(path, first_state):
        states = np.float32([[first_state], [1], [2], [3]])
        np.savez(path, states=states, actions=np.array([0, 1, 0, 1]), traj_lengths=[4])

    Path("old").mkdir()
    save("old/demos.npz", 0)
    words = ["env=offline", "algo=bc", "algo.demos=old/demos.npz", "algo.collect.n_sample=8"]
    train(words, NO_PICTURES, "max_env_step=8", run_dir="old/run")
    Path("old").rename("new")
    assert cli("resume", "new/run", "max_env_step=16")[0] == 0
    save("new/demos.npz", 5)
    assert "demonstrations have changed" in refused("resume", "new/run", "max_env_step=99")


def test_a_project_can_come_from_windows():
    track = write("here/tracks/t.txt", "S.1").absolute()
    env = {"_target_": "rl_pipeline.RaceEnv", "tracks": ["island", r"C:\Work\Race\tracks\t.txt"]}
    assert relocated({"env": env}, Path("here/run"))["env"]["tracks"] == ["island", str(track)]
