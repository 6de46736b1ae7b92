"""Translating between Gymnasium's spaces and named parts, continuous vectors and branches.

A space is first described in plain values. A checkpoint keeps that description, so a loaded policy
takes and gives exactly what the env did.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import (
    BYTE_RANGE,
    Actions,
    ActionSpec,
    EnvSpec,
    Observations,
    PartSpec,
)

Description = dict[str, Any]
Route = tuple[str | int, ...]  # the keys and indices that lead to a leaf

NO_BOUND = 1e15  # a bound of this size stands in for infinity
WIDE_BOUNDS = 1e6  # one of this size may
BOUNDS_TOLERANCE = 1e-4  # for rounding

logger = logging.getLogger(__name__)


def describe(space: Space[Any], *, is_action: bool) -> Description:
    """A tree of "dict" and "tuple" nodes, with "box" and "choice" leaves."""
    if isinstance(space, spaces.Dict):
        items = {key: describe(item, is_action=is_action) for key, item in space.spaces.items()}
        return {"kind": "dict", "items": items}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "items": [describe(item, is_action=is_action) for item in space]}
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise UserError(
            f"The env's {'action' if is_action else 'observation'} space holds {space}."
            " Supported are Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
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


def _leaves(node: Description, route: Route = ()) -> Iterator[tuple[Route, Description]]:
    if "items" not in node:
        yield route, node
        return
    items = node["items"].items() if node["kind"] == "dict" else enumerate(node["items"])
    for key, item in items:
        yield from _leaves(item, (*route, key))


def _bounds(leaf: Description) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A box's, with infinity in place of the large numbers that stand in for it."""
    dtype, limit = np.dtype(leaf["dtype"]), NO_BOUND
    if dtype.kind == "f":
        limit = min(limit, float(np.finfo(dtype).max))
    elif dtype.itemsize >= 4:  # whereas a byte's 255 is a real bound
        limit = min(limit, float(np.iinfo(dtype.name).max))
    low = np.array(leaf.get("low", [-np.inf]), np.float64)
    high = np.array(leaf.get("high", [np.inf]), np.float64)
    return np.where(low > -limit, low, -np.inf), np.where(high < limit, high, np.inf)


def _name(route: Route, whole: str) -> str:
    return ".".join(map(str, route)) or whole


class Spaces:
    """One env's observation and action spaces. `warn` hears of values that do not fit them."""

    def __init__(
        self, described: Mapping[str, Description], warn: Callable[[str], None] = logger.warning
    ) -> None:
        self._action = described["action"]
        self._parts = {
            _name(route, "observation"): _Part(_name(route, "observation"), route, leaf, warn)
            for route, leaf in _leaves(described["observation"])
        }
        leaves = [leaf for _, leaf in _leaves(self._action)]
        boxes = [_bounds(leaf) for leaf in leaves if leaf["kind"] == "box"]
        low = np.concatenate([[], *(box[0] for box in boxes)])
        high = np.concatenate([[], *(box[1] for box in boxes)])
        # An open side has nothing to scale to, so that dimension gets the policy's [-1, 1] as it is
        # or, beside a finite bound, the two units next to that bound.
        self._low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1.0))
        self._high = np.where(np.isfinite(high), high, self._low + 2)
        self.has_open_actions = not np.isfinite([low, high]).all()
        self._half_range = (self._high - self._low) / 2
        self.has_wide_actions = bool((self._half_range >= WIDE_BOUNDS / 2).any())
        self.bounds = (self._low, self._high)
        self.first_choices = [start for leaf in leaves for start in leaf.get("start", ())]
        branches = tuple(size for leaf in leaves for size in leaf.get("sizes", ()))
        self.spec = EnvSpec(
            observations={name: part.spec for name, part in self._parts.items()},
            action=ActionSpec(len(low), branches),
            spaces=dict(described),
        )

    def encode(self, observations: Sequence[Any]) -> Observations:
        """A batch of named parts, from each agent's observation. Choices become one-hot."""
        return {name: part.encode(observations) for name, part in self._parts.items()}

    def decode(self, actions: Actions) -> list[Any]:
        """Each agent's action in the env's own space, scaled to its bounds."""
        columns: dict[str, Any] = {"box": actions.continuous, "choice": actions.discrete}
        if len(self._low):
            columns["box"] = self._low + (actions.continuous + 1.0) * self._half_range
        return _assemble(self._action, columns)

    def difference_from(self, earlier: Self) -> str | None:
        """Why the same inputs or outputs would mean something else here, if they would."""
        was, now = earlier._action_names(), self._action_names()
        if was != now and len(was) == len(now) > 1:
            return f"its actions were {', '.join(was)}, and here they are {', '.join(now)}"
        if self.first_choices != earlier.first_choices:
            return f"its choices started at {earlier.first_choices}, not {self.first_choices}"
        for name in self._parts.keys() & earlier._parts.keys():
            before, after = earlier._parts[name].leaf, self._parts[name].leaf
            if any(before.get(key) != after.get(key) for key in ("kind", "sizes", "start")):
                return f"the choices of {name} are not those that it had"
        return None

    def _action_names(self) -> list[str]:
        """In the order of the policy's outputs, in which the boxes come first."""
        leaves = sorted(_leaves(self._action), key=lambda pair: pair[1]["kind"])
        return [f"{_name(route, 'action')} {leaf['shape']}" for route, leaf in leaves]


class _Part:
    """One leaf of the observation space."""

    def __init__(
        self, name: str, route: Route, leaf: Description, warn: Callable[[str], None]
    ) -> None:
        self.leaf = leaf
        self._name = name
        self._route = route
        self._shape = tuple(leaf["shape"])
        self._warn = warn
        self._warned: set[str] = set()
        self._limits: tuple[Any, Any] | None = None  # None: there is nothing to check
        if leaf["kind"] == "choice":
            self.spec = PartSpec((sum(leaf["sizes"]),))
            return
        low, high = _bounds(leaf)
        bounds = (float(low.min(initial=np.inf)), float(high.max(initial=-np.inf)))
        is_board = len(self._shape) >= 2
        dtype = "uint8" if is_board and leaf["dtype"] == "uint8" else "float32"
        is_bounded = is_board and np.isfinite(bounds).all()
        self.spec = PartSpec(self._shape, dtype, bounds if is_bounded else None)
        is_any_byte = dtype == "uint8" and (low.max(), high.min()) == BYTE_RANGE
        if np.isfinite([low, high]).any() and not is_any_byte:
            lowest = low - BOUNDS_TOLERANCE * np.maximum(abs(low), 1)
            highest = high + BOUNDS_TOLERANCE * np.maximum(abs(high), 1)
            self._limits = (lowest.astype(np.float32), highest.astype(np.float32))

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]:
        batch = self._read(observations)
        if batch.shape[1:] != self._shape:
            self._check_shape(batch.shape[1:])
        rows = batch.reshape(len(batch), -1)
        if self.leaf["kind"] == "choice":
            return _one_hot(rows, self.leaf, self._name)
        if self.spec.dtype == "uint8" != rows.dtype:
            self._check_bytes(rows)
        if self._limits is not None:
            self._check_range(rows, *self._limits)
        return rows.astype(self.spec.dtype, copy=False).reshape(len(batch), *self._shape)

    def _read(self, observations: Sequence[Any]) -> NDArray[Any]:
        values = observations
        try:
            for key in self._route:
                values = [value[key] for value in values]
        except (LookupError, TypeError):
            raise UserError(f"The observation has no {self._name}, which its space has.") from None
        try:
            batch = np.array(values)
            return batch if batch.dtype.kind in "biuf" else batch.astype(np.float32)
        except (ValueError, TypeError):
            raise UserError(
                f"The {self._name} is not always numbers of shape {self._shape}, as its space says."
            ) from None

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        message = f"The {self._name} has shape {shape}, but its space says {self._shape}."
        if not can_be_reshaped(shape, self._shape):
            raise UserError(message)
        if _long_axes(shape) != _long_axes(self._shape):
            self._warn_once("shape", f"{message} It is reshaped.")

    def _check_bytes(self, rows: NDArray[Any]) -> None:
        fits = (rows >= 0) & (rows < 256)
        if not fits.all():
            raise UserError(f"The {self._name} holds {rows[~fits][0]:g}, but its space is uint8.")
        if (rows % 1).any():
            message = f"The {self._name} holds fractions, which are lost since its space is uint8."
            self._warn_once("fractions", message)

    def _check_range(self, rows: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> None:
        outside = (rows < low) | (rows > high)
        if np.count_nonzero(outside):
            row, column = np.argwhere(outside)[0]
            index = [int(each) for each in np.unravel_index(column, self._shape)]
            least, most = (side[column % len(side)] for side in _bounds(self.leaf))
            self._limits = None
            self._warn(
                f"The {self._name} holds {rows[row, column]:g} at index {index}, outside its"
                f" space's bounds of {least:g} to {most:g}."
            )

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(message)


def can_be_reshaped(given: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """A flat array may well be in the right order. One with its axes swapped is not."""
    axes = _long_axes(given), _long_axes(declared)
    is_flat = min(map(len, axes)) <= 1
    return axes[0] == axes[1] or (is_flat and math.prod(given) == math.prod(declared))


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _one_hot(choices: NDArray[Any], leaf: Description, name: str) -> NDArray[np.float32]:
    sizes, indices = np.array(leaf["sizes"]), choices - leaf["start"]
    if not ((indices >= 0) & (indices < sizes) & (indices % 1 == 0)).all():
        raise UserError(f"The {name} holds a value outside its space: {choices.tolist()}.")
    encoded = np.zeros((len(choices), sizes.sum()), np.float32)
    np.put_along_axis(encoded, indices.astype(np.int64) + sizes.cumsum() - sizes, 1.0, axis=1)
    return encoded


def _assemble(node: Description, columns: dict[str, NDArray[Any]]) -> list[Any]:
    """Every agent's value for this node. Leaves use up the columns in order."""
    if "items" in node:
        items = node["items"]
        is_dict = node["kind"] == "dict"
        children = [_assemble(item, columns) for item in (items.values() if is_dict else items)]
        rows = zip(*children, strict=True)
        return [dict(zip(items, row, strict=True)) for row in rows] if is_dict else list(rows)
    kind, width = node["kind"], len(node["low" if node["kind"] == "box" else "sizes"])
    values, columns[kind] = columns[kind][:, :width], columns[kind][:, width:]
    if kind == "choice" and not node["shape"]:
        return [choice + node["start"][0] for choice in values.ravel().tolist()]
    if kind == "choice":
        values = values + node["start"]
    elif not node["dtype"].startswith("float"):
        values = values.round()
    return list(values.astype(node["dtype"]).reshape(-1, *node["shape"]))
