"""What a race game tells each racer: the named fields of PAIA's Proly, version 1.4.2.

Lists and grids are split into one field for each member, such as `terrain_grid.terrain_type`.
Offsets are (x, z) or (x, y, z), with x to the east, y up and z to the north.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.contract import Actions, Agents

GRID_SIZE = 5
RAY_LENGTH = 10.0
NEARBY_SLOTS = 5
OTHER_PLAYERS = 3
CHECKPOINT_SLOTS = 10
INVENTORY_SLOTS = 3

GROUND_TYPE, WATER_TYPE, OBSTACLE_TYPE = 0, -1, 1
MUD_OBJECT = 1
ABSENT_PLAYER_HEIGHT = -10.0

FIELD_SHAPES: dict[str, tuple[int, ...]] = {
    "target_position": (2,),
    "agent_position": (3,),
    "agent_forward_direction": (2,),
    "agent_velocity": (2,),
    "agent_health": (),
    "agent_health_normalized": (),
    "is_respawning": (),
    "last_checkpoint_index": (),
    "reached_final_checkpoint": (),
    "current_time": (),
    "current_time_normalized": (),
    "inventory_item_count": (),
    "inventory_items.item_id": (INVENTORY_SLOTS,),
    "selected_item_index": (),
    "selected_item_id": (),
    "nearby_items.relative_position": (NEARBY_SLOTS, 2),
    "nearby_items.item_id": (NEARBY_SLOTS,),
    "nearby_map_objects.relative_position": (NEARBY_SLOTS, 2),
    "nearby_map_objects.object_type": (NEARBY_SLOTS,),
    "other_players.relative_position": (OTHER_PLAYERS, 3),
    "other_players.relative_velocity": (OTHER_PLAYERS, 2),
    "other_players.health": (OTHER_PLAYERS,),
    "other_players.health_normalized": (OTHER_PLAYERS,),
    "other_players.inventory_item_count": (OTHER_PLAYERS,),
    "other_players.inventory_items.item_id": (OTHER_PLAYERS, INVENTORY_SLOTS),
    "other_players.selected_item_index": (OTHER_PLAYERS,),
    "other_players.selected_item_id": (OTHER_PLAYERS,),
    "terrain_grid.relative_position": (GRID_SIZE, GRID_SIZE, 2),
    "terrain_grid.terrain_type": (GRID_SIZE, GRID_SIZE),
    "directional_terrain.terrain_type": (8,),
    "directional_terrain.distance": (8,),
    "unpassed_checkpoints.checkpoint_index": (CHECKPOINT_SLOTS,),
    "unpassed_checkpoints.checkpoint_position": (CHECKPOINT_SLOTS, 3),
}

# One record a racer, so that picking racers out copies each one's fields in a single piece.
FIELDS = np.dtype([(name, np.float32, shape) for name, shape in FIELD_SHAPES.items()])


@dataclass(frozen=True, slots=True)
class Frame:
    """A game's report on its racers, whether driving, respawning or finished."""

    racers: Agents
    fields: NDArray[np.void]  # [N] records
    race_over: NDArray[np.bool_]  # [N] if so, that racer's next frame starts a new race


class RaceGame(Protocol):
    """What the race is played on."""

    fields: np.dtype[np.void]
    copies: int

    def reset(self, seed: int) -> Frame: ...

    def step(self, racers: Agents, actions: Actions) -> Frame:
        """Run for one decision. Racers that are not named do nothing."""

    def track_name(self, racer: int) -> str: ...

    def close(self) -> None: ...
