"""What a race game tells each racer: the named fields of PAIA's Proly, version 1.4.2.

Lists and grids are split into one field for each member, such as `terrain_grid.terrain_type`.
Offsets are (x, z) or (x, y, z), with x to the east, y up and z to the north.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.parameters import Value
from rl_pipeline.envs.contract import Actions, Agents, Statistic
from rl_pipeline.envs.race.structure import Item, lay_out

GRID_SIZE = 5
RAY_LENGTH = 10.0
NEARBY_SLOTS = 5
OTHER_PLAYERS = 3
CHECKPOINT_SLOTS = 10
INVENTORY_SLOTS = 3

GROUND_TYPE = 0
WATER_TYPE = -1
OBSTACLE_TYPE = 1
MUD_OBJECT = 1
BOMB_OBJECT = 2
SHURIKEN_OBJECT = 3
ABSENT_PLAYER_HEIGHT = -10.0


def _items(**kinds: str) -> list[Item]:
    return [{"key": key, "type": kind} for key, kind in kinds.items()]


def _list(key: str, count: int, items: list[Item]) -> Item:
    return {"key": key, "type": "List", "item_count": count, "items": items}


_INVENTORY = [
    *_items(inventory_item_count="int"),
    _list("inventory_items", INVENTORY_SLOTS, _items(item_id="int")),
    *_items(selected_item_index="int", selected_item_id="int"),
]
_OTHER_PLAYER = [
    *_items(relative_position="Vector3", relative_velocity="Vector2"),
    *_items(health="float", health_normalized="float"),
    *_INVENTORY,
]
_CELL = _items(relative_position="Vector2", terrain_type="int")
_OBJECT = _items(relative_position="Vector2", object_type="int")
_CHECKPOINT = _items(checkpoint_index="int", checkpoint_position="Vector3")

# The simulator's fields, in MLGame3D's notation. A real game sends its own, in an order of its own.
STRUCTURE = [
    *_items(target_position="Vector2", agent_position="Vector3"),
    *_items(agent_forward_direction="Vector2", agent_velocity="Vector2"),
    *_items(agent_health="float", agent_health_normalized="float", is_respawning="bool"),
    *_items(last_checkpoint_index="int", reached_final_checkpoint="bool"),
    *_items(current_time="float", current_time_normalized="float"),
    *_INVENTORY,
    _list("nearby_items", NEARBY_SLOTS, _items(relative_position="Vector2", item_id="int")),
    _list("nearby_map_objects", NEARBY_SLOTS, _OBJECT),
    _list("other_players", OTHER_PLAYERS, _OTHER_PLAYER),
    {"key": "terrain_grid", "type": "Grid", "grid_size": GRID_SIZE, "items": _CELL},
    _list("directional_terrain", 8, _items(terrain_type="int", distance="float")),
    _list("unpassed_checkpoints", CHECKPOINT_SLOTS, _CHECKPOINT),
]
LAYOUT, SENSOR_SIZE = lay_out(STRUCTURE)

# One record a racer, so that picking racers out copies each one's fields in a single piece.
FIELDS = np.dtype([(name, np.float32, indices.shape) for name, indices in LAYOUT.items()])
# No game has this field, so it is for rewards and never for features.
FIELDS_WITH_ROUTE = np.dtype([*FIELDS.descr, ("route_distance", np.float32)])
ITEM_BRANCHES = (2, 2)  # next item, use item


@dataclass(frozen=True, slots=True)
class Frame:
    """A game's report on its racers, whether driving, respawning or finished."""

    racers: Agents
    fields: NDArray[np.void]  # [N] records
    race_over: NDArray[np.bool_]  # [N] if so, that racer's next frame starts a new race
    dropped: Agents | None = None  # lost with a game that crashed
    statistics: Sequence[Statistic] = ()


class RaceGame(Protocol):
    """What the race is played on."""

    fields: np.dtype[np.void]
    copies: int

    def reset(self, seed: int) -> Frame: ...

    def step(self, racers: Agents, actions: Actions) -> Frame:
        """Run for one decision. Racers that are not named do nothing."""

    def set_parameters(self, values: Mapping[str, Value]) -> None: ...

    def track_name(self, racer: int) -> str: ...

    def close(self) -> None: ...
