"""`background`: evaluation, saving and export keep no game waiting, and change no result."""

import threading
from pathlib import Path

import pytest
import torch
from builds import QUICK, Build, wait_for
from helpers import NO_PICTURES, comparable_metrics, probe, read_metrics, read_summary

from rl_pipeline import train
from rl_pipeline.config.errors import RunFailure
from rl_pipeline.runs import saving
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.mirrors.mlagents import models
from rl_pipeline.training.background import BackgroundEvaluation
from rl_pipeline.training.evaluator import Evaluator
from rl_pipeline.training.trainee import Trainee

WORDS = [*probe("Hybrid"), *NO_PICTURES, "algo.collect.n_sample=64", "max_env_step=640"]
WORDS += ["eval.every_env_steps=256", "log.every_env_steps=1", "env.n_evaluator_episode=10"]
WORDS += ["algo.learn.learning_rate=3e-3"]


def at_step(monkeypatch, steps, action):
    """Not as a user's callback, for which evaluation would stay in the foreground."""
    finish_update = Trainee.finish_update

    def finishing(trainee):
        finish_update(trainee)
        if trainee.counters.env_steps == steps:
            action(trainee)

    monkeypatch.setattr(Trainee, "finish_update", finishing)


def hold_up(monkeypatch, owner, name, until):
    """Makes a function wait for training to reach a step."""
    has_come = threading.Event()
    function = getattr(owner, name)

    def held(*arguments):
        assert has_come.wait(30)
        return function(*arguments)

    monkeypatch.setattr(owner, name, held)
    at_step(monkeypatch, until, lambda trainee: has_come.set())


def best_of(run):
    policy = load_checkpoint(RunFolder(run.path).best).policy
    weights = {name: each.tolist() for name, each in policy.weights.items()}
    return policy.counters.env_steps, policy.best["evaluation"], weights


def test_training_goes_on_during_an_evaluation_and_the_records_are_the_same(monkeypatch):
    # So that the first evaluation stays the best.
    at_step(monkeypatch, 448, lambda trainee: trainee.policy.actor_head[0].weight.data.mul_(-10))
    usual = train(WORDS, run_dir="usual")
    hold_up(monkeypatch, Evaluator, "score", until=448)
    late = train(WORDS, "background=true", run_dir="late")
    assert comparable_metrics("late") == comparable_metrics("usual")
    assert best_of(late) == best_of(usual)
    assert best_of(late)[0] == 256


def test_a_late_evaluation_can_end_the_run():
    run = train(WORDS, "background=true", "env.stop_value=0")
    assert 256 < run.summary["env_steps"] <= 512


def test_rows_that_wait_for_an_evaluation_survive_a_kill(monkeypatch, cli):
    def stop(trainee):
        if trainee.counters.env_steps == 384:
            raise KeyboardInterrupt
        end_iteration(trainee)

    end_iteration = Trainee.end_iteration
    hold_up(monkeypatch, Evaluator, "score", until=384)
    monkeypatch.setattr(BackgroundEvaluation, "has_succeeded", False)
    monkeypatch.setattr(Trainee, "end_iteration", stop)
    with pytest.raises(KeyboardInterrupt):
        train(WORDS, "background=true", run_dir="run")
    assert [row["env_steps"] for row in read_metrics("run")] == [*range(64, 385, 64)]
    RunFolder(Path("run")).keep_metrics(3)  # as a kill would have left it
    monkeypatch.setattr(Trainee, "end_iteration", end_iteration)
    assert cli("resume", "run", "--trust")[0] == 0
    assert [row["env_steps"] for row in read_metrics("run")] == [*range(64, 641, 64)]


def test_training_goes_on_during_a_save(monkeypatch):
    hold_up(monkeypatch, saving, "write_whole", until=192)
    run = train(WORDS, "background=true", "checkpoint.every_env_steps=64")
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
    hold_up(monkeypatch, models, "to_onnx", until=256)
    words = [Build("signal").word, "log.mlagents=true", "max_env_step=384"]
    run = train(QUICK, words, "checkpoint.every_env_steps=0")
    assert (run.path / "Ball.onnx").is_file()


def test_a_callback_gets_every_evaluation_at_its_own_step():
    events = []
    train(WORDS, "background=true", callbacks=[events.append])
    assert [e.env_steps for e in events if "eval/score_mean" in e.metrics] == [256, 512, 640]


def test_a_policy_that_sits_out_has_its_evaluation_taken_in(monkeypatch):
    end_iteration = Trainee.end_iteration

    def until_the_first_evaluation(trainee):
        if trainee.counters.env_steps <= 256:
            end_iteration(trainee)
        wait_for(lambda: trainee.counters.env_steps != 256 or trainee.has_late_evaluation)

    def stop(trainee):
        wait_for(best.is_file, 30)
        raise KeyboardInterrupt

    best = Path("run/checkpoints/best.pt")
    monkeypatch.setattr(Trainee, "end_iteration", until_the_first_evaluation)
    at_step(monkeypatch, 384, stop)
    with pytest.raises(KeyboardInterrupt):
        train(WORDS, "background=true", run_dir="run")
    assert "eval/score_mean" in read_metrics("run")[3]


class Uncopiable(torch.nn.Module):
    output_size = 4

    def __init__(self, shapes):
        super().__init__()
        self.lock = threading.Lock()
        self.layer = torch.jit.script(torch.nn.Linear(1, 4))

    def forward(self, parts):
        return self.layer(parts["observation"])


@pytest.mark.filterwarnings("ignore:.*jit.script")
def test_an_encoder_that_cannot_be_copied_or_hooked_trains_as_it_did():
    words = [*WORDS, "model.encoder=test_background.Uncopiable", "algo.learn.max_megaflops=20"]
    for folder in ("true", "false"):
        train(words, f"background={folder}", "algo.learn.epoch_per_collect=1", run_dir=folder)
    assert comparable_metrics("true") == comparable_metrics("false")
