"""Whole runs: the folder that they leave, and what can be done with it."""

import json
from importlib.metadata import version
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from helpers import (
    BRIEF,
    NO_PICTURES,
    REPOSITORY,
    SHORT_RACE,
    probe,
    read_metrics,
    read_summary,
    run_program,
    write,
)
from PIL import Image

import rl_pipeline
from rl_pipeline import UserError, load_policy, train
from rl_pipeline.runs.checkpoint import load_checkpoint

SMALL_RACE = [*SHORT_RACE, "max_env_step=2048", "algo.collect.n_sample=512"]
SMALL_RACE += ["env.collector_env_num=5", "env.n_evaluator_episode=20", "env.evaluator_env_num=5"]


@pytest.fixture(scope="module")
def race_run(tmp_path_factory):
    return train(SMALL_RACE, run_dir=tmp_path_factory.mktemp("race") / "ma course (1)")


def test_the_pictures_can_be_left_out():
    assert not [*(path := train("env=cartpole", BRIEF).path).glob("*.png"), *path.glob("*.gif")]


@pytest.mark.slow
def test_a_file_that_a_users_module_leaves_open_is_flushed_at_exit():
    write("mine.py", "import probes\nlog = open('log', 'w')\nlog.write('kept')\ndef cycle(): ...")
    assert run_program("env=gym", "env.env_id=mine:Signal-v0", *BRIEF).returncode == 0
    assert Path("log").read_text() == "kept"


def test_the_folder_holds_the_run_and_nothing_of_hydras(race_run):
    files = {path.relative_to(race_run.path).as_posix() for path in race_run.path.rglob("*.*")}
    assert len(numbered := {name for name in files if "step_" in name}) == 3
    assert files - numbered - {".lock"} == {
        *("config.yaml", "metrics.jsonl", "summary.json", "curves.png", "film.gif"),
        *("run.json", "checkpoints/best.pt", "checkpoints/latest.pt"),
        *("report.html", ".report.html.sha256"),
    }
    assert yaml.safe_load((race_run.path / "config.yaml").read_text())["max_env_step"] == 2048
    with Image.open(race_run.path / "film.gif") as film:
        assert film.n_frames == 21


def test_the_summary(race_run):
    summary = read_summary(race_run)
    assert summary == race_run.summary
    assert (summary["format_version"], summary["status"]) == (1, "finished")
    assert summary["steps_per_second"] > summary["env_steps"] / summary["wall_seconds"] > 0
    assert summary["versions"]["torch"] == version("torch")
    result = summary["eval"]
    assert (result["episodes"], result["deterministic"], result["finish_rate"]) == (20, True, 0)
    assert [track["episodes"] for track in result["levels"].values()] == [4] * 5


def test_the_metrics(race_run):
    rows = read_metrics(race_run)
    steps = [row["env_steps"] for row in rows]
    assert steps == sorted(set(steps))
    assert steps[-1] == race_run.summary["env_steps"]
    assert set(rows[-1]) >= {
        *("policy/approx_kl", "policy/clip_fraction", "value/explained_variance"),
        *("train/grad_norm", "time/env", "time/inference", "time/update"),
        *("reward/progress", "reward/fall", "episode/score_mean", "eval/score_mean"),
    }
    assert rows[-1]["reward/time"] == pytest.approx(-0.02, rel=0.2)


def test_evaluate_repeats_the_summary_and_takes_overrides(cli, race_run):
    assert json.loads(cli("evaluate", race_run.path, "--json")[1]) == race_run.summary["eval"]
    track = write("mon circuit.txt", "S1")
    words = [f"env.tracks=[{track}]", "env.n_evaluator_episode=3", "eval.deterministic=false"]
    _, out, _ = cli("evaluate", race_run.path / "checkpoints/latest.pt", "--json", *words)
    result = json.loads(out)
    assert (list(result["levels"]), result["episodes"]) == (["mon circuit.txt"], 3)
    assert not result["deterministic"]
    assert "twin_lakes" in cli("evaluate", race_run.path)[1]


def test_play_writes_a_film(cli, race_run):
    assert cli("play", race_run.path, "env.tracks=generated", "--out", "new.gif")[0] == 0
    with Image.open("new.gif") as film:
        assert film.n_frames > 10


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env.player=2", "Did you mean env.players?"),
        ("env.frame_stack=2", "do not fit"),
        ("algo.learn.batch_size=2", "only matters in training"),
        ("env=cartpole", "A saved run keeps its env"),
    ],
)
def test_an_override_that_cannot_apply_to_a_saved_run_is_refused(refused, race_run, word, message):
    assert message in refused("evaluate", race_run.path, word)


def test_what_is_not_a_run_is_refused(refused, race_run):
    assert "no run folder or checkpoint" in refused("evaluate", "nowhere")
    assert "It has runs inside" in refused("play", race_run.path.parent)
    best = race_run.path / "checkpoints/best.pt"
    Path("torn.pt").write_bytes(best.read_bytes()[:5000])
    assert "damaged" in refused("evaluate", "torn.pt")
    torch.save(torch.load(best) | {"format_version": 99}, "new.pt")
    assert "format version 99" in refused("evaluate", "new.pt")


def test_a_run_is_never_overwritten(refused, race_run):
    assert "already holds config.yaml" in refused(f"hydra.run.dir={race_run.path}")
    with pytest.raises(UserError, match="never overwritten"):
        train(run_dir=race_run.path)
    assert read_summary(race_run) == race_run.summary


def test_runs_that_start_in_the_same_second_get_different_folders(cli, monkeypatch):
    from datetime import datetime

    class Frozen(datetime):
        @classmethod
        def now(cls):
            return cls(2030, 1, 2)

    monkeypatch.setattr("hydra.core.utils.datetime", Frozen)
    for _ in range(2):
        assert cli(*probe("Signal"), *BRIEF, "exp_name=a/../b")[0] == 0
    assert len(list(Path("outputs").glob("2030-01-02_00-00-00_a_b_*/summary.json"))) == 2
    assert not list(Path("outputs").glob("*/.hydra")) + list(Path().rglob("*.log"))


@pytest.mark.slow
@pytest.mark.long
def test_the_same_seed_gives_the_same_weights_alone_or_in_a_multirun(race_run):
    words = ["-m", *SMALL_RACE, *NO_PICTURES, "seed=1,0", "hydra.sweep.dir=sweep"]
    result = run_program(*words)
    assert result.returncode == 0, result.stderr
    other, same = (read_summary(f"sweep/{job}")["weights_sha256"] for job in (0, 1))
    assert same == race_run.summary["weights_sha256"] != other
    log = Path("sweep/logs/0.log").read_text()
    assert "\x1b" not in log + result.stdout  # plain lines when not on a terminal
    assert "built-in simulator" in log


def test_best_is_chosen_by_score_and_then_scored_on_fresh_episodes():
    words = ["env=cartpole", "max_env_step=1536", "algo.learn.learning_rate=0.05", *NO_PICTURES]
    run = train(words, "env.n_evaluator_episode=5", "eval.deterministic=false")
    scores = {row["env_steps"]: row["eval/score_mean"] for row in read_metrics(run)}
    best = load_checkpoint(run.path / "checkpoints/best.pt").env_steps
    assert scores[best] == max(scores.values()) != run.summary["eval"]["score_mean"]


@pytest.mark.slow
def test_train_takes_a_nested_dict():
    settings = {
        "env": {"env_id": "Pendulum-v1", "kwargs": {"g": 9.0}, "max_episode_steps": np.int64(5)},
        "algo": "a2c",
        "max_env_step": 40,
        "model": {"encoder_hidden_size_list": (8,)},
        "exp_name": "it's 1,2",
    }
    run = train(settings)
    saved = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (saved["algo"]["_target_"], saved["env"]["kwargs"]) == ("rl_pipeline.A2C", {"g": 9.0})
    assert saved["exp_name"] == "it's 1,2"
    assert (run.path / "film.gif").is_file()
    assert train(saved).summary["weights_sha256"] == run.summary["weights_sha256"]
    with pytest.raises(UserError, match=r"Did you mean algo\.learn\.batch_size"):
        train({"algo": {"learn": {"batchsize": 4}}})


@pytest.mark.slow
def test_a_loaded_policy_acts_on_raw_observations_in_the_envs_own_units():
    words = [
        "algo=a2c",
        "max_env_step=8000",
        "algo.learn={learning_rate:{start:5e-3},optimizer:adam}",
    ]
    policy = load_policy(
        train(probe("Hybrid"), words, "env.frame_stack=2", "model.initial_log_std=-1.5")
    )
    for signal_value, aim, pick in ((1001, 18, 1), (999, 12, 0)):
        policy.reset()
        action = policy.act(np.array([signal_value]))
        assert (action["aim"][0], action["pick"]) == (pytest.approx(aim, abs=1), pick)
    assert policy.act([1001], mask=[True, False])["pick"] == 0
    assert gymnasium.make("probes:Hybrid-v0").action_space.contains(action)


@pytest.mark.slow
def test_a_loaded_racer_acts_on_named_fields(race_run):
    fields = rl_pipeline.RaceEnv(1).reset(0).decisions.observations
    continuous, discrete = load_policy(race_run).act({name: fields[name][0] for name in fields})
    assert (continuous.shape, discrete.shape) == ((2,), (0,))


@pytest.mark.slow
def test_the_example_plugs_in_all_four_parts_and_needs_trust_afterwards(cli):
    folder = REPOSITORY / "examples/my_parts"
    words = ["--config-dir", folder, "experiment=my_race", *SMALL_RACE, "hydra.run.dir=run"]
    assert cli(*words)[0] == 0
    row = read_metrics("run")[-1]
    assert row["reward/edge"] < 0 <= row["policy/dual_clip_fraction"]
    weights = load_checkpoint(Path("run/checkpoints/best.pt")).policy.weights
    assert weights["actor_body.0.layer.weight"].shape == (128, 46)

    status, _, message = cli("evaluate", "run")
    assert status == 2
    assert "my_parts.GatedEncoder" in message
    assert "python -m rl_pipeline evaluate run --trust" in message
    with pytest.raises(UserError, match="trust=True"):
        load_policy("run")
    trusted = run_program("evaluate", "run", "--trust", "--json")
    assert json.loads(trusted.stdout) == read_summary("run")["eval"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.encoder.widht=3", "Did you mean width?"),
        ("algo.learn.batchsize=3", "Did you mean algo.learn.batch_size?"),
    ],
)
def test_the_settings_of_a_users_class_are_checked_too(refused, word, message):
    folder = REPOSITORY / "examples/my_parts"
    assert message in refused("--config-dir", folder, "experiment=my_race", word)


def test_an_algorithm_written_from_scratch_learns():
    write(
        "mine/plain_gradient.py",
        """
import torch

class Reinforce:
    def __init__(self, policy, n_sample=64):
        self.policy, self.n_sample = policy, n_sample
        self.optimizer = torch.optim.Adam(policy.parameters(), 0.01)
        self.state_dict = self.optimizer.state_dict

    def update(self, rollout, progress):
        batch = rollout.batch(self.policy, discount_factor=1.0, gae_lambda=1.0)
        distribution, _ = self.policy(batch.observations, batch.mask)
        loss = -(distribution.log_prob(batch.action) * batch.returns).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss/policy": loss.item()}
""",
    )
    words = ["algo._target_=plain_gradient.Reinforce", "max_env_step=1000"]
    assert train(probe("Signal"), words, config_dir="mine").summary["eval"]["score_mean"] == 1


def test_an_env_that_can_exist_only_once_is_scored_from_training_episodes():
    run = train(probe("Single"), BRIEF, "env.collector_env_num=1", "env.evaluator_env_num=0")
    assert read_metrics(run)[-1]["eval/episodes"] == run.summary["eval"]["episodes"] == 2


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ([*probe("Constant"), "env.kwargs={reward:0,length:3}"], "reward never varies"),
        ([*probe("Constant"), "env.kwargs={reward:1,length:3}"], "reward never varies"),
        ([*probe("Constant"), "eval.max_episode_steps=9"], "capped, at 9 on average; the score is"),
        ([*probe("BrokenCamera"), "log.film=true"], "film could not be drawn"),
    ],
)
def test_warnings(cli, words, warning):
    status, _, warnings = cli(*BRIEF, *words)
    assert status == 0
    assert warning in warnings


def test_cartpoles_constant_reward_gets_no_warning(cli):
    assert cli("env=cartpole", *BRIEF, "max_env_step=256")[::2] == (0, "")


def test_play_says_so_when_the_env_cannot_draw(refused):
    run = train(probe("Signal"), BRIEF)
    assert "cannot draw" in refused("play", run.path, "--trust")


def test_every_public_name_resolves():
    assert [
        getattr(rl_pipeline, name).__name__ for name in rl_pipeline.__all__
    ] == rl_pipeline.__all__


def test_an_env_that_uses_the_global_generators_still_repeats(cli):
    words = [*probe("GlobalDice"), *BRIEF, "max_env_step=192"]
    rarely, often = (train(words, f"eval.every_env_steps={steps}") for steps in (0, 64))
    assert rarely.summary["weights_sha256"] == often.summary["weights_sha256"]
    assert json.loads(cli("evaluate", often.path, "--json", "--trust")[1]) == often.summary["eval"]


def test_an_evaluation_that_misses_tracks_says_so(cli, race_run):
    assert "only 2 of 5 tracks" in cli("evaluate", race_run.path, "env.n_evaluator_episode=2")[2]


def test_a_checkpoint_that_lacks_newer_keys_still_opens(cli, race_run):
    content = torch.load(race_run.path / "checkpoints/best.pt")
    del content["config"]["env"]["executable"], content["config"]["init_from"]
    torch.save(content, "older.pt")
    assert json.loads(cli("evaluate", "older.pt", "--json")[1]) == race_run.summary["eval"]


def test_tensorboard_reads_the_files_of_quick_resumes_in_their_order(monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.summary.writer import event_file_writer

    from rl_pipeline.runs.mirrors.tensorboard_mirror import open_writer

    # A file's name ends in this count, and as text 10 comes before 9.
    monkeypatch.setattr(event_file_writer, "_global_uid", event_file_writer.AtomicCounter(9))
    for step in (1, 2):
        with open_writer(Path("board"), step - 1) as writer:
            writer.add_scalar("score", 0.5, step)
    assert [event.step for event in EventAccumulator("board").Reload().Scalars("score")] == [1, 2]


def test_tensorboard_gets_the_same_metrics():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(probe("Signal"), BRIEF, "max_env_step=192", "log.tensorboard=true")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("loss/value")
    rows = read_metrics(run)
    assert [event.step for event in events] == [row["env_steps"] for row in rows] == [64, 128, 192]
    assert [event.value for event in events] == pytest.approx([row["loss/value"] for row in rows])
