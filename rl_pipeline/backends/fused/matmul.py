"""One matrix product, which serves dense layers, convolutions and their gradients.

BLAS takes only evenly spaced rows and columns. Here tables say where they are, so the overlapping
windows of a picture are a matrix as they lie, with no copy. The method is that of Goto and van de
Geijn (2008): copy a block of B into narrow panels that stay in the cache, and sweep A over them.
"""

from typing import NamedTuple

import numpy as np

from rl_pipeline.backends.fused.arrays import Floats, Integers, compiled, fill, span
from rl_pipeline.backends.fused.tiles import (
    LANES,
    TILE_ROWS,
    TILE_WIDTH,
    add_narrow_tile,
    add_wide_tile,
    copy_vector,
    transpose_square,
)

PANEL_FLOATS = 65_536  # in all of a block's panels
PANEL_DEPTH = 512  # rows of B
ROWS_PER_SWEEP = 16 * TILE_ROWS  # of A, which stay in the cache from one panel to the next
TILE_FLOATS = TILE_ROWS * TILE_WIDTH
BUFFER_FLOATS = PANEL_FLOATS + TILE_FLOATS
ROWS_OF_A_TILE = np.arange(TILE_ROWS, dtype=np.int64) * TILE_WIDTH


class Matrix(NamedTuple):
    """The matrix whose element (i, j) is `data[rows[i] + columns[j]]`."""

    data: Floats
    rows: Integers
    columns: Integers


@compiled
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.columns, matrix.rows)


@compiled
def add_product(out: Matrix, a: Matrix, b: Matrix, buffer: Floats, has_same_b: bool) -> None:
    """out += a @ b. Where elements of `out` share a place, that place gets their sum.

    `has_same_b` says that the last product in this buffer was with `b` too, which saves copying it.
    """
    depth = min(len(b.rows), PANEL_DEPTH)
    width = PANEL_FLOATS // (depth * TILE_WIDTH) * TILE_WIDTH
    is_packed = has_same_b and len(b.rows) <= depth and len(b.columns) <= width
    for top in range(0, len(b.rows), depth):
        b_rows = span(b.rows, top, depth)
        a_columns = span(a.columns, top, depth)
        for left in range(0, len(b.columns), width):
            if not is_packed:
                _pack(Matrix(b.data, b_rows, span(b.columns, left, width)), buffer)
            block = Matrix(out.data, out.rows, span(out.columns, left, width))
            _sweep(block, Matrix(a.data, a.rows, a_columns), buffer)


@compiled
def _are_adjacent(offsets: Integers) -> bool:
    gaps = 0
    for at in range(len(offsets)):
        gaps |= offsets[at] - offsets[0] - at
    return gaps == 0


@compiled
def _pack(b: Matrix, buffer: Floats) -> None:
    """Into panels of [rows, TILE_WIDTH], end to end. The last one's spare columns are ignored."""
    depth = len(b.rows)
    has_adjacent_rows = _are_adjacent(b.rows)
    for left in range(0, len(b.columns), LANES):
        columns = span(b.columns, left, LANES)
        start = left // TILE_WIDTH * TILE_WIDTH * depth + left % TILE_WIDTH
        done = 0  # rows
        if len(columns) == LANES and _are_adjacent(columns):
            done = depth
            for row in range(depth):
                copy_vector(b.data, b.rows[row] + columns[0], buffer, start + row * TILE_WIDTH)
        elif len(columns) == LANES and has_adjacent_rows:
            done = depth - depth % LANES
            for row in range(0, done, LANES):
                transpose_square(b.data, columns, b.rows[row], buffer, start + row * TILE_WIDTH)
        for row in range(done, depth):
            target = span(buffer, start + row * TILE_WIDTH, len(columns))
            for at in range(len(columns)):
                target[at] = b.data[np.uint64(b.rows[row] + columns[at])]


@compiled
def _sweep(out: Matrix, a: Matrix, buffer: Floats) -> None:
    """out += a @ the panels in the buffer."""
    depth = len(a.columns)
    tile = span(buffer, PANEL_FLOATS, TILE_FLOATS)
    for top in range(0, len(a.rows), ROWS_PER_SWEEP):
        for left in range(0, len(out.columns), TILE_WIDTH):
            panel = span(buffer, left * depth, TILE_WIDTH * depth)
            columns = span(out.columns, left, TILE_WIDTH)
            # If its rows are not whole vectors, a tile is worked out aside and then spread out.
            is_direct = len(columns) % LANES == 0 and _are_adjacent(columns)
            for row in range(top, min(top + ROWS_PER_SWEEP, len(a.rows)), TILE_ROWS):
                a_rows = span(a.rows, row, TILE_ROWS)
                out_rows = span(out.rows, row, TILE_ROWS)
                data, rows, start = out.data, out_rows, columns[0]
                if not is_direct:
                    fill(tile, 0.0)
                    data, rows, start = tile, ROWS_OF_A_TILE, 0
                if len(columns) > LANES:
                    add_wide_tile(a.data, a_rows, a.columns, panel, data, rows, start)
                else:
                    add_narrow_tile(a.data, a_rows, a.columns, panel, data, rows, start)
                if not is_direct:
                    _spread(Matrix(out.data, out_rows, columns), tile)


@compiled
def _spread(out: Matrix, tile: Floats) -> None:
    for column in range(len(out.columns)):
        for row in range(len(out.rows)):
            at = np.uint64(out.rows[row] + out.columns[column])
            out.data[at] += tile[row * TILE_WIDTH + column]
