"""How the rate grows with the number of builds, when each takes 10 ms over a step.

python benchmarks/unity_builds.py

Whole training runs, updates included, against the tests' stand-in player. Leave the machine idle.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from learning import train

REPEATS = 3
SETTINGS = ["env=unity", "env.evaluator_env_num=0", "max_env_step=8192"]


def main() -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from builds import Build

    rates: dict[int, list[float]] = {1: [], 4: []}
    with tempfile.TemporaryDirectory() as folder:
        build = Build("signal", Path(folder, "build"), delay=0.01)
        for _ in range(REPEATS):
            for builds, seen in rates.items():
                summary, _ = train(*SETTINGS, build.word, f"env.collector_env_num={builds}")
                seen.append(summary["steps_per_second"])
    for builds, seen in rates.items():
        print(f"{builds} of them: {', '.join(f'{rate:,.0f}' for rate in seen)} steps/s")
    print(f"Ratio of the medians: {statistics.median(rates[4]) / statistics.median(rates[1]):.2f}")


if __name__ == "__main__":
    main()
