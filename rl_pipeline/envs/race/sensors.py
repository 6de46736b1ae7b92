"""Filling in each racer's named fields from the simulator's state."""

import math

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race.chart import COMPASS
from rl_pipeline.envs.race.fields import (
    ABSENT_PLAYER_HEIGHT,
    BOMB_OBJECT,
    CHECKPOINT_SLOTS,
    GRID_SIZE,
    GROUND_TYPE,
    MUD_OBJECT,
    NEARBY_SLOTS,
    OBSTACLE_TYPE,
    OTHER_PLAYERS,
    RAY_LENGTH,
    SHURIKEN_OBJECT,
    WATER_TYPE,
)
from rl_pipeline.envs.race.items import BOMB
from rl_pipeline.envs.race.routes import can_step
from rl_pipeline.envs.race.track import WALL, WATER
from rl_pipeline.envs.race.world import (
    FULL_HEALTH,
    Atlas,
    Physics,
    Record,
    Records,
    World,
    cell_at,
    compiled,
    is_racing,
)


@compiled
def observe(world: World, atlas: Atlas, physics: Physics, out: Records) -> None:
    """Write into `out` [players, races], which must be all zeros: an empty slot stays so."""
    for index in range(len(world.races)):
        race = world.races[index]
        field = world.racers[:, index]
        track = race["track"]
        cells = atlas.cells[track]
        boxes = world.boxes[index, : atlas.box_count[track]]
        checkpoints = atlas.checkpoints[track, : atlas.checkpoint_count[track]]
        mud_pits = atlas.mud_pits[track, : atlas.mud_pit_count[track]]
        for player in range(len(field)):
            racer = field[player]
            seen = out[player, index]
            seen["current_time"] = race["ticks"] * physics.tick
            seen["current_time_normalized"] = seen["current_time"] / race["time_limit"]
            _see_self(racer, seen)
            _see_checkpoints(racer, checkpoints, seen)
            _see_other_players(field, player, seen)
            _see_nearby(racer, mud_pits, boxes, world.weapons[index], seen)
            _see_grid(racer, cells, seen)
            _see_rays(racer, cells, seen)


@compiled
def measure_routes(world: World, atlas: Atlas, out: Records) -> None:
    """By the best of the cells around each racer, so that the distance changes smoothly."""
    for index in range(len(world.races)):
        track = world.races[index]["track"]
        for player in range(len(world.racers)):
            racer = world.racers[player, index]
            shortest = math.inf
            if racer.finished:
                continue
            route = atlas.routes[track, racer.passed]
            x = int(racer.x)
            z = int(racer.z)
            for dx in range(-1, 2):
                for dz in range(-1, 2):
                    if can_step(atlas.cells[track], x, z, dx, dz):
                        to_cell = math.hypot(x + dx + 0.5 - racer.x, z + dz + 0.5 - racer.z)
                        shortest = min(shortest, to_cell + route[x + dx, z + dz])
            if shortest < math.inf:  # it may have jumped a corner, to land that no route joins
                racer.route = shortest
            out[player, index]["route_distance"] = racer.route


@compiled
def _see_self(racer: Record, seen: Record) -> None:
    seen.agent_position[0], seen.agent_position[2] = racer.x, racer.z
    seen.agent_velocity[0], seen.agent_velocity[1] = racer.vx, racer.vz
    seen.agent_forward_direction[0] = racer.forward_x
    seen.agent_forward_direction[1] = racer.forward_z
    seen.agent_health = racer.health
    seen.agent_health_normalized = racer.health / FULL_HEALTH
    seen.is_respawning = racer.respawn_ticks > 0
    seen.last_checkpoint_index = racer.passed - 1
    seen.reached_final_checkpoint = racer.finished
    seen.inventory_item_count = racer.item_count
    seen.selected_item_id = racer.inventory[racer.selected]
    seen.selected_item_index = racer.selected if racer.item_count else -1
    for slot in range(racer.item_count):
        seen["inventory_items.item_id"][slot] = racer.inventory[slot]


@compiled
def _see_checkpoints(racer: Record, checkpoints: NDArray[np.float64], seen: Record) -> None:
    target = min(racer.passed, len(checkpoints) - 1)
    seen.target_position[0] = checkpoints[target, 0] - racer.x
    seen.target_position[1] = checkpoints[target, 1] - racer.z
    indices = seen["unpassed_checkpoints.checkpoint_index"]
    positions = seen["unpassed_checkpoints.checkpoint_position"]
    for slot in range(CHECKPOINT_SLOTS):
        index = racer.passed + slot
        if index < len(checkpoints):
            indices[slot] = index
            positions[slot, 0], positions[slot, 2] = checkpoints[index, 0], checkpoints[index, 1]
        else:
            indices[slot] = -1


@compiled
def _see_other_players(field: Record, player: int, seen: Record) -> None:
    racer = field[player]
    positions = seen["other_players.relative_position"]
    velocities = seen["other_players.relative_velocity"]
    for slot in range(OTHER_PLAYERS):
        index = slot + (slot >= player)
        seen["other_players.selected_item_index"][slot] = -1
        if index < len(field) and is_racing(field[index]):
            other = field[index]
            positions[slot, 0], positions[slot, 2] = other.x - racer.x, other.z - racer.z
            velocities[slot, 0], velocities[slot, 1] = other.vx - racer.vx, other.vz - racer.vz
            seen["other_players.health"][slot] = other.health
            seen["other_players.health_normalized"][slot] = other.health / FULL_HEALTH
            seen["other_players.inventory_item_count"][slot] = other.item_count
            seen["other_players.selected_item_id"][slot] = other.inventory[other.selected]
            for held in range(other.item_count):
                seen["other_players.selected_item_index"][slot] = other.selected
                seen["other_players.inventory_items.item_id"][slot, held] = other.inventory[held]
        else:
            positions[slot, 1] = ABSENT_PLAYER_HEIGHT


@compiled
def _see_nearby(
    racer: Record, mud_pits: NDArray[np.float64], boxes: Records, weapons: Records, seen: Record
) -> None:
    offsets = seen["nearby_map_objects.relative_position"]
    kinds = seen["nearby_map_objects.object_type"]
    for pit in range(len(mud_pits)):
        _insert(offsets, kinds, mud_pits[pit, 0] - racer.x, mud_pits[pit, 1] - racer.z, MUD_OBJECT)
    for slot in range(len(weapons)):
        if weapons[slot].item:
            kind = BOMB_OBJECT if weapons[slot].item == BOMB else SHURIKEN_OBJECT
            _insert(offsets, kinds, weapons[slot].x - racer.x, weapons[slot].z - racer.z, kind)
    offsets = seen["nearby_items.relative_position"]
    kinds = seen["nearby_items.item_id"]
    for index in range(len(boxes)):
        box = boxes[index]
        if box.item:
            _insert(offsets, kinds, box.x - racer.x, box.z - racer.z, box.item)


@compiled
def _insert(
    offsets: NDArray[np.float32], kinds: NDArray[np.float32], dx: float, dz: float, kind: int
) -> None:
    """Into a list that is kept nearest first, and in which a kind of 0 is an empty slot."""
    for slot in range(NEARBY_SLOTS - 1, -1, -1):
        if kinds[slot] and offsets[slot, 0] ** 2 + offsets[slot, 1] ** 2 <= dx**2 + dz**2:
            return
        if slot + 1 < NEARBY_SLOTS:
            offsets[slot + 1, 0], offsets[slot + 1, 1] = offsets[slot, 0], offsets[slot, 1]
            kinds[slot + 1] = kinds[slot]
        offsets[slot, 0] = dx
        offsets[slot, 1] = dz
        kinds[slot] = kind


@compiled
def _terrain_type(cells: NDArray[np.int8], x: float, z: float) -> int:
    cell = cell_at(cells, x, z)
    return WATER_TYPE if cell == WATER else OBSTACLE_TYPE if cell == WALL else GROUND_TYPE


@compiled
def _see_grid(racer: Record, cells: NDArray[np.int8], seen: Record) -> None:
    """The cells around the racer's own, in rows from north to south as in a track file."""
    offsets = seen["terrain_grid.relative_position"]
    types = seen["terrain_grid.terrain_type"]
    west = math.floor(racer.x) + 0.5 - GRID_SIZE // 2
    north = math.floor(racer.z) + 0.5 + GRID_SIZE // 2
    for row in range(GRID_SIZE):
        for column in range(GRID_SIZE):
            x, z = west + column, north - row
            offsets[row, column, 0], offsets[row, column, 1] = x - racer.x, z - racer.z
            types[row, column] = _terrain_type(cells, x, z)


@compiled
def _see_rays(racer: Record, cells: NDArray[np.int8], seen: Record) -> None:
    """Walk each ray from cell border to cell border, until it meets water or a wall."""
    for ray in range(len(COMPASS)):
        step_x, step_z = COMPASS[ray]
        x, z = math.floor(racer.x), math.floor(racer.z)
        per_cell = math.sqrt(step_x**2 + step_z**2)  # metres along the ray to cross one cell
        to_x = per_cell * abs(x + (step_x > 0) - racer.x) if step_x else math.inf
        to_z = per_cell * abs(z + (step_z > 0) - racer.z) if step_z else math.inf
        distance = 0.0
        terrain = GROUND_TYPE
        while terrain == GROUND_TYPE and min(to_x, to_z) < RAY_LENGTH:
            if to_x < to_z:
                distance = to_x
                x = x + step_x
                to_x = to_x + per_cell
            else:
                distance = to_z
                z = z + step_z
                to_z = to_z + per_cell
            terrain = _terrain_type(cells, x, z)
        seen["directional_terrain.terrain_type"][ray] = terrain
        seen["directional_terrain.distance"][ray] = (
            RAY_LENGTH if terrain == GROUND_TYPE else distance
        )
