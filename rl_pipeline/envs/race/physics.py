"""How races start and how racers move, compiled over all races at once."""

import math

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race import items
from rl_pipeline.envs.race.track import MUD, WALL, WATER
from rl_pipeline.envs.race.world import (
    FULL_HEALTH,
    Atlas,
    ItemRules,
    Physics,
    Record,
    World,
    cell_at,
    compiled,
    is_racing,
    uniform,
)

DIFFICULTY_SPREAD = 0.1  # of the tracks that a race of one difficulty draws from


@compiled
def advance(
    world: World,
    throttle: NDArray[np.float32],  # [players, races, 2]
    buttons: NDArray[np.int64],  # [players, races, 2]
    atlas: Atlas,
    rota: NDArray[np.int64],  # [turns, 2]: the range of tracks, easiest first, for each turn
    physics: Physics,
    rules: ItemRules,
) -> None:
    """Run every race for one decision. A race that was over starts afresh instead."""
    for index in range(len(world.races)):
        race = world.races[index]
        field = world.racers[:, index]
        weapons = world.weapons[index]
        is_new = race["over"]
        if is_new:
            race["turn"] += len(world.races)
            first, last = rota[race["turn"] % len(rota)]
            _start(race, field, first + int(_place(race) * (last - first)), atlas, physics)
        track = race["track"]
        boxes = world.boxes[index, : atlas.box_count[track]]
        if is_new:
            items.stock(race, boxes, atlas.boxes[track], rules)
            for slot in range(len(weapons)):
                weapons[slot].item = items.NOTHING
                weapons[slot].ticks = 0
            continue

        cells = atlas.cells[track]
        tick = physics.tick
        checkpoints = atlas.checkpoints[track, : atlas.checkpoint_count[track]]
        for player in range(len(field)):
            if is_racing(field[player]):
                items.handle(field[player], player, buttons[player, index], weapons, rules, tick)
        for _ in range(physics.ticks_per_decision):
            if rules.are_on:
                items.tick_items(race, field, boxes, weapons, cells, rules, tick)
            _tick(race, field, throttle[:, index], cells, checkpoints, physics, rules)
            if race["over"]:
                break


@compiled
def _place(race: Record) -> float:
    """In [0, 1). A negative difficulty means any."""
    if race.difficulty < 0:
        return uniform(race)
    return race.difficulty * (1 - DIFFICULTY_SPREAD) + DIFFICULTY_SPREAD * uniform(race)


@compiled
def _start(race: Record, field: Record, track: int, atlas: Atlas, physics: Physics) -> None:
    race.track = track
    race.ticks = 0
    race.over = False
    race.last_tick = max(round(race.time_limit / physics.tick), 1)
    starts = atlas.start_count[track]
    first_start = int(uniform(race) * starts)  # so that no player always has the best place
    for player in range(len(field)):
        racer = field[player]
        racer.respawn_x, racer.respawn_z = atlas.starts[track, (first_start + player) % starts]
        racer.x = racer.respawn_x + physics.start_jitter * (2 * uniform(race) - 1)
        racer.z = racer.respawn_z + physics.start_jitter * (2 * uniform(race) - 1)
        racer.vx = 0.0
        racer.vz = 0.0
        racer.forward_x = 0.0
        racer.forward_z = 1.0
        racer.respawn_ticks = 0
        racer.passed = 0
        racer.finished = False
        racer.item_count = 0
        racer.selected = 0
        racer.speed_ticks = 0
        racer.shield_ticks = 0
        racer.health = FULL_HEALTH
        racer.inventory[:] = items.NOTHING


@compiled
def _tick(
    race: Record,
    field: Record,
    throttle: NDArray[np.float32],
    cells: NDArray[np.int8],
    checkpoints: NDArray[np.float64],
    physics: Physics,
    rules: ItemRules,
) -> None:
    race.ticks += 1
    for player in range(len(field)):
        racer = field[player]
        if is_racing(racer):
            _drive(race, racer, throttle[player], items.power(racer, rules), cells, physics)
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
def _drive(
    race: Record,
    racer: Record,
    throttle: NDArray[np.float32],
    power: float,
    cells: NDArray[np.int8],
    physics: Physics,
) -> None:
    ax = throttle[0]
    az = throttle[1]
    in_mud = cell_at(cells, racer.x, racer.z) == MUD
    acceleration = power * (race.mud_acceleration if in_mud else race.acceleration)
    drag = race.mud_drag if in_mud else race.drag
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
    if cell_at(cells, racer.x, racer.z) == WATER or racer.health <= 0:
        # It waits unseen at its respawn point, so that if the race is stopped meanwhile, its
        # final observation is the one it would have resumed from.
        racer.x = racer.respawn_x
        racer.z = racer.respawn_z
        racer.vx = 0.0
        racer.vz = 0.0
        racer.respawn_ticks = round(physics.respawn_seconds / physics.tick)
        racer.health = racer.health or FULL_HEALTH
        racer.speed_ticks = 0
    elif (racer.x - x) ** 2 + (racer.z - z) ** 2 <= physics.checkpoint_radius**2:
        racer.respawn_x, racer.respawn_z = x, z
        racer.passed += 1
        racer.finished = racer.passed == len(checkpoints)
