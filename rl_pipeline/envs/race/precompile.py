"""Compiling the simulator in a process of its own, while the run compiles its policy.

Run as a module, it plays one reset, which leaves the kernels in the cache.
"""

import logging
import subprocess
import sys
import threading
from functools import cache

from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.race.simulator import Simulator

logger = logging.getLogger(__name__)


@cache
def start_compiling(measures_route: bool) -> threading.Thread:
    """The thread ends with that process. The setting changes the kernels' types."""
    thread = threading.Thread(target=_run_this_module, args=[measures_route], daemon=True)
    thread.start()
    return thread


def _run_this_module(measures_route: bool) -> None:
    command = [sys.executable, "-m", __name__, str(measures_route)]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if ended.returncode:  # the run then compiles it itself, and meets any fault that is not chance
        logger.debug(f"Compiling the simulator aside failed: {ended.stderr!r}")


if __name__ == "__main__":
    Simulator(1, RaceSettings.model_validate({"measure_route": sys.argv[1]})).reset(0)
