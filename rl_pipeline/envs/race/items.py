"""Boxes, inventories, the five items, and health."""

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race.fields import INVENTORY_SLOTS
from rl_pipeline.envs.race.track import MUD, WALL
from rl_pipeline.envs.race.world import (
    FULL_HEALTH,
    ItemRules,
    Record,
    Records,
    cell_at,
    compiled,
    is_racing,
    uniform,
)

NAMES = ("heal", "speed", "bomb", "shuriken", "shield")
NOTHING, HEAL, SPEED, BOMB, SHURIKEN, SHIELD = range(6)
WEAPON_SLOTS = 12
BOX_REACH = 0.8  # metres
FUSE_SECONDS = 1.0
BLAST_RADIUS = 2.0
SHURIKEN_SPEED = 14.0
SHURIKEN_SECONDS = 1.0
SHURIKEN_REACH = 0.5


@compiled
def stock(race: Record, boxes: Records, spots: NDArray[np.float64], rules: ItemRules) -> None:
    """At a race's start. `boxes` has one for each spot."""
    for index in range(len(boxes)):
        box = boxes[index]
        box.x = spots[index, 0]
        box.z = spots[index, 1]
        box.item = _draw(race, rules)


@compiled
def _draw(race: Record, rules: ItemRules) -> int:
    draw = uniform(race) * rules.thresholds[-1]
    item = HEAL
    while draw >= rules.thresholds[item - 1]:
        item += 1
    return item


@compiled
def handle(
    racer: Record,
    player: int,
    buttons: NDArray[np.int64],  # next item, use item
    weapons: Records,
    rules: ItemRules,
    tick: float,
) -> None:
    """What is used is the item that the racer saw selected."""
    if buttons[1] and racer.item_count:
        _use(racer.inventory[racer.selected], racer, player, weapons, rules, tick)
        racer.item_count -= 1
        for slot in range(racer.selected, racer.item_count):
            racer.inventory[slot] = racer.inventory[slot + 1]
        racer.inventory[racer.item_count] = NOTHING
    racer.selected = (racer.selected + (buttons[0] > 0)) % max(racer.item_count, 1)


@compiled
def _use(
    item: int, racer: Record, player: int, weapons: Records, rules: ItemRules, tick: float
) -> None:
    if item == HEAL:
        racer.health = min(racer.health + rules.heal, FULL_HEALTH)
    elif item == SPEED:
        racer.speed_ticks += round(rules.speed_seconds / tick)
    elif item == SHIELD:
        racer.shield_ticks += round(rules.shield_seconds / tick)
    else:
        soonest = 0  # a free slot has no ticks left
        for slot in range(len(weapons)):
            if weapons[slot].ticks < weapons[soonest].ticks:
                soonest = slot
        weapon = weapons[soonest]
        speed = SHURIKEN_SPEED if item == SHURIKEN else 0.0
        weapon.item = item
        weapon.owner = player
        weapon.x = racer.x
        weapon.z = racer.z
        weapon.vx, weapon.vz = speed * racer.forward_x, speed * racer.forward_z
        weapon.ticks = max(round((FUSE_SECONDS if item == BOMB else SHURIKEN_SECONDS) / tick), 1)


@compiled
def power(racer: Record, rules: ItemRules) -> float:
    """What its acceleration is multiplied by."""
    fitness = 1 - (1 - rules.weakest) * (1 - racer.health / FULL_HEALTH)
    return fitness * (rules.speed_factor if racer.speed_ticks else 1.0)


@compiled
def tick_items(
    race: Record,
    field: Records,
    boxes: Records,
    weapons: Records,
    cells: NDArray[np.int8],
    rules: ItemRules,
    tick: float,
) -> None:
    for player in range(len(field)):
        racer = field[player]
        racer.speed_ticks = max(racer.speed_ticks - 1, 0)
        racer.shield_ticks = max(racer.shield_ticks - 1, 0)
        if cell_at(cells, racer.x, racer.z) == MUD:
            _hurt(racer, rules.mud_damage * tick)
    for index in range(len(boxes)):
        _tick_box(race, field, boxes[index], rules, tick)
    for slot in range(len(weapons)):
        if weapons[slot].ticks:
            _tick_weapon(field, weapons[slot], cells, rules, tick)


@compiled
def _is_within(racer: Record, prop: Record, reach: float) -> bool:
    return is_racing(racer) and (racer.x - prop.x) ** 2 + (racer.z - prop.z) ** 2 <= reach**2


@compiled
def _hurt(racer: Record, damage: float) -> None:
    if is_racing(racer) and not racer.shield_ticks:
        racer.health = max(racer.health - damage, 0.0)


@compiled
def _tick_box(race: Record, field: Records, box: Record, rules: ItemRules, tick: float) -> None:
    if box.item == NOTHING:
        box.ticks -= 1
        if box.ticks <= 0:
            box.item = _draw(race, rules)
        return
    for player in range(len(field)):
        racer = field[player]
        if racer.item_count < INVENTORY_SLOTS and _is_within(racer, box, BOX_REACH):
            racer.inventory[racer.item_count] = box.item
            racer.item_count += 1
            box.item = NOTHING
            box.ticks = round(rules.box_seconds / tick)
            return


@compiled
def _tick_weapon(
    field: Records, weapon: Record, cells: NDArray[np.int8], rules: ItemRules, tick: float
) -> None:
    weapon.x, weapon.z = weapon.x + weapon.vx * tick, weapon.z + weapon.vz * tick
    weapon.ticks = 0 if cell_at(cells, weapon.x, weapon.z) == WALL else weapon.ticks - 1
    for player in range(len(field)):
        racer = field[player]
        if weapon.item == BOMB:
            if not weapon.ticks and _is_within(racer, weapon, BLAST_RADIUS):
                _hurt(racer, rules.bomb_damage)
        elif weapon.ticks and player != weapon.owner and _is_within(racer, weapon, SHURIKEN_REACH):
            _hurt(racer, rules.shuriken_damage)
            weapon.ticks = 0
    if not weapon.ticks:
        weapon.item = NOTHING
