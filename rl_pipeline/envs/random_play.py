"""Choosing actions at random, among those that are allowed."""

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.contract import Actions, ActionSpec


def random_actions(
    spec: ActionSpec, agents: int, mask: NDArray[np.bool_] | None, random: np.random.Generator
) -> Actions:
    continuous = random.uniform(-1, 1, (agents, spec.continuous)).astype(np.float32)
    merits = random.random((agents, sum(spec.branches))) + (0 if mask is None else mask)
    discrete = np.empty((agents, len(spec.branches)), np.int64)
    start = 0
    for branch, size in enumerate(spec.branches):
        discrete[:, branch] = merits[:, start : start + size].argmax(axis=1)
        start += size
    return Actions(continuous, discrete)
