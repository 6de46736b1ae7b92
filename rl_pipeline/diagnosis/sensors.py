"""A record of what an agent has seen: the range of every number, and a sample of observations."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.contract import Observations, PartSpec
from rl_pipeline.envs.views import FEATURES

WATCHED_STEPS = 100_000  # later ones would add little, and pictures take time to compare
SAMPLE_ROWS = 2048
SAMPLE_NUMBERS = 2**22  # at most, which is about a hundred pictures
SMALLEST_PICTURE = 256  # numbers, where the env does not say that it is one
SAMPLE_PIECES = 8  # the fewest batches that the sample is drawn from


class SensorRecord:
    """The least and greatest value of each number in each part, over a run's first steps."""

    def __init__(self, parts: Mapping[str, PartSpec]) -> None:
        self.parts = {name: part for name, part in parts.items() if all(part.shape)}
        self.steps = 0
        self.low: dict[str, NDArray[Any]] = {}
        self.high: dict[str, NDArray[Any]] = {}
        self._pieces: list[Observations] = []
        numbers = sum(math.prod(part.shape) for part in self.parts.values())
        self._room = min(SAMPLE_ROWS, SAMPLE_NUMBERS // max(numbers, 1) + SAMPLE_PIECES)
        self._piece_size = self._room // SAMPLE_PIECES

    def add(self, observations: Observations, size: int) -> None:
        """Each part is [size, ...]."""
        if self.steps >= WATCHED_STEPS or not size:
            return
        self.steps += size
        for name in self.parts:
            low = observations[name].min(axis=0)
            high = observations[name].max(axis=0)
            self.low[name] = np.minimum(self.low.get(name, low), low)
            self.high[name] = np.maximum(self.high.get(name, high), high)
        if self._room > 0:
            rows = np.linspace(0, size - 1, min(size, self._piece_size), dtype=np.int64)
            self._pieces.append({name: observations[name][rows] for name in self.parts})
            self._room -= len(rows)

    @property
    def sample(self) -> Observations:
        """There must have been some steps."""
        return {name: np.concatenate([each[name] for each in self._pieces]) for name in self.parts}

    def is_constant(self, name: str) -> NDArray[np.bool_]:
        """For each of the part's numbers."""
        return np.asarray(self.low[name] == self.high[name])

    def is_picture(self, name: str) -> bool:
        part = self.parts[name]
        if part.is_buffer or len(part.shape) < 2:
            return False
        is_large = len(part.shape) > 2 and math.prod(part.shape) >= SMALLEST_PICTURE
        return part.dtype == "uint8" or part.layout is not None or is_large

    def title(self, name: str) -> str:
        """The sensor's own name, where the env gives one that tells it from the others."""
        label = self.parts[name].label
        labels = [part.label for part in self.parts.values()]
        if not label or name in (label, FEATURES):
            return name
        return label if labels.count(label) == 1 else f"{label} ({name})"
