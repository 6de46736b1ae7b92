"""Random tracks: an island with lakes, walls and mud, that can always be finished."""

import math

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race.track import (
    GENERATED,
    GROUND,
    MUD,
    WALL,
    WATER,
    Cell,
    Track,
    cells_where,
    connected,
    drivable,
)

CHECKPOINTS = 5
LEG_METRES = (5.0, 14.0)  # the shortest and longest straight line between checkpoints


def generate_track(rng: np.random.Generator) -> Track:
    while True:  # most islands have room for a course
        if track := _lay_course(_island(rng), rng):
            return track


def _island(rng: np.random.Generator) -> NDArray[np.int8]:
    width, height = rng.integers(20, 27), rng.integers(15, 21)
    cells = np.full((width, height), WATER, np.int8)
    cells[1:-1, 1:-1] = GROUND
    x, z = np.indices(cells.shape)

    def random_cell() -> tuple[int, int]:
        return int(rng.integers(1, width - 1)), int(rng.integers(1, height - 1))

    for _ in range(rng.integers(2, 5)):
        left, bottom = random_cell()
        patch = cells[left : left + 2, bottom : bottom + 2]
        patch[patch == GROUND] = MUD
    for _ in range(rng.integers(3, 8)):
        (middle_x, middle_z), radii = random_cell(), rng.uniform(0.8, 3.5, size=2)
        cells[np.hypot((x - middle_x) / radii[0], (z - middle_z) / radii[1]) <= 1] = WATER
    for _ in range(rng.integers(0, 4)):
        (left, bottom), size = random_cell(), rng.permutation([1, int(rng.integers(2, 5))])
        patch = cells[left : left + size[0], bottom : bottom + size[1]]
        patch[patch != WATER] = WALL
    return cells


def _lay_course(cells: NDArray[np.int8], rng: np.random.Generator) -> Track | None:
    """Starts and checkpoints go on open ground, all on one connected piece of land."""
    around = np.lib.stride_tricks.sliding_window_view(np.pad(cells == GROUND, 1), (3, 3))
    open_ground = cells_where(np.asarray(around.all(axis=(2, 3))))
    if not open_ground:
        return None
    course: list[Cell] = [sorted(open_ground)[rng.integers(len(open_ground))]]
    reachable = sorted(open_ground & connected(course[0], drivable(cells)))
    shortest, longest = LEG_METRES
    for _ in range(CHECKPOINTS):
        places = [
            cell
            for cell in reachable
            if shortest <= math.dist(cell, course[-1]) <= longest
            and all(math.dist(cell, earlier) >= 3 for earlier in course)
        ]
        if not places:
            return None
        course.append(places[rng.integers(len(places))])
    x, z = course[0]
    return Track(GENERATED, cells, [(x, z), (x + 1, z), (x, z + 1), (x + 1, z + 1)], course[1:])
