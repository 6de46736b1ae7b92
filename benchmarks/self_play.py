"""Train by self-play and by POCA on five seeds, one run at a time, and print what was learnt.

    python benchmarks/self_play.py [NAME ...]

Connect Four's time is judged, so leave the machine idle. The exit status is 1 if a goal is missed.
"""

import sys
from pathlib import Path

import board_players
from five_seeds import Check, main, train
from scipy.stats import ttest_ind

GAMES = 1000  # on each side, against each scripted opponent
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


if __name__ == "__main__":
    sys.exit(main(CHECKS, sys.argv[1:]))
