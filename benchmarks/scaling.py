"""How soon a run starts, how its cost grows with the work, and what two jobs at once give.

python benchmarks/scaling.py

Leave the machine idle, and run anything once beforehand so that Numba's cache is warm.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from speed import watch

PROGRAM = [sys.executable, "-m", "rl_pipeline"]
QUIET = ["wandb.mode=disabled", "log.film=false", "eval.every_env_steps=0"]
BASE = {"env.collector_env_num": 64, "algo.collect.n_sample": 32_768, "max_env_step": 655_360}
FIRST_STEP = """
import os, sys
from rl_pipeline.envs.race.simulator import Simulator
from rl_pipeline.cli.main import main
step = Simulator.step
Simulator.step = lambda game, who, what: os._exit(0) if len(who) else step(game, who, what)
main(["wandb.mode=offline"])
"""
NO_CACHE = 'import os; os.environ["NUMBA_CACHE_DIR"] = os.path.abspath("new")'


def seconds(*command: str, repeats: int = 5, status: int = 0) -> float:
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            started = time.perf_counter()
            with Path(folder, "output").open("w+") as output:  # W&B's service outlives a pipe
                ended = subprocess.run(command, cwd=folder, stdout=output, stderr=output)
                times.append(time.perf_counter() - started)
                if ended.returncode != status:
                    output.seek(0)
                    sys.exit(f"A timed command failed:\n{output.read()}")
    return median(times)


def start_up() -> None:
    print(f"--help: {seconds(*PROGRAM, '--help'):.2f} s")
    print(f"A config mistake: {seconds(*PROGRAM, 'algo.learn.learning_rat=1', status=2):.2f} s")
    imports = seconds(sys.executable, "-c", "import torch, numba, wandb")
    print(f"Importing torch, numba and wandb: {imports:.2f} s")
    print(f"To the race's first step: {seconds(sys.executable, '-c', FIRST_STEP):.2f} s")
    cold = seconds(sys.executable, "-c", NO_CACHE + FIRST_STEP, repeats=3)
    print(f"The same with nothing compiled: {cold:.2f} s")


def growth() -> None:
    for key in (None, *BASE):
        settings = BASE | ({key: 10 * BASE[key]} if key else {})
        with tempfile.TemporaryDirectory() as folder:
            words = [f"{name}={value}" for name, value in settings.items()]
            _, peak = watch([*PROGRAM, *QUIET, *words, "hydra.run.dir=run"], Path(folder))
            rate = json.loads(Path(folder, "run/summary.json").read_text())["steps_per_second"]
        print(f"{f'Ten times {key}' if key else 'The race'}: {rate:,.0f} steps/s, {peak:,.0f} MB")


def side_by_side() -> None:
    words = [*PROGRAM, *QUIET, "threads=1"]
    one, two = (seconds(*words, "-m", seeds, repeats=3) for seeds in ("seed=0", "seed=0,1"))
    print(f"One job: {one:.1f} s. Two at once: {two:.1f} s, or {2 * one / two:.2f} x the work")


if __name__ == "__main__":
    start_up()
    growth()
    side_by_side()
