"""Gymnasium's spaces as plain values, which a checkpoint can keep."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError

Description = dict[str, Any]
Route = tuple[str | int, ...]  # the keys and indices that lead to a leaf

NO_BOUND = 1e15  # a bound of this size stands in for infinity


def describe_spaces(
    observation: Space[Any], action: Space[Any], max_entities: int
) -> dict[str, Description]:
    return {
        "observation": describe(observation, is_action=False, max_entities=max_entities),
        "action": describe(action, is_action=True),
    }


def describe(space: Space[Any], *, is_action: bool, max_entities: int = 0) -> Description:
    """A tree of "dict" and "tuple" nodes, with "box", "choice" and "entities" leaves."""
    describe_item = partial(describe, is_action=is_action, max_entities=max_entities)
    if isinstance(space, spaces.Dict):
        items = {key: describe_item(item) for key, item in space.spaces.items()}
        return {"kind": "dict", "items": items}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "items": [describe_item(item) for item in space]}
    if isinstance(space, spaces.Sequence) and max_entities:
        return {
            "kind": "entities",
            "entity": describe(space.feature_space, is_action=False),
            "rows": max_entities,
            "is_stacked": space.stack,
        }
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise UserError(
            f"The env's {'action' if is_action else 'observation'} space holds {space}."
            " Supported are Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict and, in an"
            " observation, a Sequence of those. A wrapper in env.wrappers can drop or convert it."
        )
    leaf = {"shape": [int(size) for size in space.shape or ()], "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return leaf | {"kind": "choice", "sizes": _listed(sizes), "start": _listed(space.start)}
    if isinstance(space, spaces.MultiBinary):
        count = int(np.prod(space.shape))
        as_choices = {"kind": "choice", "sizes": [2] * count, "start": [0] * count}
        return leaf | (as_choices if is_action else {"kind": "box", "low": [0], "high": [1]})
    # An integer Box turns an infinite bound into its dtype's limit.
    low = np.where(space.bounded_below, space.low, -np.inf)
    high = np.where(space.bounded_above, space.high, np.inf)
    if not is_action and len(np.unique(low)) == len(np.unique(high)) == 1:
        low, high = low.flat[:1], high.flat[:1]  # a picture's would swell every checkpoint
    return leaf | {"kind": "box", "low": _listed(low), "high": _listed(high)}


def _listed(values: Any) -> list[Any]:
    return np.ravel(values).tolist()


def leaves_of(node: Description, route: Route = ()) -> Iterator[tuple[Route, Description]]:
    if "items" not in node:
        yield route, node
        return
    items = node["items"].items() if node["kind"] == "dict" else enumerate(node["items"])
    for key, item in items:
        yield from leaves_of(item, (*route, key))


def bounds_of(leaf: Description) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A box's, with infinity in place of the large numbers that stand in for it."""
    dtype = np.dtype(leaf["dtype"])
    limit = NO_BOUND
    if dtype.kind == "f":
        limit = min(limit, float(np.finfo(dtype).max))
    elif dtype.itemsize >= 4:  # whereas a byte's 255 is a real bound
        limit = min(limit, float(np.iinfo(dtype.name).max))
    low = np.array(leaf.get("low", [-np.inf]), np.float64)
    high = np.array(leaf.get("high", [np.inf]), np.float64)
    return np.where(low > -limit, low, -np.inf), np.where(high < limit, high, np.inf)
