"""MLGame3D's observation structure: where each named field lies in a game's flat sensor.

Plain NumPy with no other import, so that an exported player can carry it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Item = dict[str, Any]
Layout = dict[str, NDArray[np.int64]]  # each field's indices into the sensor, in the field's shape

LEAF_SHAPES = {"float": (), "int": (), "bool": (), "Vector2": (2,), "Vector3": (3,)}
MOST_VALUES = 1_000_000

UNPASSED = "unpassed_checkpoints.checkpoint_index"
# Fields that the score needs and older games lack: the game parameter and the field that stand in.
STAND_INS = {
    "current_time_normalized": ("max_time", "current_time"),
    UNPASSED: ("checkpoint", "last_checkpoint_index"),
}
HELPFUL = ("is_respawning", "agent_health", "current_time", "last_checkpoint_index")


def lay_out(structure: Any, sensor_size: int | None = None) -> tuple[Layout, int]:
    """The layout, and how many values it covers. Raises ValueError if it cannot be right."""
    items = [structure] if isinstance(structure, dict) else structure
    layout, size = _lay_out_items(items, sensor_size)
    if sensor_size is not None and size > sensor_size:
        raise ValueError(f"it describes {size} values, but the sensor has {sensor_size}")
    return layout, size


def _lay_out_items(items: Any, room: int | None) -> tuple[Layout, int]:
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise ValueError("it is not a list of items")
    layout: Layout = {}
    used = 0
    for item in items:
        # "flattened" is the whole sensor over again, not a further part of it.
        if item.get("key") and item["key"] != "flattened":
            inner, size = _lay_out_item(item, None if room is None else room - used)
            layout |= {name: indices + used for name, indices in inner.items()}
            used += size
    return layout, used


def _lay_out_item(item: Item, room: int | None) -> tuple[Layout, int]:
    key = str(item["key"])
    kind = str(item.get("type"))
    if kind in ("List", "Grid"):
        inner, stride = _lay_out_items(item.get("items", []), None)
        if kind == "Grid":
            shape: tuple[int, ...] = (_count(item, "grid_size"),) * 2
        else:  # a count of 0 means all that is left; with no sensor to go by, one
            rest = 1 if room is None else max(room, 0) // max(stride, 1)
            shape = (_count(item, "item_count") or rest,)
    elif kind == "Vector" or kind in LEAF_SHAPES:
        inner = {"": np.array(0)}
        stride = 1
        shape = LEAF_SHAPES.get(kind, (_count(item, "vector_size"),))
    else:
        raise ValueError(f"the item {key} has the unknown type {kind}")

    count = int(np.prod(shape))
    if count * max(stride, 1) > MOST_VALUES:
        raise ValueError(f"the item {key} has over {MOST_VALUES:,} values")
    starts = stride * np.arange(count).reshape(shape)
    layout = {
        f"{key}.{name}" if name else key: np.asarray(np.add.outer(starts, indices))
        for name, indices in inner.items()
    }
    return layout, count * stride


def _count(item: Item, name: str) -> int:
    count = item.get(name) or 0
    if not isinstance(count, int) or not 0 <= count <= MOST_VALUES:
        raise ValueError(f"the item {item['key']} has a {name} of {count!r}")
    return count


def derivable(is_sent: Callable[[str], bool], parameters: Mapping[str, Any]) -> set[str]:
    """The fields that `bring_up_to_date` can supply."""
    known = {
        name for name, (key, field) in STAND_INS.items() if key in parameters and is_sent(field)
    }
    return known | {"is_respawning"}


def bring_up_to_date(
    fields: dict[str, NDArray[Any]], previous_position: NDArray[Any], parameters: Mapping[str, Any]
) -> dict[str, NDArray[Any]]:
    """Any version's fields [N, ...], as the latest version of Proly would send them."""
    fields = dict(fields)
    position = fields["agent_position"]
    if fields["target_position"].shape[1:] == (3,):  # absolute (x, y, z), before December 2025
        fields["target_position"] = (fields["target_position"] - position)[:, ::2]
    if "is_respawning" in fields:
        away = fields["is_respawning"] > 0.5
    else:  # a respawning racer drops in from above
        straight_down = (position[:, ::2] == previous_position[:, ::2]).all(axis=1)
        away = (position[:, 1] > 4) | ((position[:, 1] > 1.4) & straight_down)
    if "agent_health" in fields:
        away = away | (fields["agent_health"] <= 0)
    fields["is_respawning"] = away.astype(np.float32)

    supplied = derivable(fields.__contains__, parameters) - set(fields)
    if "current_time_normalized" in supplied:
        fields["current_time_normalized"] = fields["current_time"] / float(parameters["max_time"])
    if UNPASSED in supplied:
        count = int(parameters["checkpoint"])
        ahead = fields["last_checkpoint_index"][:, np.newaxis] + 1 + np.arange(count)
        fields[UNPASSED] = np.where(ahead < count, ahead, -1).astype(np.float32)
    return fields
