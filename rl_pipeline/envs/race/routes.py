"""The shortest way over a track's drivable cells."""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race.track import GROUND, MUD
from rl_pipeline.utils.compiling import jit


@jit(_nrt=False)
def can_step(cells: NDArray[np.int8], x: int, z: int, dx: int, dz: int) -> bool:
    """To a neighbouring cell, without cutting a corner."""
    if not (0 <= x + dx < cells.shape[0] and 0 <= z + dz < cells.shape[1]):
        return False
    for cell in (cells[x + dx, z + dz], cells[x + dx, z], cells[x, z + dz]):
        if cell != GROUND and cell != MUD:
            return False
    return True


@jit()
def distances_to(cells: NDArray[np.int8], goal_x: int, goal_z: int) -> NDArray[np.float64]:
    """[x, z] metres from each cell's middle to the goal's, by Dijkstra's algorithm."""
    distances = np.full(cells.shape, np.inf)
    distances[goal_x, goal_z] = 0.0
    frontier = [(0.0, goal_x, goal_z)]
    while frontier:
        distance, x, z = heapq.heappop(frontier)
        for dx in range(-1, 2):
            for dz in range(-1, 2):
                further = distance + math.hypot(dx, dz)
                if can_step(cells, x, z, dx, dz) and further < distances[x + dx, z + dz] - 1e-9:
                    distances[x + dx, z + dz] = further
                    heapq.heappush(frontier, (further, x + dx, z + dz))
    return distances
