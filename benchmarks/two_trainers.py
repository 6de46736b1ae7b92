"""Comparing `learn` with the real mlagents-learn on one trainer config."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
import psutil
import yaml

SEEDS = range(100, 105)
SPEED_GOAL = 3
SUMMARY = re.compile(r"\[INFO\] \w+\. Step: (\d+)\. Time Elapsed: ([\d.]+) s")


class Scene(NamedTuple):
    behaviors: Mapping[str, Any]  # of the trainer config
    prepare: Callable[[Path], Path]  # fills a working folder, and gives the build in it
    scores: Callable[[Path, Path], tuple[float, float]]  # of our run's folder, and of theirs


class Trained(NamedTuple):
    folder: Path
    rate: float  # steps a second, from the first summary to the last
    seconds: float  # from start to exit


def train(trainer: str, scene: Scene, seed: int, folder: Path) -> Trained:
    behaviors = {name: {"trainer_type": "ppo"} | own for name, own in scene.behaviors.items()}
    build = scene.prepare(folder)
    (folder / "trainer.yaml").write_text(yaml.safe_dump({"behaviors": behaviors}))
    command = [os.environ["MLAGENTS_PYTHON"], "-m", "mlagents.trainers.learn"]
    if trainer == "ours":
        command = [sys.executable, "-m", "rl_pipeline", "learn"]
    command += ["trainer.yaml", f"--env={build}", f"--seed={seed}", "--no-graphics"]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - started
    summaries = np.array(SUMMARY.findall(done.stdout + done.stderr), float)
    steps, elapsed = summaries[-1] - summaries[0]
    return Trained(folder / "results" / "ppo", steps / elapsed, seconds)


def compare(name: str, scene: Scene, seeds: Iterable[int] = SEEDS) -> bool:
    """Prints a row, and says whether both goals are met."""
    results = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = (
                train(each, scene, seed, Path(folder, each)) for each in ("ours", "theirs")
            )
            score = scene.scores(ours.folder, theirs.folder)
        results.append((*score, ours.rate, theirs.rate, ours.seconds, theirs.seconds))
    our_scores, their_scores, *timings = zip(*results, strict=True)
    our_rate, their_rate, our_seconds, their_seconds = map(median, timings)
    cells = [
        name,
        *(", ".join(f"{each:.3f}" for each in side) for side in (our_scores, their_scores)),
        f"{our_rate:,.0f} and {their_rate:,.0f}",
        f"{our_rate / their_rate:.1f} x",
        f"{our_seconds:.0f} and {their_seconds:.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return fmean(our_scores) >= fmean(their_scores) and our_rate >= SPEED_GOAL * their_rate


def require_only_loopback() -> None:
    """mlagents-learn listens on every interface."""
    addresses = [each.address for net in psutil.net_if_addrs().values() for each in net]
    if any("." in each and not each.startswith("127.") for each in addresses):
        sys.exit("Run this in a network namespace that has only loopback.")


def main(scenes: Mapping[str, Scene]) -> None:
    """For those that the command line names, or all. The exit status is 1 if a goal is missed."""
    require_only_loopback()
    print(
        "| Scene | Our scores | Theirs | Steps a second | We are | Seconds |\n" + "|---" * 6 + "|"
    )
    met = [compare(name, scenes[name]) for name in sys.argv[1:] or scenes]
    sys.exit(0 if all(met) else 1)
