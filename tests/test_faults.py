"""Each fault is injected, and then the message, the exit status and the disk are checked."""

import errno
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest
from builds import QUICK, Build
from helpers import BRIEF, SHORT_RACE, probe, read_metrics, read_summary, write

from rl_pipeline import train
from rl_pipeline.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.slow

FAULTY = [*probe("Faulty"), *BRIEF, "max_env_step=640", "hydra.run.dir=run"]
WORKERS = ["env.manager=subprocess", "env.evaluator_env_num=0", "env.collector_env_num=1"]


def assert_whole_at(steps, message):
    summary = read_summary("run")
    assert (summary["status"], summary["env_steps"]) == ("failed", steps)
    assert message in summary["error"]
    checkpoint = load_checkpoint(Path("run/checkpoints/latest.pt"))
    assert checkpoint.env_steps == steps
    assert all(weight.isfinite().all() for weight in checkpoint.policy.weights.values())


@pytest.mark.parametrize(
    ("fault", "words", "message"),
    [
        ("observation", [], "part 'observation' holds NaN or infinity, at index [0]"),
        ("reward", [], "The env gave a reward that is NaN"),
        ("reward", ["reward.weights.env=2"], "reward term env gave NaN"),
        ("raise", WORKERS, "ZeroDivisionError: the game broke"),
        ("die", WORKERS, "worker died with exit code 7"),
        ("hang", [*WORKERS, "env.step_timeout=1"], "no answer in 1 s (env.step_timeout)"),
    ],
)
def test_a_fault_in_the_env_is_named_and_leaves_a_run_to_resume(cli, fault, words, message):
    after = 80 if "env.manager=subprocess" in words else 40
    status, out, error = cli(*FAULTY, f"env.kwargs={{fault:{fault},after:{after}}}", *words)
    assert (status, message in error) == (1, True), error
    assert "resume run --trust" in out
    assert_whole_at(64, message)
    assert not multiprocessing.active_children()
    assert cli("resume", "run", "--trust", "max_env_step=128", "env.manager=base")[0] == 0
    assert [row["env_steps"] for row in read_metrics("run")] == [64, 128]


def test_an_env_that_raises_gives_its_own_error(cli):
    with pytest.raises(ZeroDivisionError, match="the game broke"):
        cli(*FAULTY, "env.kwargs={fault:raise,after:40}")
    assert_whole_at(64, "the game broke")
    assert cli("resume", "run", "--trust", "max_env_step=128")[0] == 0


def test_an_env_that_fails_at_once_leaves_a_failed_run():
    with pytest.raises(ZeroDivisionError):
        train(probe("NeverStarts"), run_dir="run")
    assert (read_summary("run")["status"], read_summary("run")["env_steps"]) == ("failed", 0)


def test_a_unity_sensor_that_sends_nan_is_named(cli):
    build = Build("nan")
    status, _, error = cli(*QUICK, build.word, "algo.collect.n_sample=64", "hydra.run.dir=run")
    assert (status, "sensor 'Rays' sent NaN or infinity at [1]" in error) == (1, True)
    assert_whole_at(64, "Rays")
    assert not build.survivors()


@pytest.mark.parametrize("learner", ["auto", "autograd"])
def test_a_diverged_policy_never_reaches_a_checkpoint(cli, learner):
    words = [
        "env.kwargs={reward:3e38,length:2}",
        "algo.learn.value_norm=false",
        f"learner={learner}",
    ]
    with np.errstate(all="ignore"):
        status, _, error = cli(*probe("Constant"), *BRIEF, *words, "hydra.run.dir=run")
    assert (status, "Update 1 diverged: its gradient" in error) == (1, True)
    assert read_summary("run")["diverged"]
    assert not list(Path("run/checkpoints").iterdir())


def test_a_full_disk_leaves_the_last_checkpoint_whole(cli, monkeypatch):
    fsync = os.fsync

    def filling_up(descriptor):
        if len(list(Path("run").glob("checkpoints/step_*.pt"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling_up)
        status, out, error = cli("env=cartpole", *BRIEF, "max_env_step=320", "hydra.run.dir=run")
    assert (status, "No space left on device" in error, "resume run" in out) == (1, True, True)
    assert load_checkpoint(Path("run/checkpoints/latest.pt")).env_steps == 128
    assert not list(Path("run").rglob("*.partial"))
    assert cli("resume", "run")[0] == 0
    assert [row["env_steps"] for row in read_metrics("run")] == [64, 128, 192, 256, 320]


def test_a_best_policy_whose_write_failed_once_is_not_lost(cli, monkeypatch):
    replace, failures = Path.replace, [OSError(errno.ENOSPC, "No space left on device")]

    def briefly_full(source, target):
        if failures and target.name == "best.pt":
            raise failures.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", briefly_full)
    assert cli("env=cartpole", *BRIEF, "max_env_step=320", "hydra.run.dir=run")[0] == 1
    assert load_checkpoint(Path("run/checkpoints/best.pt")).env_steps == 64


def test_a_broken_plot_and_a_wandb_that_fails_in_mid_run_stop_nothing(cli, monkeypatch):
    import wandb

    def broken(*arguments, **named):
        raise OSError("out of order")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", broken)
    monkeypatch.setattr(wandb.Run, "log", broken)
    words = ["env=cartpole", *BRIEF, "max_env_step=192", "wandb.mode=offline", "hydra.run.dir=run"]
    status, _, warnings = cli(*words, "log.curves=true")
    wandb.teardown()
    assert (status, read_summary("run")["status"], len(read_metrics("run"))) == (0, "finished", 3)
    assert warnings.count("W&B could not log") == warnings.count("curves could not be drawn") == 1


def test_a_replace_that_windows_refuses_at_first_is_tried_again(monkeypatch):
    replace, refusals = Path.replace, [PermissionError(), PermissionError()]

    def reluctant(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", reluctant)
    assert train("env=cartpole", BRIEF).summary["status"] == "finished"
    assert not refusals


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("words", "file", "message"),
    [
        (["algo.collect.n_sample=1e12"], "", "Lower algo.collect.n_sample"),
        (["env.collector_env_num=1e10"], "", "env.collector_env_num"),
        (["env.frame_stack=1e9"], "", "env.frame_stack"),
        (["model.encoder_hidden_size_list=[1e6,1e6]"], "", "Lower the model's hidden sizes"),
        (["model=recurrent", "model.memory_size=1e7"], "", "model.memory_size"),
        (["-m", "seed=range(100000)"], "", "a sweep can have 1 to 10,000"),
        (["env.tracks=./f.yaml"], "S1" + "." * 600, "over the limit of 512"),
        (["experiment=f.yaml"], "#" * 5_000_000, "over the limit of 4 MB"),
        (
            ["experiment=f.yaml"],
            "a: " + "[" * 50_000 + "]" * 50_000,
            "nested deeper than the limit",
        ),
        (["experiment=f.yaml"], BOMB, "more than the limit of 100,000 values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_past_a_limit_comes_a_refusal(refused, words, file, message):
    write("f.yaml", file)
    assert message in refused(*SHORT_RACE, *words)
    assert not list(Path().rglob("config.yaml"))


def test_a_message_from_unity_has_a_limit(refused, monkeypatch):
    monkeypatch.setattr("rl_pipeline.envs.unity.player.MESSAGE_BYTES", 10_000)
    build = Build("camera", size=64)
    assert "Lower env.num_areas" in refused(*QUICK, build.word)
    assert not build.survivors()
