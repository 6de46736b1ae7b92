"""Compiling the simulator in a process of its own, while the run compiles its policy.

Run as a module, it plays one reset, which leaves the kernels in the cache. If it fails, the run
compiles them itself, and so meets any fault that was not chance.
"""

import atexit
import subprocess
import sys
from functools import cache
from subprocess import DEVNULL

from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.race.simulator import Simulator


@cache
def start_compiling(measures_route: bool) -> subprocess.Popen[bytes]:
    """The setting changes the kernels' types. -P keeps the user's folder off its path."""
    command = [sys.executable, "-P", "-m", __name__, str(measures_route)]
    process = subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    atexit.register(process.kill)
    return process


if __name__ == "__main__":
    Simulator(1, RaceSettings.model_validate({"measure_route": sys.argv[1]})).reset(0)
