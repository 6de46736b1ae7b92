"""Bringing raw observations to a scale that a network can learn from."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.envs.contract import BYTE_RANGE, PartSpec
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.normaliser import Normaliser, moments_of

OBSERVATION_LIMIT = 10.0  # after scaling
MIN_OBSERVATION_STD = 1e-4
MIN_BYTE_STD = 1 / OBSERVATION_LIMIT  # a change of one level then just reaches the limit
LEAST_USE_OF_BOUNDS = 1 / 8  # MiniGrid declares 0 to 255, and uses 0 to 10

Range = tuple[float, float]
Measurements = dict[str, tuple[Any, ...]]  # by part: moments, or a range


class RangeScaler(nn.Module):
    """Maps a fixed range into [-1, 1]. Zero stays zero if it is in the range."""

    def __init__(self, bounds: Range | None) -> None:
        super().__init__()
        self.bounds = bounds
        self.range = bounds or (0.0, 1.0)

    @property
    def offset(self) -> float:
        low, high = self.range
        return min(max(0.0, low), high)

    @property
    def width(self) -> float:
        low, high = self.range
        return max(high - self.offset, self.offset - low) or 1.0

    def forward(self, values: Tensor) -> Tensor:
        # In place, and with no needless pass: a minibatch of pictures is large.
        scaled = values.to(torch.float32, copy=True)
        if self.offset:
            scaled.sub_(self.offset)
        scaled.div_(self.width)
        if self.range != self.bounds:
            scaled.clamp_(-OBSERVATION_LIMIT, OBSERVATION_LIMIT)
        return scaled


class MeasuredRangeScaler(RangeScaler):
    """Uses the bounds if the first values make fair use of them, and else the range seen so far."""

    def __init__(self, bounds: Range | None) -> None:
        super().__init__(bounds)
        self.is_blank = True

    def measure(self, values: NDArray[Any]) -> Range:
        return float(values.min()), float(values.max())

    def merge(self, seen: Range) -> None:
        low, high = seen
        if not self.is_blank:
            self.range = (min(self.range[0], low), max(self.range[1], high))
        elif low < high:  # a blank screen says nothing of the scale
            span = self.bounds[1] - self.bounds[0] if self.bounds else float("inf")
            if high - low < LEAST_USE_OF_BOUNDS * span:
                self.range = seen
            else:
                self.range = (min(self.range[0], low), max(self.range[1], high))
            self.is_blank = False

    def get_extra_state(self) -> Tensor:
        return torch.tensor([*self.range, self.is_blank], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        low, high, is_blank = state.tolist()
        self.range = (low, high)
        self.is_blank = bool(is_blank)


class Standardiser(Normaliser):
    """Standardises each number of one part by its own running mean and std."""

    def __init__(self, part: PartSpec) -> None:
        min_std = MIN_BYTE_STD if part.dtype == "uint8" else MIN_OBSERVATION_STD
        super().__init__(part.shape, min_std, OBSERVATION_LIMIT)

    @property
    def is_blank(self) -> bool:
        return bool(self.count == 0)

    def measure(self, values: NDArray[Any]) -> tuple[Any, ...]:
        return tuple(moments_of(torch.from_numpy(values)))


def _scaler_for(part: PartSpec, is_picture: bool, obs_norm: bool) -> nn.Module | None:
    if part.is_legacy:
        if part.dtype == "uint8":
            return RangeScaler(BYTE_RANGE)
        return Standardiser(part) if obs_norm and not is_picture else None
    bounds = part.known_bounds
    if is_picture:
        return MeasuredRangeScaler(bounds)
    if obs_norm:
        return Standardiser(part)
    is_large = bounds is not None and max(map(abs, bounds)) > 1
    return MeasuredRangeScaler(bounds) if is_large else None


class InputScaling(nn.Module):
    """A scaler for each part. Pictures are scaled as a whole, since their pixels share weights."""

    def __init__(
        self, parts: Mapping[str, PartSpec], pictures: Collection[str], obs_norm: bool
    ) -> None:
        super().__init__()
        scalers = {
            name: _scaler_for(part, name in pictures, obs_norm) for name, part in parts.items()
        }
        self.standardised = {n: s for n, s in scalers.items() if isinstance(s, Standardiser)}
        self.ranged = {n: s for n, s in scalers.items() if isinstance(s, RangeScaler)}
        self._measured = {
            name: scaler
            for name, scaler in scalers.items()
            if isinstance(scaler, Standardiser | MeasuredRangeScaler)
        }
        self._unscaled_bytes = [
            name for name in parts if scalers[name] is None and parts[name].dtype == "uint8"
        ]
        # Lists, since a ModuleDict forbids the dots in names such as "terrain_grid.terrain_type".
        self.normalisers = nn.ModuleList(self.standardised.values())
        self.range_scalers = nn.ModuleList(self.ranged.values())

    def forward(self, parts: Parts) -> Parts:
        scaled = dict(parts)
        for name in self._unscaled_bytes:
            scaled[name] = parts[name].float()
        for name, scaler in (*self.standardised.items(), *self.ranged.items()):
            scaled[name] = scaler(parts[name])
        return scaled

    def blank_parts(self) -> list[str]:
        """Those that have no statistics yet."""
        return [name for name, scaler in self._measured.items() if scaler.is_blank]

    def measure(self, observations: Mapping[str, NDArray[Any]], rows: NDArray[Any]) -> Measurements:
        """The statistics of these rows, which change nothing until they are merged."""
        seen: Measurements = {}
        for name, scaler in self._measured.items():
            seen[name] = scaler.measure(observations[name][rows])
            if not all(torch.as_tensor(value).isfinite().all() for value in seen[name]):
                raise FloatingPointError(f"The observation part {name!r} is too large for float32.")
        return seen

    def merge(self, measurements: Measurements) -> None:
        for name, seen in measurements.items():
            self._measured[name].merge(seen)  # type: ignore[arg-type]
