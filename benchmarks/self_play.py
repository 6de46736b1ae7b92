"""Train by self-play and by POCA on five seeds, one run at a time, and print what was learnt.

    python benchmarks/self_play.py [NAME ...]

Connect Four's time is judged, so leave the machine idle. The exit status is 1 if a goal is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import board_players
from scipy.stats import ttest_ind

SEEDS = range(100, 105)  # the settings were tuned on seeds below 10
GAMES = 1000  # on each side, against each scripted opponent
ENVIRON = os.environ | {
    "WANDB_MODE": "disabled",
    "PYTHONPATH": str(Path(__file__).parents[1] / "tests"),  # for zoo_games
}
CIRCLES = (
    "env=pettingzoo env.env_id=zoo_games:Circles eval.deterministic=false eval.every_env_steps=0"
    " algo.collect.n_sample=1024 model.encoder_hidden_size_list=[64,64] model.activation=tanh"
)
# A learning rate that decays would freeze a cycle, and a large entropy bonus would damp it.
POOL = (
    "max_env_step=100_000 algo.learn.entropy_weight=0.1 algo.learn.learning_rate=3e-4"
    " self_play.save_steps=1024 self_play.swap_steps=64 self_play.window=100"
)
SACRIFICE = "env=pettingzoo env.env_id=zoo_games:Sacrifice max_env_step=50_000"

Figures = Mapping[str, Sequence[float]]  # for each measure, its value on each seed


class Check(NamedTuple):
    measure: Callable[[Path, int], dict[str, float]]  # from a scratch folder and a seed
    is_met: Callable[[Figures], bool]


def train(run: Path, seed: int, overrides: str, *more: str) -> dict[str, float]:
    """The run's `eval`, and its `seconds` from start to exit."""
    command = [sys.executable, "-m", "rl_pipeline", *overrides.split(), *more, f"seed={seed}"]
    started = time.perf_counter()
    subprocess.run(
        [*command, f"hydra.run.dir={run}"], env=ENVIRON, check=True, stdout=subprocess.DEVNULL
    )
    seconds = time.perf_counter() - started
    return json.loads((run / "summary.json").read_text("utf-8"))["eval"] | {"seconds": seconds}


def percent(run: Path, game: str, opponent: board_players.Opponent, reward: int) -> list[float]:
    """The share of games that end with this reward, moving first and then second."""
    ends = [board_players.play(run, game, opponent, side, GAMES) for side in (0, 1)]
    return [100 * each[reward] / GAMES for each in ends]


def tictactoe(folder: Path, seed: int) -> dict[str, float]:
    game = "classic/tictactoe_v3"
    run = train(folder, seed, f"env=pettingzoo env.env_id={game} self_play=true")
    first, second = percent(folder, game, board_players.perfect_tictactoe, -1)
    return {"% lost as first": first, "% lost as second": second, "seconds": run["seconds"]}


def connect_four(folder: Path, seed: int) -> dict[str, float]:
    game = "classic/connect_four_v3"
    run = train(folder, seed, "env=connect_four")
    return {
        "% won against random": sum(percent(folder, game, board_players.at_random, 1)) / 2,
        "% won against lookahead": (
            sum(percent(folder, game, board_players.lookahead_connect_four, 1)) / 2
        ),
        "seconds": run["seconds"],
    }


def circles(folder: Path, seed: int) -> dict[str, float]:
    """The mean reward of a fresh opponent that trains against the last policy: from 0 to 1."""
    gains = {}
    for name, ratio in (("pool", 0.5), ("latest", 1)):
        played = f"self_play.play_against_latest_model_ratio={ratio}"
        train(folder / name, seed, f"{CIRCLES} {POOL} {played}")
        against = f"env.others.hand={folder / name / 'checkpoints' / 'latest.pt'}"
        opponent = f"{CIRCLES} env.behavior='hand?team=1' env.n_evaluator_episode=10_000"
        opponent += " max_env_step=50_000 algo.learn.entropy_weight=0"
        gains[name] = train(folder / f"against_{name}", seed, opponent, against)["score_mean"]
    return gains


def sacrifice(folder: Path, seed: int) -> dict[str, float]:
    return {
        algo: train(folder / algo, seed, f"{SACRIFICE} algo={algo}")["score_mean"]
        for algo in ("poca", "ppo")
    }


CHECKS = {
    "tictactoe": Check(
        tictactoe, lambda each: max(*each["% lost as first"], *each["% lost as second"]) <= 2
    ),
    "connect_four": Check(
        connect_four,
        lambda each: (
            min(each["% won against random"]) >= 95
            and min(each["% won against lookahead"]) >= 70
            and max(each["seconds"]) <= 600
        ),
    ),
    "circles": Check(
        circles,
        lambda each: (
            ttest_ind(each["pool"], each["latest"], equal_var=False, alternative="less").pvalue
            < 0.05
        ),
    ),
    "sacrifice": Check(sacrifice, lambda each: min(each["poca"]) > 0.45 > max(each["ppo"])),
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(CHECKS)}")
    print(f"| Check | Measure | Seeds {SEEDS[0]} to {SEEDS[-1]} |\n" + "|---" * 3 + "|")
    all_met = True
    for name in names or CHECKS:
        figures: dict[str, list[float]] = {}
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                measured = CHECKS[name].measure(Path(folder), seed)
            print(f"{name}, seed {seed}: {measured}", file=sys.stderr)  # a check can take an hour
            for measure, value in measured.items():
                figures.setdefault(measure, []).append(value)
        met = CHECKS[name].is_met(figures)
        all_met &= met
        label = name if met else f"{name} (missed)"
        for measure, values in figures.items():
            print(f"| {label} | {measure} | {', '.join(f'{v:.3g}' for v in values)} |", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
