"""What the policy sees of the race. Plain NumPy, so that an exported player can carry it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.race.chart import SIDE, survey, waypoints

BASIC_FIELDS: tuple[str, ...] = (
    *("target_position", "agent_position", "agent_velocity"),
    *("unpassed_checkpoints.checkpoint_index", "unpassed_checkpoints.checkpoint_position"),
    *("terrain_grid.terrain_type", "directional_terrain.distance"),
    "other_players.relative_position",
    *("nearby_map_objects.relative_position", "nearby_map_objects.object_type"),
)
CHART_FIELDS = ("terrain_grid.relative_position", "directional_terrain.terrain_type")
ITEM_FIELDS = (
    *("agent_health_normalized", "inventory_item_count", "selected_item_id"),
    *("inventory_items.item_id", "nearby_items.relative_position", "nearby_items.item_id"),
)


def length(offsets: NDArray[Any]) -> NDArray[Any]:
    return np.sqrt(offsets[..., 0] ** 2 + offsets[..., 1] ** 2)


def direction_and_distance(offset: NDArray[Any]) -> NDArray[Any]:
    """[N, 2] offsets as [N, 3]: a unit vector, and the length in tens of metres."""
    distance = length(offset)[:, np.newaxis]
    return np.concatenate([offset / np.maximum(distance, 1e-6), distance / 10], axis=1)


def nearness(offset: NDArray[Any], reach: float) -> NDArray[Any]:
    """[N, 2] along the offset, fading from length 1 at no distance to 0 at `reach` metres."""
    return offset * np.maximum(1 / np.maximum(length(offset), 1e-6) - 1 / reach, 0)[:, np.newaxis]


def nearest(offsets: NDArray[Any], present: NDArray[Any]) -> NDArray[Any]:
    """[N, 2] from [N, slots, 2]; zeros where no slot is in use."""
    rows = np.arange(len(offsets))
    slot = np.where(present, length(offsets), np.inf).argmin(axis=1)
    return offsets[rows, slot] * present[rows, slot, np.newaxis]


class RaceFeatures:
    """45 numbers, all relative to the racer, so that what is learnt carries to other tracks.

    `chart` adds 18 for finding the way on a map of what the racer has seen so far.
    `items` adds 21 for health, inventory and boxes.
    """

    fields = BASIC_FIELDS
    items = False

    def __init__(self, chart: bool = False, items: bool = False) -> None:
        self.items = items
        self.fields += CHART_FIELDS * chart + ITEM_FIELDS * items
        self.blank_state = np.zeros((SIDE, SIDE), np.uint8) if chart else None

    def __call__(self, fields: Mapping[str, NDArray[Any]], charts: Any = None) -> NDArray[Any]:
        position = fields["agent_position"][:, ::2]  # (x, y, z) to (x, z)
        has_next = fields["unpassed_checkpoints.checkpoint_index"][:, 1:2] >= 0
        to_next = fields["unpassed_checkpoints.checkpoint_position"][:, 1, ::2] - position
        players = fields["other_players.relative_position"]
        is_mud = fields["nearby_map_objects.object_type"] == 1
        parts = [
            direction_and_distance(fields["target_position"]),
            direction_and_distance(to_next) * has_next,
            fields["agent_velocity"] / 5,
            fields["terrain_grid.terrain_type"].reshape(len(position), -1),
            np.sqrt(fields["directional_terrain.distance"] / 10),  # finer where it is near
            nearness(nearest(players[..., ::2], players[..., 1] > -5), reach=2.0),
            nearness(nearest(fields["nearby_map_objects.relative_position"], is_mud), reach=4.0),
        ]
        parts += [] if charts is None else the_way(fields, charts)
        parts += belongings(fields) if self.items else []
        return np.concatenate(parts, axis=1)


def the_way(fields: Mapping[str, NDArray[Any]], charts: NDArray[np.uint8]) -> list[NDArray[Any]]:
    def doubles(values: NDArray[Any]) -> NDArray[np.float64]:
        return np.ascontiguousarray(values, np.float64)

    position = doubles(fields["agent_position"][:, ::2])
    count = len(charts)
    grid = doubles(fields["terrain_grid.relative_position"]).reshape(count, -1, 2)
    is_ground = fields["terrain_grid.terrain_type"].reshape(count, -1) == 0
    ray_ends = fields["directional_terrain.terrain_type"]
    survey(
        charts,
        position,
        grid,
        is_ground,
        doubles(fields["directional_terrain.distance"]),
        ray_ends == 0,
    )
    velocity = doubles(fields["agent_velocity"])
    target = doubles(fields["target_position"])
    return [
        waypoints(charts, position, velocity, target).reshape(count, -1),
        2 * grid[:, grid.shape[1] // 2],  # where it is within its cell
        ray_ends > 0,
    ]


def belongings(fields: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    kinds = np.arange(1, 6)
    boxes = fields["nearby_items.item_id"]
    objects = fields["nearby_map_objects.relative_position"]
    return [
        fields["agent_health_normalized"][:, np.newaxis],
        fields["inventory_item_count"][:, np.newaxis] / 3,
        fields["selected_item_id"][:, np.newaxis] == kinds,
        (fields["inventory_items.item_id"][..., np.newaxis] == kinds).any(axis=1),
        nearness(nearest(fields["nearby_items.relative_position"], boxes > 0), reach=6.0),
        boxes[:, :1] == kinds,
        nearness(nearest(objects, fields["nearby_map_objects.object_type"] > 1), reach=4.0),
    ]


class ClassicRaceFeatures:
    """The 45 numbers of the usual MLGame3D PPO script. Unlike RaceFeatures, they lack velocity."""

    fields: tuple[str, ...] = (
        "target_position",
        "agent_forward_direction",
        "terrain_grid.terrain_type",
        "nearby_map_objects.relative_position",
        "nearby_map_objects.object_type",
        "other_players.relative_position",
    )

    def __call__(self, fields: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        forward = fields["agent_forward_direction"]
        is_mud = fields["nearby_map_objects.object_type"] == 1
        mud = fields["nearby_map_objects.relative_position"] / 10
        players = fields["other_players.relative_position"]
        parts = [
            fields["target_position"] / 30,
            forward / np.maximum(length(forward), 1e-6)[:, np.newaxis],
            fields["terrain_grid.terrain_type"] + 1,
            first_present(mud, is_mud, slots=5, padding=1.1),
            first_present(players[..., ::2] / 30, players[..., 1] > -5, slots=3, padding=0.0),
        ]
        return np.concatenate([part.reshape(len(forward), -1) for part in parts], axis=1)


def first_present(
    offsets: NDArray[Any], present: NDArray[Any], slots: int, padding: float
) -> NDArray[Any]:
    """[N, slots, 2]: the offsets that are in use, in their order, and then padding."""
    order = np.argsort(~present, axis=1, kind="stable")[:, :slots, np.newaxis]
    padded = np.where(present[..., np.newaxis], offsets, padding)
    result = np.full((len(offsets), slots, 2), padding, np.float32)
    result[:, : order.shape[1]] = np.take_along_axis(padded, order, axis=1)
    return result
