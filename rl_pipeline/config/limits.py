"""Limits far above real use. Past one comes a quick refusal, not an out-of-memory kill."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from rl_pipeline.config.errors import UserError

CORES_VARIABLE = "RL_PIPELINE_CORES"  # a sweep gives each job its share in this
GPU_VARIABLE = "RL_PIPELINE_GPU"  # and in this a number, by which it takes its turn of the GPUs
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
MEGABYTE = 2**20
TEXT_FILE_BYTES = 4 * MEGABYTE
MESSAGE_BYTES = 512 * MEGABYTE  # from a Unity game, in one step
SWEEP_JOBS = 10_000
MOST_COPIES = 65_536
MOST_EPISODES = 10_000_000
LONGEST_WINDOW = 4096  # frames in a stack, actions in a chunk, steps in a sequence
LONGEST_WAIT = 1_000_000  # seconds, for another process of the run
LARGEST_MEMORY = 8192
MOST_THREADS = MOST_LAYERS = 1024
LARGEST_INT32 = 2**31 - 1  # Unity's and the emulator's settings are 32-bit
NESTING = 32  # levels of lists and sections
CONFIG_VALUES = 100_000  # in one file, with YAML's aliases written out
MEMORY_SHARE = 0.5  # of the machine's, for any one thing


def usable_cores() -> int:
    if os.environ.get(CORES_VARIABLE, "").isdecimal():
        return max(int(os.environ[CORES_VARIABLE]), 1)
    if hasattr(os, "sched_getaffinity"):  # which a cluster's share of a machine shows in
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _memory_bytes() -> int:
    import psutil  # here, so that checking a config does not wait for it

    limit = CONTAINER_LIMIT.read_text().strip() if os.access(CONTAINER_LIMIT, os.R_OK) else ""
    total = psutil.virtual_memory().total
    return min(int(limit), total) if limit.isdecimal() else total


def require_memory(size: float, what: str, advice: str) -> None:
    if size > (allowed := MEMORY_SHARE * _memory_bytes()):
        raise UserError(
            f"{what} would take {size / 2**30:,.1f} GB, over the limit of {allowed / 2**30:.1f} GB,"
            f" which is half of this machine's memory. {advice}"
        )


def require_modest(content: Any, source: str) -> None:
    """Of nested lists and dicts."""
    level = [content]
    seen = 0
    for _ in range(NESTING):
        holders = [each for each in level if isinstance(each, dict | list | tuple)]
        seen += sum(map(len, holders))
        if seen > CONFIG_VALUES:
            raise UserError(f"{source} holds more than the limit of {CONFIG_VALUES:,} values.")
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise UserError(f"{source} is nested deeper than the limit of {NESTING} levels.")
