"""How much of the time a game that takes 10 ms a step is busy, with and without `threaded`.

    python benchmarks/busy_game.py

The scene has 32 agents with 200 floats each. The network has three layers of 512, and the other
settings are mlagents-learn's defaults. Leave the machine idle. The exit status is 1 if the goal is
missed.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from speed import run_our_learn
from workloads import WORKLOADS

REPEATS = 3
GOAL = 0.8


def busy_share(threaded: bool) -> float:
    """By the clock, over nine updates with their checkpoints, and an export."""
    scene = WORKLOADS["slow"]._replace(threaded=threaded)
    with tempfile.TemporaryDirectory() as folder:
        measure = run_our_learn(scene, Path(folder), checkpoint_interval=6 * scene.rollout)
    return scene.step_seconds * measure.rate / scene.agents


def main() -> int:
    shares = [(busy_share(False), busy_share(True)) for _ in range(REPEATS)]
    for label, seen in zip(("false", "true"), zip(*shares, strict=True), strict=True):
        print(f"threaded: {label}  {', '.join(f'{share:.1%}' for share in seen)}")
    return 0 if median(threaded for _, threaded in shares) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
