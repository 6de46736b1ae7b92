"""What the policy sees of the race. Plain NumPy with no other import, so that it can travel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def direction_and_distance(offset: NDArray[Any]) -> NDArray[Any]:
    """[N, 2] offsets as [N, 3]: a unit vector, and the length in tens of metres."""
    distance = np.hypot(offset[:, :1], offset[:, 1:])
    return np.concatenate([offset / np.maximum(distance, 1e-6), distance / 10], axis=1)


def nearest_within(offsets: NDArray[Any], present: NDArray[Any], reach: float) -> NDArray[Any]:
    """[N, 2] toward the nearest of [N, slots, 2], fading from length 1 to 0 at `reach` metres."""
    distances = np.where(present, np.hypot(offsets[..., 0], offsets[..., 1]), np.inf)
    rows, nearest = np.arange(len(offsets)), distances.argmin(axis=1)
    distance = distances[rows, nearest][:, np.newaxis]
    return offsets[rows, nearest] / np.maximum(distance, 1e-6) * np.maximum(1 - distance / reach, 0)


class RaceFeatures:
    """45 numbers, all relative to the racer, so that what is learnt carries to other tracks."""

    fields: tuple[str, ...] = (
        "target_position",
        "agent_position",
        "agent_velocity",
        "unpassed_checkpoints.checkpoint_index",
        "unpassed_checkpoints.checkpoint_position",
        "terrain_grid.terrain_type",
        "directional_terrain.distance",
        "other_players.relative_position",
        "nearby_map_objects.relative_position",
        "nearby_map_objects.object_type",
    )

    def __call__(self, fields: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        position = fields["agent_position"][:, ::2]  # (x, y, z) to (x, z)
        has_next = fields["unpassed_checkpoints.checkpoint_index"][:, 1:2] >= 0
        to_next = fields["unpassed_checkpoints.checkpoint_position"][:, 1, ::2] - position
        players = fields["other_players.relative_position"]
        is_mud = fields["nearby_map_objects.object_type"] == 1
        return np.concatenate(
            [
                direction_and_distance(fields["target_position"]),
                direction_and_distance(to_next) * has_next,
                fields["agent_velocity"] / 5,
                fields["terrain_grid.terrain_type"].reshape(len(position), -1),
                np.sqrt(fields["directional_terrain.distance"] / 10),  # finer where it is near
                nearest_within(players[..., ::2], players[..., 1] > -5, reach=2.0),
                nearest_within(fields["nearby_map_objects.relative_position"], is_mud, reach=4.0),
            ],
            axis=1,
        )
