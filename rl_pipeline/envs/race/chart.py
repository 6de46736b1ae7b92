"""A racer's own map of what it has seen in this race, and the shortest way across that map.

It is made from the game's fields alone. In an exported player it runs as plain Python.
"""

import heapq
import math
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 64  # cells. The map wraps round, and each entry says which 64 x 64 block it belongs to.
UNKNOWN, FREE, BLOCKED = range(3)
COMPASS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))  # N, NE ... NW
LOOK_AHEAD = (1, 2, 4, 7)  # cells along the way
FURTHEST_GOAL = 40  # cells; a target beyond this is planned towards
MOST_CELLS_SEARCHED = 1200
# Costs in tenths of a metre. What lies just behind a seen shore is most likely more water.
STRAIGHT = 10
DIAGONAL = 14
UNSEEN = 4
BESIDE_EDGE = 4
BEHIND_EDGE = 25
TURNING_BACK = 12


def compiled(kernel: Any) -> Any:
    is_carried = not __name__.startswith("rl_pipeline.")
    return kernel if is_carried else import_module("rl_pipeline.utils.compiling").jit()(kernel)


@compiled
def _block(x: int, z: int) -> int:
    return x // SIDE % 8 * 8 + z // SIDE % 8


@compiled
def _note(chart: NDArray[np.uint8], x: float, z: float, kind: int) -> None:
    cell_x, cell_z = math.floor(x), math.floor(z)
    chart[cell_x % SIDE, cell_z % SIDE] = 4 * _block(cell_x, cell_z) + kind


@compiled
def survey(
    charts: NDArray[np.uint8],  # [N, SIDE, SIDE]
    position: NDArray[np.float64],  # [N, 2]
    offsets: NDArray[np.float64],  # [N, cells, 2] of the grid round each racer...
    is_ground: NDArray[np.bool_],  # ...and [N, cells]
    ray_lengths: NDArray[np.float64],  # [N, 8]
    ray_is_clear: NDArray[np.bool_],
) -> None:
    for row in range(len(charts)):
        chart = charts[row]
        x = position[row, 0]
        z = position[row, 1]
        for ray in range(len(COMPASS)):
            dx, dz = COMPASS[ray]
            per_metre = 1 / math.hypot(dx, dz)
            length = ray_lengths[row, ray]
            for step in range(1, int(length * per_metre - 0.01) + 1):
                _note(chart, x + step * dx, z + step * dz, FREE)
            if not ray_is_clear[row, ray]:
                reach = length * per_metre + 1e-4
                _note(chart, x + reach * dx, z + reach * dz, BLOCKED)
        for cell in range(offsets.shape[1]):
            kind = FREE if is_ground[row, cell] else BLOCKED
            _note(chart, x + offsets[row, cell, 0], z + offsets[row, cell, 1], kind)


@compiled
def _kind(chart: NDArray[np.uint8], x: int, z: int) -> int:
    entry = int(chart[x % SIDE, z % SIDE])
    return entry % 4 if entry // 4 == _block(x, z) else UNKNOWN


@compiled
def _toll(chart: NDArray[np.uint8], x: int, z: int) -> int:
    """What entering a cell costs beyond the distance, or -1 if it cannot be entered."""
    kind = _kind(chart, x, z)
    edges = 0
    if kind == BLOCKED:
        return -1
    for dx, dz in COMPASS:
        edges += _kind(chart, x + dx, z + dz) == BLOCKED
    return BESIDE_EDGE * min(edges, 1) if kind == FREE else UNSEEN + BEHIND_EDGE * min(edges, 3)


@compiled
def _search(
    chart: NDArray[np.uint8], x: int, z: int, goal_x: int, goal_z: int, velocity: Any
) -> list[tuple[int, int]]:
    """A* in a window round the two. Gives the cells from the nearest to the goal back to (x, z)."""
    west = (x + goal_x - SIDE) // 2
    south = (z + goal_z - SIDE) // 2
    start = (x - west) * SIDE + z - south
    goal = (goal_x - west) * SIDE + goal_z - south
    cost = np.full(SIDE * SIDE, 1 << 30, np.int32)
    toll = np.full(SIDE * SIDE, -2, np.int16)
    parent = np.empty(SIDE * SIDE, np.int16)
    is_done = np.zeros(SIDE * SIDE, np.bool_)
    cost[start] = 0
    frontier = [start]
    best = start
    nearest = 1 << 30
    for _ in range(MOST_CELLS_SEARCHED):
        while frontier and is_done[frontier[0] % SIDE**2]:
            heapq.heappop(frontier)
        if not frontier or best == goal:
            break
        estimate, here = divmod(heapq.heappop(frontier), SIDE**2)
        so_far = int(cost[here])
        is_done[here] = True
        if estimate - so_far < nearest and here != start:
            best = here
            nearest = estimate - so_far
        if not (0 < here // SIDE < SIDE - 1 and 0 < here % SIDE < SIDE - 1):
            continue
        for dx, dz in COMPASS:
            there = here + dx * SIDE + dz
            if toll[there] == -2:
                toll[there] = _toll(chart, west + there // SIDE, south + there % SIDE)
        for dx, dz in COMPASS:
            there = here + dx * SIDE + dz
            if is_done[there] or toll[there] < 0:
                continue
            if dx and dz and min(toll[here + dx * SIDE], toll[here + dz]) < 0:
                continue  # no cutting corners
            total = so_far + (DIAGONAL if dx and dz else STRAIGHT) + int(toll[there])
            if here == start:  # so that it does not waver between two ways of nearly one length
                total += int(TURNING_BACK * max(-dx * velocity[0] - dz * velocity[1], 0.0) / 2)
            if total < cost[there]:
                cost[there] = total
                parent[there] = here
                across = abs(there // SIDE - goal // SIDE)
                along = abs(there % SIDE - goal % SIDE)
                left = (STRAIGHT + 2) * max(across, along) + UNSEEN * min(across, along)
                heapq.heappush(frontier, (total + left) * SIDE**2 + there)
    way = [best]
    while way[-1] != start:
        way.append(int(parent[way[-1]]))
    return [(west + cell // SIDE, south + cell % SIDE) for cell in way]


@compiled
def waypoints(
    charts: NDArray[np.uint8],
    position: NDArray[np.float64],
    velocity: NDArray[np.float64],
    target: NDArray[np.float64],  # relative
) -> NDArray[np.float64]:
    """[N, 4, 2] offsets to points on the way, each divided by how many cells ahead it is."""
    offsets = np.empty((len(charts), len(LOOK_AHEAD), 2))
    for row in range(len(charts)):
        x = position[row, 0]
        z = position[row, 1]
        to_x = target[row, 0]
        to_z = target[row, 1]
        shrink = FURTHEST_GOAL / max(abs(to_x), abs(to_z), FURTHEST_GOAL)
        goal_x, goal_z = math.floor(x + shrink * to_x), math.floor(z + shrink * to_z)
        way = _search(charts[row], math.floor(x), math.floor(z), goal_x, goal_z, velocity[row])
        for index, ahead in enumerate(LOOK_AHEAD):
            cell_x, cell_z = way[max(len(way) - 1 - ahead, 0)]
            offsets[row, index, 0] = (cell_x + 0.5 - x) / ahead
            offsets[row, index, 1] = (cell_z + 0.5 - z) / ahead
    return offsets
