"""Train with learnt rewards, cloning and attention on five seeds, and print what was learnt.

    python benchmarks/signals.py [NAME ...]

Every score is the best policy's, on fresh episodes. The exit status is 1 if a goal is missed.
"""

import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from five_seeds import LEAN, Check, main, run_program, train

SOLVED = 0.9
TEACHERS = tempfile.TemporaryDirectory()
# A run stops once its last 100 episodes have solved it, with a margin.
DOORKEY = (
    f"env=gym env.env_id=minigrid.envs:DoorKeyEnv env.kwargs.size=10 max_env_step=800_000 {LEAN}"
    " env.wrappers=[minigrid.wrappers.ImgObsWrapper,gymnasium.wrappers.FlattenObservation]"
    " eval.deterministic=false"
    " env.evaluator_env_num=0 env.n_evaluator_episode=100 eval.every_env_steps=20_000"
    " env.stop_value=0.94"
)
RACE = f"env=unity_race {LEAN}"
BEACONS = (
    f"env=gym env.env_id=entity_envs:Beacons-v0 env.max_entities=10 max_env_step=40_000 {LEAN}"
    " algo.learn.epoch_per_collect=4 algo.learn.batch_size=128 env.n_evaluator_episode=500"
    " algo.learn.learning_rate={start:1e-3,end:0}"
)


@cache
def teacher(overrides: str, episodes: int) -> tuple[float, Path]:
    """The score of a policy that is trained once, and a recording of its play."""
    run = Path(tempfile.mkdtemp(dir=TEACHERS.name))
    score = train(run, 0, overrides)["score_mean"]
    demos = run / "demos.npz"
    words = (f"env.n_evaluator_episode={episodes}", "env.evaluator_env_num=4")
    run_program("record", run, "--trust", "--out", demos, *words)
    return score, demos


def doorkey(words: str, folder: Path, seed: int) -> dict[str, float]:
    if words.endswith("demos"):
        words += f"={teacher(f'{DOORKEY} reward=curiosity', 20)[1]}"
    result = train(folder, seed, DOORKEY, words)
    return {"score": result["score_mean"], "thousand steps": result["env_steps"] // 1000}


def race_sparse(folder: Path, seed: int) -> dict[str, float]:
    scores = {}
    for signal in ("none", "curiosity", "rnd"):
        words = [] if signal == "none" else [f"reward.{signal}=true"]
        result = train(folder / signal, seed, f"{RACE} reward=race_sparse", *words)
        scores[signal] = result["score_mean"]
    return scores


def race_gail(folder: Path, seed: int) -> dict[str, float]:
    taught, demos = teacher(RACE, 100)
    words = f"{RACE} reward=gail reward.weights.env=0"
    score = train(folder, seed, words, f"reward.gail.demos={demos}")["score_mean"]
    return {"score": score, "% of the teacher's": 100 * score / taught}


def beacons(folder: Path, seed: int) -> dict[str, float]:
    return {
        kind: train(folder / kind, seed, BEACONS, f"model.entity_encoder={kind}")["score_mean"]
        for kind in ("attention", "flat")
    }


def solved(scores: Sequence[float]) -> int:
    return sum(score >= SOLVED for score in scores)


CHECKS = {
    "doorkey_ppo": Check(partial(doorkey, "reward=env"), lambda each: solved(each["score"]) <= 1),
    **{
        f"doorkey_{name}": Check(partial(doorkey, words), lambda each: solved(each["score"]) == 5)
        for name, words in {
            "curiosity": "reward=curiosity",
            "rnd": "reward=rnd",
            "gail": "reward.gail.demos",
            "cloning": "cloning.demos",
        }.items()
    },
    "race_sparse": Check(race_sparse, lambda each: True),  # which is only reported
    "race_gail": Check(race_gail, lambda each: min(each["% of the teacher's"]) >= 90),
    "beacons": Check(
        beacons, lambda each: (solved(each["attention"]), solved(each["flat"])) == (5, 0)
    ),
}

if __name__ == "__main__":
    sys.exit(main(CHECKS, sys.argv[1:]))
