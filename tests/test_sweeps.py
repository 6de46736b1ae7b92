"""Multiruns and searches, with each job in a real process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from builds import QUICK, Build, wait_for
from helpers import BRIEF, compose, posix_only, probe, program, read_metrics, read_summary, write
from hydra.types import RunMode

from rl_pipeline import train
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.planning import make_plan
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.sweeps.launchers import STOPPED, LocalLauncher
from rl_pipeline.sweeps.plan import SweepFolder
from rl_pipeline.sweeps.worker import run_job

pytestmark = pytest.mark.slow

SWEEP = ["-m", *BRIEF, "hydra.sweep.dir=s", "hydra.sweeper.n_jobs=2"]


def plan_of(*words):
    composer = Composer(words)
    return make_plan(composer, composer.compose(composer.overrides, RunMode.MULTIRUN))


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run in this process, one at a time, which saves seconds on each."""

    def start(launcher, index):
        try:
            run_job(launcher._sweep.path, index, False, [], StopRequest())
        except (FloatingPointError, ValueError) as error:
            return lambda text=str(error): text
        return lambda: "ended"

    monkeypatch.setattr(LocalLauncher, "start", start)


def test_the_plan_holds_every_combination_with_its_own_tuned_settings():
    plan = plan_of(
        "env=cartpole", "algo=ppo,a2c", "algo.learn.learning_rate=1e-3,3e-4", "seed=range(2)"
    )
    assert [job.folder for job in plan.jobs] == [str(number) for number in range(8)]
    last = plan.jobs[-1]
    assert last.label == "algo=a2c learning_rate=0.0003"
    assert validate(last.config) == compose(
        "env=cartpole", "algo=a2c", "algo.learn.learning_rate=3e-4", "seed=1"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["algo=ppo,a2c", "algo.learn.clip_ratio=0.1"], "It is a setting of algo=ppo"),
        (["algo.collect.gae_lambda=interval(0.5,2)"], "algo.collect.gae_lambda=2.0"),
        (["algo.learn.eps=tag(log,interval(0,1))"], "a log range be above 0"),
        (["algo.learn.eps=interval(0.1,1)", "seed=0,1"], "chooses its own seeds"),
        (["env.physics.drag=interval(1,3)"], "cannot vary the task: env.physics.drag"),
        (
            ["algo.learn.eps=interval(0.1,1)", "algo.learn.value_weight=${algo.learn.eps}"],
            "value_weight cannot be",
        ),
        (["seed=0,1", "hydra.sweeper.n_jobs=0"], "hydra.sweeper.n_jobs=0"),
        (["seed=0,1", "hydra.sweep.subdir=same"], "two jobs the same folder"),
    ],
)
def test_a_mistake_in_any_job_is_refused_before_the_first_starts(refused, words, message):
    assert message in refused(*SWEEP, *words)
    assert not Path("s").exists()


def test_a_job_that_raises_diverges_or_is_killed_costs_only_itself(cli, refused):
    words = [*probe("Faulty"), "env.kwargs.fault=raise,none,reward,kill,never"]
    status, out, error = cli(*SWEEP, *words)
    assert (status, "5 jobs: 2 at a time" in out) == (1, True)
    statuses = [read_summary(f"s/{job}")["status"] for job in range(5)]
    assert statuses == ["failed", "finished", "failed", "failed", "finished"]
    causes = [line for line in error.splitlines() if line.startswith("Job")]
    assert len(causes) == 3
    assert "ZeroDivisionError: the game broke" in causes[0]
    assert "NaN or infinity" in causes[1]
    assert ("exited with status" if os.name == "nt" else "killed by SIGKILL") in causes[2]
    assert {"report.html", "results.csv", "sweep.json"} <= {
        path.name for path in Path("s").iterdir()
    }
    assert "already holds" in refused(*SWEEP, *words)
    assert "resume s --trust" in refused("resume", "s")


def test_a_job_that_is_refused_at_its_start_is_counted(cli, in_process):
    status, _, error = cli(*SWEEP, "env=cartpole", "model=gaussian,mlp")
    assert (status, "Job 0 failed: UserError: model=gaussian is for continuous" in error) == (
        1,
        True,
    )
    assert json.loads(cli("compare", "s", "--json")[1])["groups"][1]["failed"] == 1


@posix_only
@pytest.mark.parametrize("how", ["SIGKILL", pytest.param("SIGINT", marks=pytest.mark.long)])
def test_a_sweep_stopped_in_its_third_job_runs_each_step_once(cli, in_process, how):
    first_seeds = "seed=range(4)" if how == "SIGINT" else "seed=range(3)"
    words = [*SWEEP, "env=cartpole", first_seeds, "log.every_env_steps=1"]
    words += ["max_env_step=8000"]  # long enough for the signal to arrive before the job ends
    with subprocess.Popen(
        program(*words, "hydra.sweeper.n_jobs=1"), stdout=subprocess.PIPE, text=True
    ) as process:
        wait_for(RunFolder(Path("s/2")).read_metrics)
        process.send_signal(getattr(signal, how))
        out = process.communicate(timeout=60)[0]
    wait_for(Path("s/2/summary.json").exists)
    assert read_summary("s/2")["status"] == "interrupted"
    assert ("resume s" in out, Path("s/3").exists()) == (how == "SIGINT", False)
    assert json.loads(cli("compare", "s", "--json")[1])["groups"][0]["unfinished"] == 1

    finished = [read_summary(f"s/{job}") for job in (0, 1)]
    shutil.move("s", "moved")
    status, out, _ = cli("resume", "moved")
    assert (status, out.count("Resuming from step")) == (0, 1)
    assert [read_summary(f"moved/{job}") for job in (0, 1)] == finished
    for folder in Path("moved").glob("[0-9]"):
        assert [row["env_steps"] for row in read_metrics(folder)] == list(range(64, 8001, 64))
    assert len(list(Path("moved").glob("*/summary.json"))) == (4 if how == "SIGINT" else 3)


@posix_only
def test_ctrl_c_reaches_the_jobs_even_if_a_handler_outlasts_a_poll(cli, monkeypatch, slow_signal):
    told = threading.Event()
    was_told = []

    def job():
        slow_signal()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        was_told.append(told.wait(10))
        return STOPPED

    def wind_down(launcher):
        told.set()
        return True

    monkeypatch.setattr(LocalLauncher, "start", lambda launcher, index: job)
    monkeypatch.setattr(LocalLauncher, "wind_down", wind_down)
    status, _, _ = cli(*SWEEP, "env=cartpole")
    assert (status, was_told) == (130, [True])


def test_a_whole_sweep_can_be_extended_but_not_changed(cli, refused, in_process, monkeypatch):
    assert cli(*SWEEP, "env=cartpole", "algo.learn.eps=0.1,0.2")[0] == 0
    assert "cannot change model.activation" in refused("resume", "s", "model.activation=relu")
    assert "differs between the jobs" in refused("resume", "s", "algo.learn.eps=0.3")
    assert (
        cli("resume", "s/0", "max_env_step=192")[0]
        == cli("resume", "s", "max_env_step=128")[0]
        == 0
    )
    assert [read_summary(f"s/{job}")["env_steps"] for job in (0, 1)] == [192, 128]

    monkeypatch.setattr(LocalLauncher, "start", lambda launcher, index: lambda: "died at once")
    status, _, error = cli("resume", "s", "max_env_step=999")
    assert (status, error.count("Its process died at once")) == (1, 2)
    assert read_summary("s/0")["status"] == "finished"


@pytest.mark.long
def test_unity_jobs_run_side_by_side_with_no_port_settings(cli):
    build = Build("signal")
    assert cli(*SWEEP, *QUICK, build.word, "seed=0,1")[0] == 0
    assert all(Path(f"s/{job}/policy.onnx").is_file() for job in (0, 1))
    assert not build.survivors()


SEARCH = [*SWEEP, *probe("Aim"), "max_env_step=640", "hydra.sweeper.n_jobs=1", "algo=a2c"]
SEARCH += ["algo.learn.learning_rate=tag(log,interval(1e-6,3e-3))", "model.activation=tanh,relu"]
SEARCH += ["model.obs_norm=true", "env.n_evaluator_episode=10", "hydra.sweeper.finalists=2"]


@pytest.mark.long
def test_a_search_prunes_goes_on_past_nan_resumes_and_writes_its_winner(
    cli, in_process, monkeypatch
):
    start = LocalLauncher.start

    def troubled(launcher, index):
        if index == 6 and not Path("stopped").exists():
            Path("stopped").touch()
            raise KeyboardInterrupt
        with monkeypatch.context() as patch:
            if index == 1:
                patch.setattr("probes.Aim.play", lambda env, action: (float("nan"), True))
            return start(launcher, index)

    monkeypatch.setattr(LocalLauncher, "start", troubled)
    assert cli(*SEARCH, "hydra.sweeper.n_trials=16")[0] == 130
    status, _, warnings = cli("resume", "s", "--trust")
    assert (status, "Job trials/1 failed" in warnings) == (0, True)

    from rl_pipeline.sweeps.search import _open

    states = [trial.state.name for trial in _open(SweepFolder(Path("s"))).trials]
    statuses = [read_summary(f"s/trials/{number}")["status"] for number in range(16)]
    assert states == [
        {"finished": "COMPLETE", "failed": "FAIL"}.get(s, s.upper()) for s in statuses
    ]
    assert "pruned" in statuses

    groups = json.loads(cli("compare", "s", "--json")[1])["groups"]
    assert [group["seeds"] for group in groups] == [[16, 17, 18]] * 2
    best = train("experiment=s/best.yaml", "seed=16")
    assert best.summary["eval"]["score_mean"] == groups[0]["scores"][0] > 0.7


def test_a_search_can_be_written_in_an_experiment_and_the_command_line_wins():
    plan = plan_of("experiment=race_search", "algo.learn.batch_size=64", "reward=race,race_sparse")
    assert "algo.learn.batch_size" not in plan.space
    assert plan.space["algo.learn.learning_rate.start"].is_log
    assert plan.space["algo.learn.epoch_per_collect"].is_whole
    assert [variant.config["reward"]["weights"]["progress"] for variant in plan.variants] == [
        0.3,
        0,
    ]


def test_a_strangers_plan_cannot_run_code_or_write_elsewhere(cli, refused, in_process):
    assert cli(*SWEEP, "env=cartpole")[0] == 0
    plan = json.loads(Path("s/sweep.json").read_text())
    for change, message in (
        ({"launcher": {"setup": ["touch ran"]}}, "--trust"),
        ({"space": {"env.features": {"choices": ["trap.Features"]}}}, "--trust"),
        ({"jobs": [plan["jobs"][0] | {"folder": "../elsewhere"}]}, "inside the sweep's"),
    ):
        write("s/sweep.json", json.dumps(plan | change))
        assert message in refused("resume", "s")


def test_a_plan_in_a_newer_format_is_refused(refused):
    plan = plan_of("env=cartpole").model_dump(mode="json")
    write("s/sweep.json", json.dumps(plan | {"format_version": plan["format_version"] + 1}))
    assert "Upgrade rl_pipeline" in refused("resume", "s")


def test_each_job_takes_the_lowest_free_slot_as_its_turn_of_the_gpus(monkeypatch):
    launcher = LocalLauncher(
        SweepFolder(Path.cwd()), 3, False, [], SimpleNamespace(variables_for=lambda index: {})
    )
    job = "import os, sys; print(os.environ['RL_PIPELINE_GPU']); sys.stdin.read(int(sys.argv[1]))"
    monkeypatch.setattr(
        launcher, "_command", lambda index: [sys.executable, "-c", job, str(int(index != 1))]
    )
    waits = [launcher.start(index) for index in range(3)]
    waits.pop(1)()
    waits.append(launcher.start(3))
    launcher.wind_down()
    assert [wait() for wait in waits] == ["exited with status 0"] * 3
    logs = [SweepFolder(Path.cwd()).log_of(index).read_text() for index in range(4)]
    assert list(map(int, logs)) == [0, 1, 2, 1]


LONG_RACE = ["max_env_step=80000", "algo.collect.n_sample=2048", "env.collector_env_num=16"]


@pytest.mark.long
@posix_only
@pytest.mark.parametrize("launcher", ["submitit_local", "slurm"])
def test_a_job_that_is_warned_saves_is_requeued_and_resumes_its_own_folder(launcher):
    if launcher == "slurm" and "SLURM_TESTS" not in os.environ:
        pytest.skip("set SLURM_TESTS=1 where sbatch works")
    words = [*SWEEP, *LONG_RACE, f"hydra/launcher={launcher}", "hydra.launcher.cpus_per_task=1"]
    with subprocess.Popen(program(*words), stdout=subprocess.PIPE, text=True) as process:
        wait_for(RunFolder(Path("s/0")).read_metrics)
        [job] = Path("s/.submitit").glob("*/*_0_log.out")
        if launcher == "slurm":
            subprocess.run(["scancel", "--signal=USR2", job.parent.name], check=True)
        else:
            psutil.Process(int(job.parent.name)).children()[0].send_signal(signal.SIGUSR2)
        out = process.communicate(timeout=400)[0]
    assert (process.returncode, "Job 0 finished" in out) == (0, True)
    assert "Resuming from step" in job.read_text()
    assert not Path("multirun").exists()  # the default folder, which the job's node must not make
    unbroken = train(BRIEF, LONG_RACE)
    assert read_summary("s/0")["weights_sha256"] == unbroken.summary["weights_sha256"]
