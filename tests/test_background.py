"""`background`: evaluation, saving and export keep no game waiting, and change no result."""

import threading
from pathlib import Path

import pytest
from builds import QUICK, Build
from helpers import NO_PICTURES, comparable_metrics, probe, read_metrics, read_summary

from rl_pipeline import train
from rl_pipeline.config.errors import RunFailure
from rl_pipeline.runs import saving
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.mirrors.mlagents import models
from rl_pipeline.training.evaluator import Evaluator

WORDS = [*probe("Hybrid"), *NO_PICTURES, "algo.collect.n_sample=64", "max_env_step=640"]
WORDS += ["eval.every_env_steps=256", "log.every_env_steps=1", "env.n_evaluator_episode=10"]
WORDS += ["algo.learn.learning_rate=3e-3"]


def hold_up(monkeypatch, owner, name, until):
    """Makes a function wait for training to reach a step. Gives the callback that tells it."""
    has_come = threading.Event()
    function = getattr(owner, name)

    def held(*arguments):
        assert has_come.wait(30)
        return function(*arguments)

    monkeypatch.setattr(owner, name, held)
    return lambda event: event.env_steps >= until and has_come.set()


def best_of(run):
    policy = load_checkpoint(RunFolder(run.path).best).policy
    weights = {name: each.tolist() for name, each in policy.weights.items()}
    return policy.counters.env_steps, policy.best["evaluation"], weights


def test_training_goes_on_during_an_evaluation_and_the_records_are_the_same(monkeypatch):
    def worsen(event):
        if event.env_steps == 448:  # so that the first evaluation stays the best
            event.policy.actor_head[0].weight.data *= -10

    usual = train(WORDS, callbacks=[worsen], run_dir="usual")
    release = hold_up(monkeypatch, Evaluator, "score", until=448)
    late = train(WORDS, "background=true", callbacks=[worsen, release], run_dir="late")
    assert comparable_metrics("late") == comparable_metrics("usual")
    assert best_of(late) == best_of(usual)
    assert best_of(late)[0] == 256


def test_a_late_evaluation_can_end_the_run():
    run = train(WORDS, "background=true", "env.stop_value=0")
    assert 256 < run.summary["env_steps"] <= 512


def test_rows_that_wait_for_an_evaluation_survive_a_kill(monkeypatch, cli):
    release = hold_up(monkeypatch, Evaluator, "score", until=384)

    def stop(event):
        if release(event) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(WORDS, "background=true", callbacks=[stop], run_dir="run")
    assert [row["env_steps"] for row in read_metrics("run")] == [*range(64, 385, 64)]
    RunFolder(Path("run")).keep_metrics(3)  # as a kill would have left it
    assert cli("resume", "run", "--trust")[0] == 0
    assert [row["env_steps"] for row in read_metrics("run")] == [*range(64, 641, 64)]


def test_training_goes_on_during_a_save(monkeypatch):
    release = hold_up(monkeypatch, saving, "write_whole", until=192)
    run = train(WORDS, "background=true", "checkpoint.every_env_steps=64", callbacks=[release])
    assert load_checkpoint(RunFolder(run.path).latest).env_steps == 640


def test_a_save_that_fails_in_the_background_fails_the_run(monkeypatch):
    def full_disk(path, content):
        raise RunFailure("No space left")

    monkeypatch.setattr(saving, "write_whole", full_disk)
    with pytest.raises(RunFailure, match="No space"):
        train(
            WORDS,
            "background=true",
            "checkpoint.every_env_steps=0",
            "eval.every_env_steps=0",
            run_dir="run",
        )
    assert read_summary("run")["status"] == "failed"


@pytest.mark.slow
def test_a_scene_plays_on_during_an_export_unasked(monkeypatch):
    release = hold_up(monkeypatch, models, "to_onnx", until=256)
    words = [Build("signal").word, "log.mlagents=true", "max_env_step=384"]
    run = train(QUICK, words, "checkpoint.every_env_steps=0", callbacks=[release])
    assert (run.path / "Ball.onnx").is_file()
