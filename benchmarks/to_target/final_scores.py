"""Whether the defaults under env=unity end with as good a score as plain PPO does.

    python benchmarks/to_target/final_scores.py [TASK ...]

A score is the mean of the last training episodes. Nothing is timed.
"""

import sys
from collections.abc import Sequence

from tasks import TASKS
from trials import Trial, run

SEEDS = range(100, 103)
BUDGET = 200_000
STEPS_AN_AGENT = 30_000  # which shortens only the task with one agent
PLAIN_PPO = (
    "algo.collect.n_sample=4096",
    "algo.collect.gae_lambda=0.95",
    "algo.collect.value_lambda=null",
    "algo.learn.batch_size=256",
    "algo.learn.epoch_per_collect=3",
    "algo.learn.learning_rate={start:3e-4,end:0}",
    "algo.learn.reused_rollouts=0",
    "algo.learn.target_kl=null",
    "algo.learn.recompute_adv=false",
    "algo.learn.centre_values=false",
    "algo.learn.adv_norm=minibatch",
    "model.initial_log_std=0",
)


def final_score(task: str, seed: int, overrides: Sequence[str]) -> float:
    budget = min(BUDGET, STEPS_AN_AGENT * TASKS[task].agents)
    trial = Trial(task, seed, "ours", budget)
    return run(trial, [f"max_env_step={budget}", *overrides], until=["spent"])["spent"]["score"]


def cell(task: str, overrides: Sequence[str]) -> str:
    return ", ".join(f"{final_score(task, seed, overrides):.4g}" for seed in SEEDS)


def main(names: list[str]) -> None:
    print("| Task | The defaults | Plain PPO |\n|---|---|---|")
    for task in names or TASKS:
        print(f"| {task} | {cell(task, ())} | {cell(task, PLAIN_PPO)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
