"""Compiled statistics, since NumPy's overhead on a small batch is a good part of an A2C update."""

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.utils.compiling import jit


@jit(
    "UniTuple(f8, 2)(f4[::1])",
    nogil=True,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz"},
)
def mean_and_variance(values: NDArray[np.float32]) -> tuple[float, float]:
    count = max(len(values), 1)
    mean = 0.0
    for value in values:
        mean += value
    mean /= count
    squares = 0.0
    for value in values:
        squares += (value - mean) ** 2
    return mean, squares / count
