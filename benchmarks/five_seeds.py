"""Running checks of learning on five seeds, one run at a time."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

SEEDS = range(100, 105)  # the settings were tuned on seeds below 10
LEAN = "threads=1 log.film=false log.curves=false"
FOLDERS = [Path(__file__).parent, Path(__file__).parents[1] / "tests"]  # which have envs
ENVIRON = os.environ | {"WANDB_MODE": "disabled", "PYTHONPATH": os.pathsep.join(map(str, FOLDERS))}

Figures = Mapping[str, Sequence[float]]  # for each measure, its value on each seed


class Check(NamedTuple):
    measure: Callable[[Path, int], dict[str, float]]  # from a scratch folder and a seed
    is_met: Callable[[Figures], bool]


def run_program(*words: object) -> None:
    command = [sys.executable, "-m", "rl_pipeline", *map(str, words)]
    subprocess.run(command, env=ENVIRON, check=True, stdout=subprocess.DEVNULL)


def train(run: Path, seed: int, overrides: str, *more: str) -> dict[str, float]:
    """The run's `eval`, its `env_steps`, and its `seconds` from start to exit."""
    started = time.perf_counter()
    run_program(*overrides.split(), *more, f"seed={seed}", f"hydra.run.dir={run}")
    seconds = time.perf_counter() - started
    summary = json.loads((run / "summary.json").read_text("utf-8"))
    return summary["eval"] | {"seconds": seconds, "env_steps": summary["env_steps"]}


def main(checks: Mapping[str, Check], names: list[str]) -> int:
    """Print a table for the named checks, or for all. Gives 1 if a goal is missed."""
    if unknown := set(names) - set(checks):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(checks)}")
    print(f"| Check | Measure | Seeds {SEEDS[0]} to {SEEDS[-1]} |\n" + "|---" * 3 + "|")
    all_met = True
    for name in names or checks:
        figures: dict[str, list[float]] = {}
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                measured = checks[name].measure(Path(folder), seed)
            print(f"{name}, seed {seed}: {measured}", file=sys.stderr)  # a check can take an hour
            for measure, value in measured.items():
                figures.setdefault(measure, []).append(value)
        met = checks[name].is_met(figures)
        all_met &= met
        label = name if met else f"{name} (missed)"
        for measure, values in figures.items():
            print(f"| {label} | {measure} | {', '.join(f'{v:.3g}' for v in values)} |", flush=True)
    return 0 if all_met else 1
