"""Third-party envs, trained from the command line alone: python benchmarks/any_env.py [CHECK ...]

It needs `pip install highway-env gymnasium-robotics`.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import fmean

import gymnasium
from five_seeds import LEAN, Check, main, train

MINIGRID = f"env=minigrid env.env_id=MiniGrid-DoorKey-5x5-v0 {LEAN}"
HIGHWAY_ID = "highway_env:highway-fast-v0"
HIGHWAY = (
    f"env=gym env.env_id={HIGHWAY_ID} max_env_step=4096 algo.collect.n_sample=256 {LEAN}"
    " algo.collect.discount_factor=0.8 algo.learn.learning_rate=1e-3 env.evaluator_env_num=0"
    " eval.every_env_steps=0"
)
MAZE = (
    f"env=gym env.env_id=gymnasium_robotics:PointMaze_Open-v3 max_env_step=60_000 {LEAN}"
    " env.kwargs.continuing_task=false env.score=success_rate env.n_evaluator_episode=50"
    " eval.every_env_steps=0 reward.weights.distance=-1"
    " reward.terms.distance={field:achieved_goal,minus:desired_goal,measure:norm,kind:potential}"
)


def measured(overrides: str, name: str, folder: Path, seed: int) -> dict[str, float]:
    return {name: train(folder, seed, overrides)[name]}


def highway(folder: Path, seed: int) -> dict[str, float]:
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(HIGHWAY_ID))
    env.reset(seed=seed)
    env.action_space.seed(seed)
    while len(env.return_queue) < 20:
        *_, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()
    return {"score": train(folder, seed, HIGHWAY)["score_mean"], "random": fmean(env.return_queue)}


CHECKS = {
    "minigrid": Check(
        partial(measured, MINIGRID, "score_mean"), lambda each: min(each["score_mean"]) >= 0.9
    ),
    "highway": Check(highway, lambda each: min(each["score"]) > 1.5 * fmean(each["random"])),
    "maze": Check(
        partial(measured, MAZE, "success_rate"), lambda each: min(each["success_rate"]) > 0.9
    ),
}

if __name__ == "__main__":
    sys.exit(main(CHECKS, sys.argv[1:]))
