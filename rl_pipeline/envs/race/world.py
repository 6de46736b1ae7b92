"""The simulator's state and constants, laid out as arrays that compiled code can use."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rl_pipeline.envs.race.track import WATER, Track

Record = Any  # one element of a structured array, which Numba reads by attribute
Records = NDArray[np.void]

Kernel = TypeVar("Kernel")


def compiled(kernel: Kernel) -> Kernel:
    """These allocate nothing, so Numba's reference counting is off: it took 70% of their time."""
    options: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}
    return cast(Kernel, njit(**options)(cast(Any, kernel)))


RACER = np.dtype(
    [
        *[(name, np.float64) for name in ("x", "z", "vx", "vz", "forward_x", "forward_z")],
        *[(name, np.float64) for name in ("respawn_x", "respawn_z")],
        ("respawn_ticks", np.int64),  # left to wait after a fall; 0 while racing
        ("passed", np.int64),  # checkpoints
        ("finished", np.bool_),
    ],
    align=True,
)
RACE = np.dtype(
    [
        ("turn", np.int64),  # its place in the round of tracks
        ("track", np.int64),
        ("ticks", np.int64),
        ("last_tick", np.int64),  # the time limit, or sooner once someone has finished
        ("random_state", np.uint64),
        ("over", np.bool_),
    ],
    align=True,
)


class Physics(NamedTuple):
    """`env.physics`, which conf/env/unity_race.yaml explains."""

    tick: float
    ticks_per_decision: int
    acceleration: float
    drag: float
    mud_acceleration: float
    mud_drag: float
    racer_radius: float
    checkpoint_radius: float
    start_jitter: float
    respawn_seconds: float
    time_limit: float
    finish_grace: float


class Atlas(NamedTuple):
    """Every track, padded to one size. Points are (x, z) in metres."""

    cells: NDArray[np.int8]  # [track, x, z]
    starts: NDArray[np.float64]  # [track, most, 2]
    start_count: NDArray[np.int64]  # [track]
    checkpoints: NDArray[np.float64]
    checkpoint_count: NDArray[np.int64]
    mud_pits: NDArray[np.float64]
    mud_pit_count: NDArray[np.int64]


def make_atlas(tracks: Sequence[Track]) -> Atlas:
    size = np.max([track.cells.shape for track in tracks], axis=0)
    cells = np.full((len(tracks), *size), WATER, np.int8)
    for padded, track in zip(cells, tracks, strict=True):
        padded[: track.cells.shape[0], : track.cells.shape[1]] = track.cells
    return Atlas(
        cells,
        *_pad([np.add(track.starts, 0.5) for track in tracks]),
        *_pad([np.add(track.checkpoints, 0.5) for track in tracks]),
        *_pad([np.reshape(track.mud_pits(), (-1, 2)) for track in tracks]),
    )


def _pad(points: Sequence[NDArray[Any]]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    counts = np.array([len(track_points) for track_points in points], np.int64)
    padded = np.zeros((len(points), counts.max(), 2))
    for row, track_points in zip(padded, points, strict=True):
        row[: len(track_points)] = track_points
    return padded, counts


@compiled
def cell_at(cells: NDArray[np.int8], x: float, z: float) -> int:
    """What lies at a point of one track. All outside is water."""
    if 0 <= x < cells.shape[0] and 0 <= z < cells.shape[1]:
        return cells[int(x), int(z)]
    return WATER


@compiled
def is_racing(racer: Record) -> bool:
    return racer.respawn_ticks == 0 and not racer.finished
