"""The main paths as a Windows user takes them, in a folder whose name cp1252 cannot spell.

Other systems cover the same ground with signals, in test_resume.py and test_unity.py.
"""

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import onnxruntime
import psutil
import pytest
from builds import QUICK, Build, wait_for, wait_until_gone
from helpers import BRIEF, SHORT_RACE, read_metrics, read_summary

from rl_pipeline.config.shell import PROGRAM, command_line
from rl_pipeline.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "nt", reason="is about Windows")]

COMMAND = Path(sysconfig.get_path("scripts"), "rl-pipeline.exe")
RUN = RunFolder(Path("run"))
ENDLESS = ["max_env_step=1e9", "log.every_env_steps=1", "hydra.run.dir=run"]
WORKERS = ["env=cartpole", "env.manager=subprocess", *BRIEF]
# A key reaches every process of a console, so it is pressed from inside the trainer's own.
PRESS_KEY = """
import ctypes, sys
pid, event = map(int, sys.argv[1:])
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(pid)
assert kernel32.GenerateConsoleCtrlEvent(event, 0)
"""


@pytest.fixture(autouse=True)
def in_a_users_folder(in_empty_folder, monkeypatch):
    folder = Path("賽車 é (R&D)")
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("WANDB_MODE", "offline")


def run_cleanly(*words):
    result = subprocess.run([COMMAND, *words], capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@contextmanager
def started(*words):
    """The command in a hidden console of its own."""
    trainer = subprocess.Popen(
        [COMMAND, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )
    with trainer:
        try:
            yield trainer
        finally:
            trainer.kill()


def descendants(trainer):
    return [child.pid for child in psutil.Process(trainer.pid).children(recursive=True)]


def test_the_race_leaves_its_curves_and_film():
    words = ["log.curves=true", "log.film=true", "env.n_evaluator_episode=10"]
    run_cleanly("env=unity_race", *BRIEF, *SHORT_RACE, *words, "exp_name=賽車")
    [folder] = Path("outputs").glob("*賽車*")
    assert read_summary(folder)["status"] == "finished"
    assert {"curves.png", "film.gif", "wandb"} <= {path.name for path in folder.iterdir()}


def test_subprocess_workers_give_the_same_run_as_one_process():
    run_cleanly(*WORKERS, "hydra.run.dir=workers")
    run_cleanly(*WORKERS, "env.manager=base", "hydra.run.dir=base")
    assert read_summary("workers")["weights_sha256"] == read_summary("base")["weights_sha256"]


def test_a_multirun_is_compared_and_reported(cli):
    run_cleanly("-m", "env=cartpole", *BRIEF, "algo=ppo,a2c", "hydra.sweep.dir=掃描")
    assert [read_summary(f"掃描/{job}")["status"] for job in (0, 1)] == ["finished"] * 2
    assert Path("掃描/report.html").is_file()
    assert len(json.loads(cli("compare", "掃描", "--json")[1])["groups"]) == 2


def test_a_unity_run_finds_the_build_in_its_folder_and_exports_a_model():
    build = Build("signal")
    (build.folder / "UnityCrashHandler64.exe").touch()
    run_cleanly(*QUICK, "env.executable=build", "hydra.run.dir=run")
    model = onnxruntime.InferenceSession(Path("run/policy.onnx").read_bytes())
    assert "continuous_actions" in [output.name for output in model.get_outputs()]
    assert build.survivors() == []


def test_a_killed_unity_run_leaves_no_process_and_is_resumed():
    build = Build("signal", stubborn=True, fault="hang", after=40)
    with started(*QUICK, build.word, *ENDLESS, "checkpoint.every_env_steps=128") as trainer:
        wait_for(RUN.latest.exists, seconds=300)
        pids = descendants(trainer)
        assert len(set(build.survivors()) & set(pids)) == 2
        trainer.kill()
        wait_until_gone(pids)
    assert not RUN.summary.exists()

    out = run_cleanly("resume", "run", Build("signal", "mended").word, "max_env_step=512")
    assert "Resuming from step" in out
    assert [row["env_steps"] for row in read_metrics("run")] == [128, 256, 384, 512]
    assert Path("run/policy.onnx").is_file()


def test_a_killed_run_leaves_no_worker():
    with started(*WORKERS, *ENDLESS) as trainer:
        wait_for(RUN.read_metrics, seconds=300)
        pids = descendants(trainer)
        assert len(pids) > 2  # more than the launcher's Python and W&B
        trainer.kill()
        wait_until_gone(pids)


@pytest.mark.parametrize("event", [0, 1], ids=["Ctrl-C", "Ctrl-Break"])
def test_a_key_saves_stops_every_worker_and_says_how_to_resume(event):
    with started(*WORKERS, *ENDLESS) as trainer:
        wait_for(RUN.read_metrics, seconds=300)
        pids = descendants(trainer)
        press = [sys.executable, "-c", PRESS_KEY, str(trainer.pid), str(event)]
        subprocess.run(press, creationflags=subprocess.CREATE_NO_WINDOW)
        out = trainer.communicate(timeout=120)[0]
    assert (trainer.returncode, read_summary("run")["status"]) == (130, "interrupted")
    assert f"{PROGRAM} resume run" in out
    assert "Traceback" not in out
    wait_until_gone(pids)


def test_a_printed_command_can_be_pasted_into_cmd():
    words = ["resume", "R&D\\", "seed=range(3)", "a b^c", "env.features={chart:true}"]
    echo = f'"{sys.executable}" -c "import json, sys; print(json.dumps(sys.argv[1:]))"'
    pasted = command_line(words).replace(PROGRAM, echo)
    assert json.loads(subprocess.run(pasted, shell=True, capture_output=True).stdout) == words
