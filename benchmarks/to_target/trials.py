"""One trainer on one task and one seed, and the file that keeps the results."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml
from tasks import TASKS

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tests"), str(ROOT / "benchmarks")]

from builds import Build  # noqa: E402
from two_trainers import require_only_loopback  # noqa: E402

SCENE = Path(__file__).with_name("scene.py")
POLL_SECONDS = 0.2


class Trial(NamedTuple):
    task: str
    seed: int
    trainer: str  # ours or theirs
    budget: int
    official: str = ""  # ppo or sac, for that official file; "": no trainer config
    step_seconds: float = 0.0  # the game sleeps until a step has taken this long


class Results:
    """A file with a line for each trial that has been run, so that a benchmark can go on later."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    def of(self, trial: Trial) -> dict[str, Any]:
        """The game's notes, by event. The trial is run unless the file has it, or a longer one."""
        for line in map(json.loads, self._path.read_text("utf-8").splitlines()):
            stored = Trial(**line["trial"])
            is_enough = stored.budget >= trial.budget or "arrived" in line["events"]
            if stored._replace(budget=trial.budget) == trial and is_enough:
                return line["events"]
        events = run(trial)
        line = json.dumps({"trial": trial._asdict(), "events": events})
        print(line, file=sys.stderr, flush=True)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        return events


def run(
    trial: Trial, overrides: Sequence[str] = (), until: Collection[str] = ("arrived", "spent")
) -> dict[str, Any]:
    """The game's notes, by event. The trainer is stopped at the first of `until`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = {"task": trial.task, "budget": trial.budget, "step_seconds": trial.step_seconds}
        build = Build("task", folder / "build", SCENE, **options)
        log = folder / "trainer.log"
        with log.open("wb") as output:
            command = [*_command(trial, build, folder), *overrides]
            trainer = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        try:
            while True:
                has_exited = trainer.poll() is not None
                events = {note.pop("event"): note for note in build.notes("event")}
                if any(event in events for event in until):
                    return events
                if has_exited:
                    raise RuntimeError(f"{trial} ended early:\n{log.read_text('utf-8')}")
                time.sleep(POLL_SECONDS)
        finally:
            _end(trainer)


def _command(trial: Trial, build: Build, folder: Path) -> list[str]:
    flags = [f"--env={build.path}", f"--seed={trial.seed}", "--no-graphics"]
    if trial.official:
        name = f"{trial.official}_{TASKS[trial.task].like}.yaml"
        file = Path(os.environ["MLAGENTS_CONFIGS"], name)
        [behavior] = yaml.safe_load(file.read_text("utf-8"))["behaviors"].values()
        behavior["max_steps"] = max(behavior["max_steps"], trial.budget)
        (folder / "trainer.yaml").write_text(yaml.safe_dump({"behaviors": {"Ball": behavior}}))
        flags.insert(0, "trainer.yaml")
    if trial.trainer == "ours":
        return [sys.executable, "-m", "rl_pipeline", "learn", *flags, "wandb.mode=disabled"]
    require_only_loopback()
    flags.append(f"--base-port={_free_port()}")
    return [os.environ["MLAGENTS_PYTHON"], "-m", "mlagents.trainers.learn", *flags]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _end(trainer: psutil.Popen) -> None:
    """With the game, and with whatever else it has started."""
    if trainer.poll() is not None:
        return
    trainer.suspend()  # so that it cannot start the game again
    family = [*trainer.children(recursive=True), trainer]
    for process in family:
        with suppress(psutil.NoSuchProcess):  # a guard ends its game by itself
            process.kill()
    trainer.wait()
