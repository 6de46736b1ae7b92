"""Train each preset on several seeds, one run at a time, and print the scores and times.

python benchmarks/learning.py [NAME ...]

Each run is the plain command with W&B offline, timed from start to exit, so leave the machine idle.
The exit status is 1 if a score misses its goal. Times are reported, not judged.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

FRESH_SEEDS = range(100, 105)  # SAC was tuned on seeds below 10
LATER_SEEDS = range(105, 110)  # for a preset that was tuned again after it had failed on those


class Goal(NamedTuple):
    overrides: str
    measure: str
    read: Callable[[dict[str, Any]], float]
    at_least: float
    judged_by: Callable[[list[float]], float] = min  # over the seeds
    seeds: range = range(5)


def worst_track(result: dict[str, Any]) -> float:
    return 100 * min(track["finish_rate"] for track in result["levels"].values())


def all_tracks(result: dict[str, Any]) -> float:
    return 100 * result["finish_rate"]


def island(result: dict[str, Any]) -> float:
    return 100 * result["levels"]["island"]["finish_rate"]


def score(result: dict[str, Any]) -> float:
    return result["score_mean"]


def second_worst(results: list[float]) -> float:
    return sorted(results)[1]


GOALS = {
    # The race's defaults were tuned on seeds below 200.
    "race-ppo": Goal(
        "algo=ppo env=unity_race",
        "% finished, worst track",
        worst_track,
        95,
        second_worst,
        range(1000, 1040),
    ),
    "race-a2c": Goal(
        "algo=a2c env=unity_race", "% finished, all tracks", all_tracks, 90, min, range(1000, 1010)
    ),
    "cartpole-ppo": Goal("algo=ppo env=cartpole", "score", score, 475),
    "cartpole-a2c": Goal("algo=a2c env=cartpole", "score", score, 475),
    "pendulum-ppo": Goal("algo=ppo env=pendulum", "score", score, -200),
    "cartpole-sac": Goal("algo=sac env=cartpole", "score", score, 475, seeds=FRESH_SEEDS),
    "pendulum-sac": Goal("algo=sac env=pendulum", "score", score, -200, seeds=FRESH_SEEDS),
    "halfcheetah-sac": Goal("algo=sac env=halfcheetah", "score", score, 4000, seeds=LATER_SEEDS),
    "race-classic": Goal("experiment=race_classic", "% finished, island", island, 95),
    "a2c-classic": Goal("experiment=a2c_classic", "score", score, 475),
    "spinningup": Goal("experiment=ppo_spinningup", "score", score, 475),
    "acrobot-ppo": Goal("algo=ppo env=acrobot", "mean score", score, -90, fmean),
    "acrobot-a2c": Goal("algo=a2c env=acrobot", "mean score", score, -100, fmean),
    "lunarlander": Goal("algo=ppo env=lunarlander", "mean score", score, 220, fmean),
    "hopper": Goal("algo=ppo env=hopper", "mean score", score, 2200, fmean),
    "halfcheetah": Goal("algo=ppo env=halfcheetah", "mean score", score, 3500, fmean),
}


def train(*overrides: str) -> tuple[dict[str, Any], float]:
    """The run's summary, and its seconds from start to exit."""
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rl_pipeline", *overrides, f"hydra.run.dir={folder}"]
        started = time.perf_counter()
        subprocess.run(command, env=offline, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        return json.loads(Path(folder, "summary.json").read_text("utf-8")), seconds


def main(names: list[str]) -> int:
    if unknown := set(names) - set(GOALS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(GOALS)}")
    train("max_env_step=1")  # fills Numba's cache
    print("| Command | Steps | Measure | Goal | Seeds | Results | Seconds |\n" + "|---" * 7 + "|")
    all_met = True
    for name in names or GOALS:
        goal = GOALS[name]
        runs = [train(*goal.overrides.split(), f"seed={seed}") for seed in goal.seeds]
        results = [goal.read(summary["eval"]) for summary, _ in runs]
        met = goal.judged_by(results) >= goal.at_least
        all_met &= met
        cells = (
            f"`{goal.overrides}`",
            f"{runs[0][0]['env_steps'] / 1e6:.2g}M",
            goal.measure,
            f"{goal.at_least:g}" + ("" if met else " (missed)"),
            f"{goal.seeds[0]} to {goal.seeds[-1]}",
            ", ".join(f"{result:.4g}" for result in results),
            ", ".join(f"{seconds:.0f}" for _, seconds in runs),
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
