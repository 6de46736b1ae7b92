"""How much of the time a game that takes 10 ms a step is busy, with and without `threaded`.

    python benchmarks/busy_game.py

The scene has 32 agents with 200 floats each. The network has three layers of 512, and the other
settings are mlagents-learn's defaults. Leave the machine idle. The exit status is 1 if the goal is
missed.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import yaml
from five_seeds import run_program
from replay_player import AGENTS
from speed import replay_build

STEP_SECONDS = 0.01
ROLLOUT = 10_240
REPEATS = 3
GOAL = 0.8


def busy_share(threaded: bool) -> float:
    """By the clock, over eight updates with their checkpoints, and an export."""
    behavior = {
        "network_settings": {"hidden_units": 512, "num_layers": 3},
        "max_steps": 11 * ROLLOUT,
        "summary_freq": ROLLOUT,
        "checkpoint_interval": 6 * ROLLOUT,
        "threaded": threaded,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (file := folder / "trainer.yaml").write_text(yaml.safe_dump({"default_settings": behavior}))
        flags = [f"--env={replay_build(folder)}", f"--results-dir={folder}", "log.curves=false"]
        run_program("learn", file, *flags, "--env-args", "--step-seconds", STEP_SECONDS)
        rows = (folder / "ppo" / "metrics.jsonl").read_text("utf-8").splitlines()
    first, *_, last, _, _ = map(json.loads, rows)  # the last update has nothing to overlap with
    steps, seconds = (last[key] - first[key] for key in ("env_steps", "time/elapsed"))
    return STEP_SECONDS * steps / AGENTS / seconds


def main() -> int:
    shares = [(busy_share(False), busy_share(True)) for _ in range(REPEATS)]
    for label, seen in zip(("false", "true"), zip(*shares, strict=True), strict=True):
        print(f"threaded: {label}  {', '.join(f'{share:.1%}' for share in seen)}")
    return 0 if median(threaded for _, threaded in shares) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
