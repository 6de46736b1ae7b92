"""Random tracks that can always be finished, from open islands to mazes of causeways."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rl_pipeline.config.race_schema import GENERATED
from rl_pipeline.envs.race.routes import distances_to
from rl_pipeline.envs.race.track import GROUND, MUD, WALL, WATER, Cell, Track

Cells = NDArray[np.int8]

LEG_METRES = (4.0, 20.0)  # the shortest and longest straight line between checkpoints
LONGEST_COURSE = 110.0  # metres of driving
BOX_SPACING = 9.0  # metres of the route


@lru_cache(maxsize=4)  # every evaluation asks for the same ones again
def generate_tracks(seed: int, count: int) -> list[Track]:
    """From the easiest to the hardest."""
    rng = np.random.default_rng(seed)
    return [generate_track(rng, (index + 0.5) / count) for index in range(count)]


def generate_track(rng: Generator, difficulty: float) -> Track:
    """At 0 the way is nearly straight. Towards 1 it narrows, and leads away from the target."""
    is_open = rng.random() > 0.6 * math.sqrt(difficulty)
    make_land = _island if is_open else _pick(rng, _ring, _causeways, _road)
    while True:  # most maps have room for a course
        cells = np.full((rng.integers(20, 33), rng.integers(16, 26)), WATER, np.int8)
        make_land(cells, rng, difficulty)
        for _ in range(rng.integers(2, 4 + round(4 * difficulty)) if is_open else rng.integers(2)):
            _pick(rng, _lake, _lake, _barrier, _bay, _comb, _holes)(cells, rng, difficulty)
        for _ in range(rng.integers(5)):
            patch = _box(cells, _anywhere(cells, rng), *rng.integers(1, 4, 2))
            patch[patch == GROUND] = MUD
        cells[[0, -1]] = cells[:, [0, -1]] = WATER
        turned = np.ascontiguousarray(np.rot90(cells, int(rng.integers(4))))
        if track := _lay_course(turned, rng, difficulty):
            return track


def _pick(rng: Generator, *makers: Callable[..., None]) -> Callable[..., None]:
    return makers[rng.integers(len(makers))]


def _anywhere(cells: Cells, rng: Generator, margin: int = 2) -> NDArray[np.float64]:
    return rng.integers(margin, np.array(cells.shape) - margin).astype(float)


def _spread_out(cells: Cells, rng: Generator, count: Any, margin: int) -> list[NDArray[np.float64]]:
    points = [_anywhere(cells, rng, margin)]
    for _ in range(count - 1):
        tries = [_anywhere(cells, rng, margin) for _ in range(5)]
        points.append(max(tries, key=lambda new: min(math.dist(new, old) for old in points)))
    return points


def _box(cells: Cells, middle: NDArray[np.float64], width: int, height: int) -> Cells:
    x, z = max(round(middle[0]) - width // 2, 0), max(round(middle[1]) - height // 2, 0)
    return cells[x : x + width, z : z + height]


def _blob(
    cells: Cells, middle: NDArray[np.float64], radii: object, power: float
) -> NDArray[np.bool_]:
    """An ellipse at power 2, and nearly a rectangle at 8."""
    offsets = np.moveaxis(np.indices(cells.shape), 0, -1) - middle
    return (np.abs(offsets / np.asarray(radii)) ** power).sum(axis=-1) <= 1


def _line(
    cells: Cells, start: NDArray[np.float64], end: NDArray[np.float64], width: int, kind: int
) -> None:
    """In steps along one axis at a time, so that even a slanting one has no gaps at corners."""
    last = start
    for point in np.linspace(start, end, int(abs(end - start).sum()) + 2).round():
        for spot in (np.array([point[0], last[1]]), point):
            patch = _box(cells, spot, width, width)
            patch[(patch != WATER) | (kind == GROUND)] = kind
        last = point


def _way_width(rng: Generator, difficulty: float) -> int:
    return 1 if rng.random() < 0.3 * difficulty else int(rng.integers(2, 5))


def _hazard(rng: Generator) -> int:
    return WALL if rng.random() < 0.3 else WATER


# The land.


def _island(cells: Cells, rng: Generator, difficulty: float) -> None:
    middle = (np.array(cells.shape) - 1) / 2
    cells[_blob(cells, middle, middle, rng.choice([3, 8, 30]))] = GROUND


def _ring(cells: Cells, rng: Generator, difficulty: float) -> None:
    middle = (np.array(cells.shape) - 1) / 2
    power = rng.choice([2, 4, 30])
    cells[_blob(cells, middle, middle - 0.4, power)] = GROUND
    cells[_blob(cells, middle, middle - 0.6 - _way_width(rng, difficulty), power)] = _hazard(rng)


def _causeways(cells: Cells, rng: Generator, difficulty: float) -> None:
    middles = _spread_out(cells, rng, rng.integers(3, 6), margin=4)
    for middle in middles:
        cells[_blob(cells, middle, rng.uniform(2, 4.5, 2), rng.choice([2, 8]))] = GROUND
    _join(cells, middles, rng, difficulty)


def _road(cells: Cells, rng: Generator, difficulty: float) -> None:
    _join(cells, _spread_out(cells, rng, rng.integers(4, 8), margin=3), rng, difficulty)


def _join(
    cells: Cells, points: list[NDArray[np.float64]], rng: Generator, difficulty: float
) -> None:
    for start, end in zip(points, points[1:] + points[: rng.integers(2)], strict=False):
        width = _way_width(rng, difficulty)
        corner = np.array([start[0], end[1]]) if width == 1 or rng.random() < 0.7 else start
        _line(cells, start, corner, width, GROUND)
        _line(cells, corner, end, width, GROUND)


# What gets in the way.


def _lake(cells: Cells, rng: Generator, difficulty: float) -> None:
    radii = rng.uniform(0.8, 2.5 + 4 * difficulty, 2)
    cells[_blob(cells, _anywhere(cells, rng), radii, rng.choice([1.2, 2, 8]))] = WATER


def _heading(rng: Generator) -> NDArray[np.float64]:
    angle = rng.integers(4) * math.pi / 2 if rng.random() < 0.7 else rng.uniform(0, 2 * math.pi)
    return np.array([math.cos(angle), math.sin(angle)])


def _barrier(cells: Cells, rng: Generator, difficulty: float) -> None:
    middle = _anywhere(cells, rng)
    reach = _heading(rng) * rng.uniform(1, 4 + 8 * difficulty)
    _line(cells, middle - reach, middle + reach, int(rng.integers(1, 4)), _hazard(rng))


def _bay(cells: Cells, rng: Generator, difficulty: float) -> None:
    """A U or a V, which a racer that heads straight for its target drives into."""
    back = _anywhere(cells, rng, 4)
    out = _heading(rng)
    across = np.array([-out[1], out[0]])
    depth = rng.uniform(2, 3 + 5 * difficulty)
    mouth = rng.uniform(2.5, 5)
    kind = _hazard(rng)
    width = int(rng.integers(1, 3))
    floor = mouth * rng.integers(2)
    for side in (across, -across):
        _line(cells, back, back + floor * side, width, kind)
        _line(cells, back + floor * side, back + mouth * side + depth * out, width, kind)


def _comb(cells: Cells, rng: Generator, difficulty: float) -> None:
    """Teeth from one shore, or from both in turn."""
    width, height = cells.shape
    thickness = int(rng.integers(1, 4))
    kind = _hazard(rng)
    alternates = rng.integers(2)
    pitch = thickness + 1 + _way_width(rng, difficulty)
    first = rng.integers(3, width // 2)
    for tooth in range(rng.integers(2, 5)):
        length = round(height * rng.uniform(0.2, 0.35 + 0.4 * difficulty))
        rows = slice(-length, None) if alternates and tooth % 2 else slice(length)
        patch = cells[first + tooth * pitch : first + tooth * pitch + thickness, rows]
        patch[patch != WATER] = kind


def _holes(cells: Cells, rng: Generator, difficulty: float) -> None:
    kind = _hazard(rng)
    for _ in range(rng.integers(4, 8 + round(16 * difficulty))):
        patch = _box(cells, _anywhere(cells, rng), *rng.integers(1, 3, 2))
        patch[patch != WATER] = kind


def _lay_course(cells: Cells, rng: Generator, difficulty: float) -> Track | None:
    ground = cells == GROUND
    corners = np.argwhere(ground[:-1, :-1] & ground[1:, :-1] & ground[:-1, 1:] & ground[1:, 1:])
    if not len(corners):
        return None
    x, z = corners[rng.integers(len(corners))].tolist()
    course = [(x, z)]
    boxes = []
    length = 0.0
    grid = np.indices(cells.shape)
    is_free = ground.copy()
    for _ in range(rng.integers(4, 7)):
        by_road = distances_to(cells, *course[-1])
        straight = np.hypot(grid[0] - course[-1][0], grid[1] - course[-1][1])
        is_free &= straight >= LEG_METRES[0]
        detour = by_road / np.maximum(straight, 1)
        fits = is_free & (straight <= LEG_METRES[1]) & (detour <= 1.15 + 1.35 * difficulty)
        places = np.argwhere(fits & (length + by_road <= LONGEST_COURSE))
        if not len(places):
            return None
        odds = (by_road * detour ** (4 * difficulty))[tuple(places.T)]
        course.append(tuple(rng.choice(places, p=odds / odds.sum()).tolist()))
        length += by_road[course[-1]]
        boxes += _boxes_along(cells, by_road, course[-1], rng)
    starts = [(x, z), (x + 1, z), (x, z + 1), (x + 1, z + 1)]
    return Track(GENERATED, cells, starts, course[1:], sorted(set(boxes) - {*starts, *course}))


def _boxes_along(
    cells: Cells, by_road: NDArray[np.float64], end: Cell, rng: Generator
) -> list[Cell]:
    is_on_route = (by_road + distances_to(cells, *end) <= by_road[end] + 1) & (cells == GROUND)
    spots = np.arange(rng.uniform(2, 6), by_road[end], BOX_SPACING)
    choices = [np.argwhere(is_on_route & (abs(by_road - spot) <= 1)) for spot in spots]
    return [tuple(rng.choice(near).tolist()) for near in choices if len(near)]
