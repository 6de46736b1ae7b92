"""Settings that change over a run."""

import sys
from typing import NamedTuple

from rl_pipeline.config.schedules import CountSchedule, Schedule


class Progress(NamedTuple):
    """How far the run had come before the present rollout."""

    fraction: float  # of max_env_step, from 0 to 1
    updates: int


START = Progress(0.0, 0)
END = Progress(1.0, sys.maxsize)


def value_at(setting: float | Schedule, progress: Progress) -> float:
    if not isinstance(setting, Schedule):
        return setting
    if setting.decay is not None:
        return max(setting.start * setting.decay**progress.updates, setting.end, key=abs)
    share = min(progress.updates / setting.updates, 1) if setting.updates else progress.fraction
    return setting.start + (setting.end - setting.start) * share


def count_at(setting: int | CountSchedule, progress: Progress) -> int:
    return round(value_at(setting, progress))


def batch_size_at(setting: int | CountSchedule | None, progress: Progress) -> int | None:
    """None stands for the whole rollout."""
    return None if setting is None else count_at(setting, progress)
