"""The simulator's state and constants, laid out as arrays that compiled code can use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.limits import require_memory
from rl_pipeline.config.race_schema import DIFFICULTY, VARIED_PHYSICS
from rl_pipeline.envs.race.fields import INVENTORY_SLOTS
from rl_pipeline.envs.race.routes import distances_to
from rl_pipeline.envs.race.track import WATER, Track
from rl_pipeline.utils.compiling import jit

Record = Any  # one element of a structured array, which Numba reads by attribute
Records = NDArray[np.void]

# These allocate nothing, so Numba's reference counting is off: it took 70% of their time.
compiled = jit(error_model="numpy", _nrt=False)

RACER = np.dtype(
    [
        *[(name, np.float64) for name in ("x", "z", "vx", "vz", "forward_x", "forward_z")],
        *[(name, np.float64) for name in ("respawn_x", "respawn_z")],
        ("respawn_ticks", np.int64),  # left to wait after a fall; 0 while racing
        ("passed", np.int64),  # checkpoints
        ("health", np.float64),
        ("route", np.float64),  # metres to the finish, as last measured
        ("inventory", np.int64, (INVENTORY_SLOTS,)),  # item ids, from the first slot on
        *[(name, np.int64) for name in ("item_count", "selected", "speed_ticks", "shield_ticks")],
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
        *[(name, np.float64) for name in (*VARIED_PHYSICS, DIFFICULTY)],  # drawn for each race
        ("over", np.bool_),
    ],
    align=True,
)
# A box, a bomb or a shuriken. With an item of 0 the box is away, or the slot is free.
PROP = np.dtype(
    [
        *[(name, np.float64) for name in ("x", "z", "vx", "vz")],
        *[(name, np.int64) for name in ("item", "ticks", "owner")],
    ]
)
FULL_HEALTH = 100.0


class Physics(NamedTuple):
    """`env.physics`, which conf/env/unity_race.yaml explains, less what varies between races."""

    tick: float
    ticks_per_decision: int
    racer_radius: float
    checkpoint_radius: float
    start_jitter: float
    respawn_seconds: float
    finish_grace: float


class ItemRules(NamedTuple):
    """`env.item_rules`."""

    are_on: bool
    thresholds: NDArray[np.float64]  # the items' odds, added up in the order of their ids
    box_seconds: float
    heal: float
    speed_factor: float
    speed_seconds: float
    shield_seconds: float
    bomb_damage: float
    shuriken_damage: float
    mud_damage: float
    weakest: float


class World(NamedTuple):
    """The simulator's state: all that changes during a race."""

    races: Records  # [races]
    racers: Records  # [players, races]
    boxes: Records  # [races, most]
    weapons: Records  # [races, slots]


class Atlas(NamedTuple):
    """Every track, padded to one size. Points are (x, z) in metres."""

    cells: NDArray[np.int8]  # [track, x, z]
    starts: NDArray[np.float64]  # [track, most, 2]
    start_count: NDArray[np.int64]  # [track]
    checkpoints: NDArray[np.float64]
    checkpoint_count: NDArray[np.int64]
    mud_pits: NDArray[np.float64]
    mud_pit_count: NDArray[np.int64]
    boxes: NDArray[np.float64]
    box_count: NDArray[np.int64]
    routes: NDArray[np.float32]  # [track, checkpoint, x, z] metres to the finish by way of it


def make_atlas(tracks: Sequence[Track], with_routes: bool) -> Atlas:
    size = np.max([track.cells.shape for track in tracks], axis=0).tolist()
    legs = max(len(track.checkpoints) for track in tracks) * with_routes
    need = len(tracks) * size[0] * size[1] * (1 + 4 * legs)
    require_memory(need, f"{len(tracks):,} tracks of this size", "Lower env.generated_tracks.")
    routes = np.full((len(tracks), legs, *size), np.inf, np.float32)
    for padded, track in zip(routes, tracks if with_routes else (), strict=False):
        for leg, (x, z) in reversed(list(enumerate(track.checkpoints))):
            left = padded[leg + 1, x, z] if leg + 1 < len(track.checkpoints) else 0.0
            width, height = track.cells.shape
            padded[leg, :width, :height] = left + distances_to(track.cells, x, z)
    cells = np.full((len(tracks), *size), WATER, np.int8)
    for padded, track in zip(cells, tracks, strict=True):
        padded[: track.cells.shape[0], : track.cells.shape[1]] = track.cells
    return Atlas(
        cells,
        *_pad([np.add(track.starts, 0.5) for track in tracks]),
        *_pad([np.add(track.checkpoints, 0.5) for track in tracks]),
        *_pad([np.reshape(track.mud_pits(), (-1, 2)) for track in tracks]),
        *_pad([np.reshape(track.boxes, (-1, 2)) + 0.5 for track in tracks]),
        routes,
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


@compiled
def uniform(race: Record) -> float:
    """SplitMix64, in [0, 1). Each race has its own state, so none depends on the others."""
    race.random_state += np.uint64(0x9E3779B97F4A7C15)
    bits = race.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
