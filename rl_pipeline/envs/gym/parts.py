"""Reading one part of a Gymnasium observation, and checking it against its space."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import BYTE_RANGE, PartSpec
from rl_pipeline.envs.gym.descriptions import Description, Route, bounds_of
from rl_pipeline.utils.compiling import jit

BOUNDS_TOLERANCE = 1e-4  # for rounding


class Stacked(NamedTuple):
    """Observations as a vector env gives them: one value, each leaf of which is [N, ...]."""

    values: Any


AnyObservations = Sequence[Any] | Stacked  # the former lists each agent's


class Part:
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
        low, high = bounds_of(leaf)
        bounds = (float(low.min(initial=np.inf)), float(high.max(initial=-np.inf)))
        is_board = len(self._shape) >= 2
        dtype = "uint8" if is_board and leaf["dtype"] == "uint8" else "float32"
        is_bounded = is_board and np.isfinite(bounds).all()
        self.spec = PartSpec(self._shape, dtype, bounds if is_bounded else None)
        is_any_byte = dtype == "uint8" and (low.max(), high.min()) == BYTE_RANGE
        if np.isfinite([low, high]).any() and not is_any_byte:
            lowest = low - BOUNDS_TOLERANCE * np.maximum(abs(low), 1)
            highest = high + BOUNDS_TOLERANCE * np.maximum(abs(high), 1)
            limits = np.empty((2, math.prod(self._shape)), np.float32)
            limits[0] = lowest
            limits[1] = highest
            self._limits = tuple(limits)

    def encode(self, observations: AnyObservations) -> NDArray[Any]:
        batch = self._read(observations)
        if isinstance(observations, Stacked) and batch.shape == self._shape:
            raise UserError(f"The {self._name} has shape {batch.shape}, so it is not a batch.")
        if batch.shape[1:] != self._shape:
            self._check_shape(batch.shape[1:])
        rows = batch.reshape(len(batch), -1)
        if self.leaf["kind"] == "choice":
            return _one_hot(rows, self.leaf, self._name)
        if self.spec.dtype == "uint8" != rows.dtype:
            self._check_bytes(rows)
        rows = rows.astype(self.spec.dtype, copy=False)
        if self._limits is not None:
            self._check_range(rows, *self._limits)
        return rows.reshape(len(batch), *self._shape)

    def _read(self, observations: AnyObservations) -> NDArray[Any]:
        values = values_at(self._route, observations, self._name)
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
        row, column = _first_outside(rows, low, high)
        if row >= 0:
            index = [int(each) for each in np.unravel_index(column, self._shape)]
            least, most = (side[column % len(side)] for side in bounds_of(self.leaf))
            self._limits = None
            self._warn(
                f"The {self._name} holds {rows[row, column]:g} at index {index}, outside its"
                f" space's bounds of {least:g} to {most:g}."
            )

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(message)


def values_at(route: Route, observations: AnyObservations, name: str) -> Sequence[Any]:
    """What each observation holds at the end of this route."""
    if isinstance(observations, Stacked):
        return values_at(route, [observations.values], name)[0]
    values = observations
    try:
        for key in route:
            values = [value[key] for value in values]
    except (LookupError, TypeError):
        raise UserError(f"The observation has no {name}, which its space has.") from None
    return values


@jit()
def _first_outside(rows: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> tuple[int, int]:
    """Its row and column, or (-1, -1). Compiled, since it runs at every step."""
    for row in range(len(rows)):
        for column in range(len(low)):
            if rows[row, column] < low[column] or rows[row, column] > high[column]:
                return row, column
    return -1, -1


def can_be_reshaped(given: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """A flat array may well be in the right order. One with its axes swapped is not."""
    axes = _long_axes(given), _long_axes(declared)
    is_flat = min(map(len, axes)) <= 1
    return axes[0] == axes[1] or (is_flat and math.prod(given) == math.prod(declared))


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _one_hot(choices: NDArray[Any], leaf: Description, name: str) -> NDArray[np.float32]:
    sizes = np.array(leaf["sizes"])
    indices = choices - leaf["start"]
    if not ((indices >= 0) & (indices < sizes) & (indices % 1 == 0)).all():
        raise UserError(f"The {name} holds a value outside its space: {choices.tolist()}.")
    encoded = np.zeros((len(choices), sizes.sum()), np.float32)
    np.put_along_axis(encoded, indices.astype(np.int64) + sizes.cumsum() - sizes, 1.0, axis=1)
    return encoded
