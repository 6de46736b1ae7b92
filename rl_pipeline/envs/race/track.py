"""Tracks, and the text files that describe them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.files import read_text
from rl_pipeline.config.race_schema import GENERATED

BUNDLED_DIR = Path(__file__).with_name("tracks")
MAX_SIDE = 512  # cells; a racer at top speed crosses 300 within the default time limit

GROUND, WATER, WALL, MUD = range(4)
CHECKPOINT_MARKS = "123456789"
CELL_OF_MARK = {"~": WATER, "#": WALL, "m": MUD} | dict.fromkeys(".s?" + CHECKPOINT_MARKS, GROUND)

Cell = tuple[int, int]  # (x, z), with z = 0 the southernmost row


@dataclass(frozen=True)
class Track:
    """A grid of terrain, with its starts and its checkpoints."""

    name: str
    cells: NDArray[np.int8]  # [x, z]
    starts: list[Cell]
    checkpoints: list[Cell]  # in racing order
    boxes: list[Cell]

    def mud_pits(self) -> list[NDArray[np.float64]]:
        """The middle of each patch of mud, in metres."""
        left = cells_where(self.cells == MUD)
        pits = []
        while left:
            patch = connected(min(left), left)
            pits.append(np.mean(sorted(patch), axis=0) + 0.5)
            left -= patch
        return pits


def cells_where(chosen: NDArray[np.bool_]) -> set[Cell]:
    return {(x, z) for x, z in np.argwhere(chosen).tolist()}


def drivable(cells: NDArray[np.int8]) -> set[Cell]:
    return cells_where((cells == GROUND) | (cells == MUD))


def connected(origin: Cell, cells: set[Cell]) -> set[Cell]:
    """Those of `cells` that can be reached from `origin` without cutting a corner."""
    reached = {origin}
    frontier = [origin]
    while frontier:
        x, z = frontier.pop()
        for neighbour in ((x + 1, z), (x - 1, z), (x, z + 1), (x, z - 1)):
            if neighbour in cells and neighbour not in reached:
                reached.add(neighbour)
                frontier.append(neighbour)
    return reached


def load_track(name_or_path: str) -> Track:
    bundled = {path.stem: path for path in BUNDLED_DIR.glob("*.txt")}
    path = bundled.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        if path.is_absolute():
            raise UserError(f"env.tracks: there is no track file {path}.")
        advice = suggest(name_or_path, [*bundled, GENERATED])
        raise UserError(f"env.tracks: {name_or_path} is not a bundled track or a file. {advice}")
    # A user's island.txt must not share its results with the bundled island.
    name = path.name if name_or_path not in bundled else name_or_path
    return parse_track(read_text(path), name, source=str(path))


def parse_track(text: str, name: str, source: str) -> Track:
    rows = [
        (number, line.rstrip())
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip() and not line.lstrip().startswith(";")
    ]
    width = max((len(line) for _, line in rows), default=0)
    if max(width, len(rows)) > MAX_SIDE:
        raise UserError(f"{source}: {width} x {len(rows)} cells is over the limit of {MAX_SIDE}.")

    cells = np.full((width, len(rows)), WATER, np.int8)  # short rows end in water
    starts: list[Cell] = []
    boxes: list[Cell] = []
    checkpoints: dict[int, Cell] = {}
    for z, (number, line) in zip(reversed(range(len(rows))), rows, strict=True):
        for x, character in enumerate(line):
            mark = character.lower()
            where = f"{source}, line {number}, column {x + 1}"
            if mark not in CELL_OF_MARK:
                raise UserError(f"{where}: {character!r} is not one of . ~ # m S ? or 1 to 9.")
            cells[x, z] = CELL_OF_MARK[mark]
            if mark == "s":
                starts.append((x, z))
            elif mark == "?":
                boxes.append((x, z))
            elif mark in CHECKPOINT_MARKS:
                if int(mark) in checkpoints:
                    raise UserError(f"{where}: checkpoint {mark} appears twice.")
                checkpoints[int(mark)] = (x, z)

    if not starts:
        raise UserError(f"{source}: the track has no start. Mark at least one cell S.")
    for number in range(1, max(checkpoints, default=1) + 1):
        if number not in checkpoints:
            raise UserError(f"{source}: checkpoint {number} is missing. Number them from 1 up.")
    reachable = connected(checkpoints[1], drivable(cells))
    if not reachable.issuperset(starts):
        raise UserError(f"{source}: checkpoint 1 cannot be reached from every start.")
    for number, cell in sorted(checkpoints.items()):
        if cell not in reachable:
            raise UserError(f"{source}: checkpoint {number} cannot be reached.")
    return Track(name, cells, starts, [cell for _, cell in sorted(checkpoints.items())], boxes)
