"""How races start and how racers move, compiled over all races at once."""

import math

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race.track import MUD, WALL, WATER
from rl_pipeline.envs.race.world import (
    Atlas,
    Physics,
    Record,
    Records,
    cell_at,
    compiled,
    is_racing,
)


@compiled
def advance(
    races: Records,  # [races]
    racers: Records,  # [players, races]
    throttle: NDArray[np.float32],  # [players, races, 2]
    atlas: Atlas,
    rota: NDArray[np.int64],  # [turns, 2]: the range of tracks that each turn draws from
    physics: Physics,
) -> None:
    """Run every race for one decision. A race that was over starts afresh instead."""
    for index in range(len(races)):
        race, field = races[index], racers[:, index]
        if race["over"]:
            race["turn"] += len(races)
            first, last = rota[race["turn"] % len(rota)]
            _start(race, field, first + int(_uniform(race) * (last - first)), atlas, physics)
            continue
        cells = atlas.cells[race["track"]]
        checkpoints = atlas.checkpoints[race["track"], : atlas.checkpoint_count[race["track"]]]
        for _ in range(physics.ticks_per_decision):
            _tick(race, field, throttle[:, index], cells, checkpoints, physics)
            if race["over"]:
                break


@compiled
def _uniform(race: Record) -> float:
    """SplitMix64, in [0, 1). Each race has its own state, so none depends on the others."""
    race.random_state += np.uint64(0x9E3779B97F4A7C15)
    bits = race.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@compiled
def _start(race: Record, field: Record, track: int, atlas: Atlas, physics: Physics) -> None:
    race.track, race.ticks, race.over = track, 0, False
    race.last_tick = max(round(physics.time_limit / physics.tick), 1)
    starts = atlas.start_count[track]
    first_start = int(_uniform(race) * starts)  # so that no player always has the best place
    for player in range(len(field)):
        racer = field[player]
        racer.respawn_x, racer.respawn_z = atlas.starts[track, (first_start + player) % starts]
        racer.x = racer.respawn_x + physics.start_jitter * (2 * _uniform(race) - 1)
        racer.z = racer.respawn_z + physics.start_jitter * (2 * _uniform(race) - 1)
        racer.vx, racer.vz, racer.forward_x, racer.forward_z = 0.0, 0.0, 0.0, 1.0
        racer.respawn_ticks, racer.passed, racer.finished = 0, 0, False


@compiled
def _tick(
    race: Record,
    field: Record,
    throttle: NDArray[np.float32],
    cells: NDArray[np.int8],
    checkpoints: NDArray[np.float64],
    physics: Physics,
) -> None:
    race.ticks += 1
    for player in range(len(field)):
        racer = field[player]
        if is_racing(racer):
            _drive(racer, throttle[player, 0], throttle[player, 1], cells, physics)
        elif racer.respawn_ticks > 0:
            racer.respawn_ticks -= 1
    for player in range(len(field)):
        for other in range(player):
            _push_apart(field[player], field[other], cells, physics.racer_radius)

    all_finished = True
    for player in range(len(field)):
        racer = field[player]
        if is_racing(racer):
            _judge(racer, cells, checkpoints, physics)
            if racer.finished:
                grace = round(physics.finish_grace / physics.tick)
                race.last_tick = min(race.last_tick, race.ticks + grace)
        all_finished &= racer.finished
    race.over = all_finished or race.ticks >= race.last_tick


@compiled
def _drive(racer: Record, ax: float, az: float, cells: NDArray[np.int8], physics: Physics) -> None:
    in_mud = cell_at(cells, racer.x, racer.z) == MUD
    acceleration = physics.mud_acceleration if in_mud else physics.acceleration
    drag = physics.mud_drag if in_mud else physics.drag
    acceleration /= max(math.sqrt(ax * ax + az * az), 1.0)  # the action's length is capped at 1
    racer.vx += (acceleration * ax - drag * racer.vx) * physics.tick
    racer.vz += (acceleration * az - drag * racer.vz) * physics.tick
    _move(racer, racer.vx * physics.tick, racer.vz * physics.tick, cells, physics.racer_radius)
    speed = math.sqrt(racer.vx**2 + racer.vz**2)
    if speed > 0.01:
        racer.forward_x, racer.forward_z = racer.vx / speed, racer.vz / speed


@compiled
def _move(racer: Record, dx: float, dz: float, cells: NDArray[np.int8], radius: float) -> None:
    """A wall stops the blocked axis, and the racer slides along the other."""
    if cell_at(cells, racer.x + dx + math.copysign(radius, dx), racer.z) == WALL:
        racer.vx = 0.0
    else:
        racer.x += dx
    if cell_at(cells, racer.x, racer.z + dz + math.copysign(radius, dz)) == WALL:
        racer.vz = 0.0
    else:
        racer.z += dz


@compiled
def _push_apart(one: Record, other: Record, cells: NDArray[np.int8], radius: float) -> None:
    dx, dz = one.x - other.x, one.z - other.z
    distance = math.sqrt(dx * dx + dz * dz)
    if distance < 2 * radius and is_racing(one) and is_racing(other):
        # Two racers can respawn on the very same point.
        along_x, along_z = (dx / distance, dz / distance) if distance > 0 else (1.0, 0.0)
        push = radius - distance / 2
        _move(one, push * along_x, push * along_z, cells, radius)
        _move(other, -push * along_x, -push * along_z, cells, radius)


@compiled
def _judge(
    racer: Record, cells: NDArray[np.int8], checkpoints: NDArray[np.float64], physics: Physics
) -> None:
    x, z = checkpoints[racer.passed, 0], checkpoints[racer.passed, 1]
    if cell_at(cells, racer.x, racer.z) == WATER:
        # It waits unseen at its respawn point, so that if the race is stopped meanwhile, its
        # final observation is the one it would have resumed from.
        racer.x, racer.z, racer.vx, racer.vz = racer.respawn_x, racer.respawn_z, 0.0, 0.0
        racer.respawn_ticks = round(physics.respawn_seconds / physics.tick)
    elif (racer.x - x) ** 2 + (racer.z - z) ** 2 <= physics.checkpoint_radius**2:
        racer.respawn_x, racer.respawn_z = x, z
        racer.passed += 1
        racer.finished = racer.passed == len(checkpoints)
