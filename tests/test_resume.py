"""Stopping a run, however roughly, and carrying it on."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from builds import is_running, wait_for
from helpers import (
    BRIEF,
    NO_PICTURES,
    REPOSITORY,
    comparable_metrics,
    posix_only,
    program,
    read_metrics,
    read_summary,
)
from pytest import approx  # noqa: PT013

from rl_pipeline import PPO, RaceEnv, train
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.training.callbacks import Callback

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", "3"))  # 20 for the long form
RACE = ["env.physics.time_limit=6", "env.collector_env_num=6", "algo.collect.n_sample=500"]
RACE += ["algo.learn.batch_size=128", "env.n_evaluator_episode=8", "env.evaluator_env_num=2"]
RACE += [*NO_PICTURES, "log.every_env_steps=1400", "checkpoint.every_env_steps=1000"]
RACE += ["model=mlp", "algo.collect.reward_scaling=true", "max_env_step=6000"]
LESSONS = (
    "{lessons:[{value:{uniform:[1,2]},until:{progress:0.3,reset:true}},{value:{gaussian:[2,1]}}]}"
)
EVERYTHING = ["env.items=true", "env.features={chart:true,items:true}", "env.frame_stack=2"]
EVERYTHING += ["env.tracks=generated", "env.generated_tracks=5", f"env.parameters.drag={LESSONS}"]
EVERYTHING += ["env.horizon_steps=2", "model.memory_size=8", "max_env_step=3000"]
LEARNT = ["reward.curiosity=true", "reward.rnd=true", "reward.gail={demos:demos.npz,use_vail:true}"]
LEARNT += ["cloning={demos:demos.npz,steps:1800}", "max_env_step=2500"]

# The program, killed in the middle of its Nth write of a checkpoint.
DIES_WHILE_SAVING = """
import os, sys, psutil
from rl_pipeline.cli.main import main
left, fsync = int(sys.argv.pop(1)), os.fsync
def dying(descriptor):
    global left
    if (size := os.fstat(descriptor).st_size) > 100_000 and not (left := left - 1):
        os.ftruncate(descriptor, size // 2)
        psutil.Process().kill()
    fsync(descriptor)
os.fsync = dying
sys.exit(main())
"""


def assert_same_run(one, other):
    summaries = [read_summary(folder) for folder in (one, other)]
    for key in ("status", "weights_sha256", "eval", "env_steps"):
        assert summaries[0][key] == summaries[1][key]
    assert comparable_metrics(one) == comparable_metrics(other)


def test_a_race_killed_at_random_moments_ends_as_an_unbroken_one_does(cli):
    rng, words = random.Random(0), [*RACE, f"max_env_step={12_000 * KILLS}"]
    train(words, run_dir="unbroken")
    folder = RunFolder(Path("run"))
    for kill in range(KILLS):
        command = ["resume", "run"] if folder.config.exists() else [*words, "hydra.run.dir=run"]
        if kill % 3 == 1:
            dying = [sys.executable, "-c", DIES_WHILE_SAVING, str(rng.randint(2, 12)), *command]
            assert subprocess.run(dying, capture_output=True).returncode != 0
            assert list(folder.checkpoints.glob("*.partial"))
        else:
            goal = len(folder.read_metrics()) + rng.randint(1, 5)
            with subprocess.Popen(program(*command), stdout=subprocess.DEVNULL) as process:
                while process.poll() is None and len(folder.read_metrics()) < goal:
                    time.sleep(0.002)
                time.sleep(rng.uniform(0, 0.05))
                process.kill()
        assert not folder.summary.exists()
    assert cli("resume", "run")[0] == 0
    assert_same_run("run", "unbroken")
    assert not list(folder.checkpoints.glob("*.partial"))


def interrupt_call(monkeypatch, owner, name, number, counts=lambda instance: True):
    """Ctrl-C, pressed twice, as this call of an env's, a callback's or an algorithm's returns."""
    original = getattr(owner, name)
    calls = []

    def counted(instance, *arguments):
        result = original(instance, *arguments)
        if counts(instance):
            calls.append(None)
            if len(calls) == number:
                raise KeyboardInterrupt
        return result

    monkeypatch.setattr(owner, name, counted)


@pytest.mark.parametrize(
    ("words", "moment"),
    [
        (EVERYTHING, (Callback, "on_rollout_start", 2)),
        (EVERYTHING, (Callback, "on_rollout_start", 5)),
        (["algo=a2c", "algo.learn.value_norm_type=std"], (Callback, "on_rollout_start", 6)),
        ([], (RaceEnv, "step", 150, lambda env: env.copies == 2)),
        ([], (RaceEnv, "step", 160, lambda env: env.copies == 6)),
        ([], (PPO, "update", 5)),
        (LEARNT, (Callback, "on_rollout_start", 3)),
    ],
    ids=["first lesson", "last lesson", "a2c", "evaluating", "collecting", "updating", "signals"],
)
def test_an_interrupted_race_resumes_bit_for_bit(cli, monkeypatch, words, moment):
    if words is LEARNT:
        assert cli("record", train(RACE, "max_env_step=1").path, "--out", "demos.npz")[0] == 0
    train(RACE, words, run_dir="unbroken")
    interrupt_call(monkeypatch, *moment)
    status, out, _ = cli(*RACE, *words, "hydra.run.dir=run")
    assert (status, read_summary("run")["status"]) == (130, "interrupted")
    assert out.endswith("python -m rl_pipeline resume run\n")
    assert cli("resume", "run")[0] == 0
    assert_same_run("run", "unbroken")


@pytest.fixture
def cartpole():
    words = ["env=cartpole", *BRIEF, "max_env_step=640", "checkpoint.keep=2"]
    return RunFolder(train(words, run_dir="run").path)


def test_extending_goes_on_from_where_the_schedules_stand(cli, cartpole):
    assert "To train it further" in cli("resume", "run")[1]
    status, out, _ = cli("resume", "run", "max_env_step=1280")
    assert (status, "from step 640, with fresh episodes" in out) == (0, True)
    rows = read_metrics("run")
    assert [row["env_steps"] for row in rows] == list(range(64, 1281, 64))
    rates = [row["train/learning_rate"] for row in rows]
    assert rates[9:] == approx([1e-4, *(1e-5 * tenths for tenths in range(10, 0, -1))])
    assert cartpole.read_config()["max_env_step"] == read_summary("run")["env_steps"] == 1280
    assert "little will be learnt" in cli("resume", "run", "max_env_step=1400")[2]


def test_a_run_that_reached_its_stop_value_can_go_on_to_its_budget(cli):
    assert (
        train("env=cartpole", BRIEF, "max_env_step=192", "env.stop_value=1", run_dir="run").summary[
            "env_steps"
        ]
        == 64
    )
    assert cli("resume", "run", "env.stop_value=null")[0] == 0
    assert read_summary("run")["env_steps"] == 192


def test_an_edited_config_or_a_damaged_summary_gets_a_warning(cli, cartpole):
    cartpole.config.write_text(cartpole.config.read_text().replace("0.95", "0.5"))
    cartpole.summary.write_text("")
    status, _, warnings = cli("resume", "run")
    assert (status, "summary.json is damaged" in warnings) == (0, True)
    assert "to change algo.collect.gae_lambda, use the command line" in warnings


def test_a_race_is_not_resumed_on_a_changed_track(refused):
    Path("t.txt").write_text("S.1")
    train(RACE, "env.tracks=t.txt", "max_env_step=1", run_dir="run")
    Path("t.txt").write_text("1.S")
    assert "track file has changed" in refused("resume", "run", "max_env_step=9999")


def test_a_strangers_folder_is_not_imported_from(cli, cartpole, monkeypatch):
    monkeypatch.chdir("run")
    assert cli("evaluate", ".")[0] == cli("resume", ".", "max_env_step=700")[0] == 0
    assert str(Path.cwd()) not in sys.path


def test_only_the_newest_numbered_checkpoints_are_kept(cartpole):
    names = {path.name for path in cartpole.checkpoints.iterdir()}
    assert names == {"best.pt", "latest.pt", "step_000000000576.pt", "step_000000000640.pt"}


def test_checkpoints_are_also_taken_by_time():
    words = ["env=cartpole", *BRIEF, "max_env_step=192", "checkpoint.every_env_steps=0"]
    for seconds, count in ((0, 1), (1e-6, 3)):
        assert (
            len(RunFolder(train(words, f"checkpoint.every_seconds={seconds}").path).all_numbered())
            == count
        )


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.activation=relu", "cannot change model.activation"),
        ("env.env_id=Acrobot-v1", "cannot change env.env_id"),
        ("reward.weights.env=2", "cannot change reward.weights.env"),
        ("algo.learn.optimizer=rmsprop", "cannot change algo.learn.optimizer"),
        ("algo.learn.critic_learning_rate=1e-3", "cannot change algo.learn.critic_learning_rate"),
        ("seed=1", "cannot change seed"),
        ("init_from=other", "cannot change init_from"),
        ("algo=a2c", "keeps its algo"),
        ("max_env_step=100", "has already made 640 steps"),
    ],
)
def test_an_override_that_would_void_the_checkpoint_is_refused(refused, cartpole, word, message):
    before = cartpole.read_summary()
    assert message in refused("resume", "run", "max_env_step=2000", word)
    assert cartpole.read_summary() == before


def test_a_torn_checkpoint_falls_back_to_the_one_before(cli, refused, cartpole):
    newest = cartpole.all_numbered()[-1]
    cartpole.latest.write_bytes(cartpole.latest.read_bytes()[:3000])
    flipped = bytearray(newest.read_bytes())
    weight = load_checkpoint(newest).policy.weights["actor_head.0.weight"]
    flipped[flipped.index(weight.numpy().tobytes())] ^= 1
    newest.write_bytes(flipped)
    cartpole.best.write_bytes(b"")
    status, out, warnings = cli("resume", "run", "max_env_step=768")
    assert (status, warnings.count("Falling back"), "from step 576" in out) == (0, 3, True)
    assert [row["env_steps"] for row in read_metrics("run")] == list(range(64, 769, 64))
    assert load_checkpoint(cartpole.best).env_steps > 576

    for path in cartpole.checkpoints.iterdir():
        path.write_bytes(b"")
    assert "Every checkpoint" in refused("resume", "run", "max_env_step=999")


def test_it_warns_when_versions_have_changed(cli, cartpole):
    cartpole.origin.write_text(cartpole.origin.read_text().replace(version("torch"), "1.0"))
    assert "torch 1.0 is now" in cli("resume", "run", "max_env_step=700")[2]


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR2"])
def test_a_signal_saves_stops_every_child_and_says_how_to_resume(cli, refused, name):
    words = [
        "env=cartpole",
        "env.manager=subprocess",
        *BRIEF,
        "max_env_step=1e9",
        "hydra.run.dir=run",
    ]
    command = program(*words, "eval.every_env_steps=0", "log.every_env_steps=1")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        wait_for(RunFolder(Path("run")).read_metrics)
        children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        assert "Another process is still writing" in refused("resume", "run")
        os.killpg(process.pid, getattr(signal, name))  # as a terminal and Slurm do
        out = process.communicate(timeout=60)[0]
    summary = read_summary("run")
    assert (process.returncode, summary["status"]) == (130, "interrupted")
    assert len(children) >= 2
    wait_for(lambda: not any(map(is_running, children)), seconds=5)
    assert load_checkpoint(Path("run/checkpoints/latest.pt")).env_steps == summary["env_steps"]
    further = f"max_env_step={summary['env_steps'] + 1}"
    assert cli(*shlex.split(out.splitlines()[-1])[3:], further, "env.manager=base")[0] == 0


def as_if_killed_before_its_first_checkpoint(folder):
    for path in (folder.summary, *folder.checkpoints.iterdir()):
        path.unlink()


class Bomb:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_strangers_checkpoint_cannot_run_code(refused, cartpole):
    torch.save(torch.load(cartpole.best) | {"records": Bomb()}, "bomb.pt")
    assert "not an rl_pipeline checkpoint" in refused("evaluate", "bomb.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("group", "change"),
    [
        ("env", {"env_id": "trap:CartPole-v1"}),
        ("env", {"features": "trap.Features"}),
        ("env", {"features": {"_target_": "rl_pipeline.GymEnv", "env_id": "trap:A", "copies": 1}}),
        ("algo", {"_target_": "rl_pipeline.algos.ppo.PPO"}),
        ("reward", {"terms": {"env": {"_target_": "trap.Term"}}}),
    ],
    ids=str,
)
def test_code_named_by_a_run_folder_needs_trust(refused, cartpole, group, change):
    Path("trap.py").write_text("open('ran', 'w')")
    as_if_killed_before_its_first_checkpoint(cartpole)
    config = cartpole.read_config()
    cartpole.config.write_text(yaml.safe_dump(config | {group: config[group] | change}))
    message = refused("resume", "run", "max_env_step=700")
    assert "python -m rl_pipeline resume run max_env_step=700 --trust" in message
    assert not Path("ran").exists()


def test_a_saved_config_is_not_interpolated(cli, cartpole):
    as_if_killed_before_its_first_checkpoint(cartpole)
    cartpole.config.write_text(
        yaml.safe_dump(cartpole.read_config() | {"exp_name": "${oc.env:PATH}"})
    )
    status, out, _ = cli("resume", "run", "max_env_step=64")
    assert (status, "starts again" in out, "Training ${oc.env:PATH}" in out) == (0, True, True)
    assert len(read_metrics("run")) == 1


def test_a_run_of_format_version_1_is_evaluated_and_resumed(cli):
    """tests/data/run_v1 must never be made again: it stands for the runs that users have."""
    shutil.copytree(REPOSITORY / "tests/data/run_v1", "run")
    stored, rows = read_summary("run"), read_metrics("run")
    result = json.loads(cli("evaluate", "run", "--json")[1])
    assert result["score_mean"] == approx(stored["eval"]["score_mean"], abs=0.1)
    assert result["score_mean"] > 1
    assert cli("compare", "run")[0] == 0
    status, out, _ = cli("resume", "run", f"max_env_step={stored['env_steps'] + 1}")
    assert (status, f"from step {stored['env_steps']:,}." in out) == (0, True)
    assert read_metrics("run")[:-1] == rows
    assert read_summary("run")["eval"]["score_mean"] > 1
