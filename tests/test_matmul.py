"""The fused backend's matrix product against NumPy's. It checks no bounds, so these tests do."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from rl_pipeline.backends.fused.arrays import OPTIONS
from rl_pipeline.backends.fused.matmul import BUFFER_FLOATS, Matrix, add_product

MARGIN = 100
SIDES = (1, 2, 5, 6, 8, 9, 16, 17, 31, 32, 48, 65, 130, 530)


@numba.njit(**OPTIONS)
def multiply(out, a, b, buffer, has_same_b):
    add_product(out, a, b, buffer, has_same_b)


def dense(matrix):
    return matrix.data[matrix.rows[:, None] + matrix.columns]


def random_matrix(rng, height, width):
    """By rows, by columns or scattered. Whole numbers make sums exact, and NaN lies around them."""
    rows, columns = np.arange(height) * (width + rng.choice([0, 3])), np.arange(width)
    kind = rng.choice(["by rows", "by columns", "scattered"])
    if kind == "by columns":
        rows, columns = np.arange(height), np.arange(width) * (height + rng.choice([0, 3]))
    elif kind == "scattered":
        rows, columns = rng.permutation(rows), rng.permutation(columns)
    data = np.full(rows.max() + columns.max() + 2 * MARGIN, np.nan, np.float32)
    data[MARGIN + rows[:, None] + columns] = rng.integers(-4, 5, (height, width))
    return Matrix(data, MARGIN + rows, columns)


@pytest.mark.parametrize("seed", range(10))
def test_it_adds_the_product_and_touches_nothing_else(seed):
    rng = np.random.default_rng(seed)
    for height, depth, width in rng.choice(SIDES, (20, 3)):
        out = random_matrix(rng, height, width)
        b = random_matrix(rng, depth, width)
        np.nan_to_num(out.data, copy=False, nan=0.5)
        expected = Matrix(out.data.copy(), out.rows, out.columns)
        buffer = np.full(BUFFER_FLOATS + MARGIN, np.nan, np.float32)
        for has_same_b in (False, True):
            a = random_matrix(rng, height, depth)
            expected.data[out.rows[:, None] + out.columns] += dense(a) @ dense(b)
            multiply(out, a, b, buffer, has_same_b)
            assert np.array_equal(out.data, expected.data)
        assert np.isnan(buffer[BUFFER_FLOATS:]).all()


@pytest.mark.parametrize("width", [3, 32])
def test_overlapping_windows_get_their_sum(width):
    def ones(rows, columns):
        return Matrix(np.ones(1, np.float32), np.zeros(rows, int), np.zeros(columns, int))

    out = Matrix(np.zeros(width + 19, np.float32), np.arange(20), np.arange(width))
    multiply(out, ones(20, 1), ones(1, width), np.zeros(BUFFER_FLOATS, np.float32), False)
    assert out.data.tolist() == np.convolve(np.ones(20), np.ones(width)).tolist()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86's features")
def test_it_is_right_with_the_smaller_tile_and_no_wide_vectors():
    oldest = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    script = (
        "import test_matmul as t; from rl_pipeline.backends.fused.tiles import LANES;"
        "t.test_it_adds_the_product_and_touches_nothing_else(0); print(LANES)"
    )
    environment = os.environ | oldest | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.split() == [b"8"], done.stderr
