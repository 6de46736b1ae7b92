"""Bringing raw observations to a scale that a network can learn from."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.envs.contract import BYTE_RANGE, PartSpec
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.normaliser import (
    ROWS_AT_ONCE,
    Moments,
    Normaliser,
    moments_of,
    pooled_moments,
)
from rl_pipeline.models.pictures import layout_of

OBSERVATION_LIMIT = 10.0  # after scaling by a range, and the usual model.obs_clip
MIN_OBSERVATION_STD = 1e-4
MIN_BYTE_STD = 1 / OBSERVATION_LIMIT  # a change of one level then just reaches the limit
LEAST_USE_OF_BOUNDS = 1 / 8  # MiniGrid declares 0 to 255, and uses 0 to 10
SCALED_SPAN = 3.0  # about that of evenly spread values with a std of 1
LEAST_SPAN = 1e-12
ROUNDING = 1e-4  # of a mean; what a constant differs from it by must not be magnified
LEAST_ENTITY_SQUARE = 1e-30  # a row whose squares sum to less is padding

Range = tuple[float, float]
Measurements = dict[str, tuple[Any, ...]]  # by part: moments, or a range


class _CopiedRange(NamedTuple):
    """A range on a device."""

    low: NDArray[np.float64]  # the array that it was worked out from
    offset: Tensor
    width: Tensor


class RangeScaler(nn.Module):
    """Maps a fixed range into [-1, 1]. Zero stays zero if it is in the range."""

    def __init__(self, bounds: Range | None) -> None:
        super().__init__()
        self.bounds = bounds
        self.low, self.high = (np.array(end) for end in bounds or (0.0, 1.0))
        self._copied: _CopiedRange | None = None

    @property
    def offset(self) -> NDArray[np.float64]:
        return np.clip(0.0, self.low, self.high)

    @property
    def width(self) -> NDArray[np.float64]:
        width = np.maximum(self.high - self.offset, self.offset - self.low)
        return np.where(width > 0, width, 1.0)

    @property
    def limit(self) -> float:
        """Where scaled values are clipped. Bounds that start at 0 are only divided by."""
        return np.inf if self._is_at_bounds() else OBSERVATION_LIMIT

    def forward(self, values: Tensor) -> Tensor:
        # In place, and with no needless pass: a minibatch of pictures is large.
        scaled = values.to(torch.float32, copy=True)
        if self.bounds is not None and self._is_at_bounds():
            return scaled.div_(self.bounds[1] or 1.0)
        offset, width = self._offset_and_width_on(scaled.device)
        scaled.sub_(offset).div_(width)
        return scaled.clamp_(-OBSERVATION_LIMIT, OBSERVATION_LIMIT)

    def _offset_and_width_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """They are kept, since a copy to a GPU waits for it. A change always replaces `low`."""
        copied = self._copied
        if copied is None or copied.low is not self.low or copied.offset.device != device:
            with torch.inference_mode(False):  # so that a later gradient may use them
                offset = torch.tensor(self.offset, dtype=torch.float32).to(device)
                width = torch.tensor(self.width, dtype=torch.float32).to(device)
            self._copied = copied = _CopiedRange(self.low, offset, width)
        return copied.offset, copied.width

    def _is_at_bounds(self) -> bool:
        """Whether its range is still the bounds, and they start at 0."""
        if self.bounds is None or self.bounds[0] != 0:
            return False
        return bool((self.low == 0).all() and (self.high == self.bounds[1]).all())


class MeasuredRangeScaler(RangeScaler):
    """Gives each channel a range of its own.

    That is the bounds if its first values make fair use of them, and else the range seen so far.
    """

    def __init__(self, part: PartSpec, channel_axis: int | None) -> None:
        super().__init__(part.known_bounds)
        axes = range(-len(part.shape), 0)
        shape = [part.shape[axis] if axis == channel_axis else 1 for axis in axes]
        self._pooled_axes = (0, *(axis for axis in axes if axis != channel_axis))
        self.low, self.high = np.full(shape, self.low), np.full(shape, self.high)
        self._is_unseen = np.ones(shape, np.bool_)

    @property
    def is_blank(self) -> bool:
        return bool(self._is_unseen.any())

    def measure(self, values: NDArray[Any]) -> tuple[Tensor, Tensor]:
        # Over the rows first, which is far quicker where the channels come last.
        low = values.min(axis=0, keepdims=True).min(axis=self._pooled_axes, keepdims=True)
        high = values.max(axis=0, keepdims=True).max(axis=self._pooled_axes, keepdims=True)
        return torch.from_numpy(low[0]).double(), torch.from_numpy(high[0]).double()

    def merge(self, seen: tuple[Tensor, Tensor]) -> None:
        low, high = (end.numpy() for end in seen)
        span = self.bounds[1] - self.bounds[0] if self.bounds else np.inf
        waits = self._is_unseen & (low == high)  # a blank screen says nothing of the scale
        is_narrow = self._is_unseen & ~waits & (high - low < LEAST_USE_OF_BOUNDS * span)
        self.low = np.where(is_narrow, low, np.minimum(self.low, low))
        self.high = np.where(is_narrow, high, np.maximum(self.high, high))
        self._is_unseen = waits

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(np.stack([self.low, self.high, self._is_unseen]))

    def set_extra_state(self, state: Tensor) -> None:
        self.low, self.high, is_unseen = state.numpy().copy()
        self._is_unseen = is_unseen > 0


class Standardiser(Normaliser):
    """Standardises each number of one part by its own running mean and std."""

    def __init__(self, part: PartSpec, limit: float) -> None:
        min_std = MIN_BYTE_STD if part.dtype == "uint8" else MIN_OBSERVATION_STD
        super().__init__(part.shape, min_std, limit)

    @property
    def is_blank(self) -> bool:
        return bool(self.count == 0)

    def measure(self, values: NDArray[Any]) -> tuple[Any, ...]:
        return tuple(moments_of(torch.from_numpy(values)))


class SpanScaler(Standardiser):
    """Centres each number of one part, and scales it by the span of the values that it has taken.

    Its std would make giants of the rare values, such as a flag that is seldom set.
    """

    low: Tensor
    high: Tensor

    def __init__(self, part: PartSpec, limit: float) -> None:
        super().__init__(part, limit)
        self.register_buffer("low", torch.full(part.shape, torch.inf))
        self.register_buffer("high", torch.full(part.shape, -torch.inf))

    @property
    def std(self) -> Tensor:
        return (
            ((self.high - self.low) / SCALED_SPAN)
            .maximum(ROUNDING * self.mean.abs())
            .clamp(min=LEAST_SPAN)
        )

    def measure(self, values: NDArray[Any]) -> tuple[Any, ...]:
        ends = (torch.from_numpy(end).float() for end in (values.min(axis=0), values.max(axis=0)))
        return (*super().measure(values), *ends)

    def merge(self, seen: tuple[Any, ...]) -> None:
        *moments, low, high = seen
        super().merge(Moments(*moments))
        self.low = self.low.minimum(low.to(self.low.device))
        self.high = self.high.maximum(high.to(self.high.device))


class EntityScaler(Normaliser):
    """Standardises each feature over all the entities, so that their order does not matter.

    It adds a last column, which is 1 for an entity and 0 for a row of padding.
    """

    least_square: Tensor

    def __init__(self, part: PartSpec, limit: float | None) -> None:
        """With no `limit`, it is never shown any statistics, and only adds the column."""
        super().__init__(part.shape[-1:], MIN_OBSERVATION_STD, limit)
        # Saved with the weights, since mlagents-learn's were trained with a far larger one.
        self.register_buffer("least_square", torch.tensor(LEAST_ENTITY_SQUARE))

    @property
    def is_blank(self) -> bool:
        return bool(self.count == 0)

    def forward(self, values: Tensor) -> Tensor:
        values = values.float()
        features = values.dim() - 1  # their axis, which opset 9 cannot count from the end
        squares = (values * values).sum(dim=features, keepdim=True)
        present = 1 - (squares < self.least_square).float()
        scaled = values if self.limit is None else super().forward(values)
        return torch.cat([scaled, present], dim=features)

    def measure(self, values: NDArray[Any]) -> tuple[Any, ...]:
        rows = torch.from_numpy(values).float().flatten(0, -2)
        entities = rows[rows.square().sum(dim=1) >= self.least_square.item()]
        if not len(entities):
            return 0, torch.zeros(self.mean.shape), torch.ones(self.mean.shape)
        return tuple(moments_of(entities))

    def merge(self, seen: Moments) -> None:
        if seen[0]:
            super().merge(seen)


def _scaler_for(
    part: PartSpec,
    is_picture: bool,
    is_measured: bool,
    obs_norm: bool,
    obs_clip: float,
    layout: str,
    standardiser: type[Standardiser],
) -> nn.Module | None:
    """A part whose range is not measured has its bytes divided by 255."""
    if not is_measured and part.dtype == "uint8":
        return RangeScaler(BYTE_RANGE)
    if obs_norm and not is_picture:
        return standardiser(part, obs_clip)
    if not is_measured:
        return None
    bounds = part.known_bounds
    is_large = bounds is not None and max(map(abs, bounds)) > 1
    if not (is_picture or is_large) or not all(part.shape):
        return None
    channel_axis = None
    if len(part.shape) > 2:
        channel_axis = -1 if layout_of(part, layout).channels_last else -3
    return MeasuredRangeScaler(part, channel_axis)


def _extremes(values: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """A few rows with the same range as these, which spares a copy of a rollout of pictures."""
    rows = np.arange(len(values))[rows]
    pieces = (values[some] for some in np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1))
    return np.array([end for piece in pieces for end in (piece.min(axis=0), piece.max(axis=0))])


class InputScaling(nn.Module):
    """A scaler for each part. A picture's pixels share weights, so they share a scale too."""

    def __init__(
        self,
        parts: Mapping[str, PartSpec],
        pictures: Collection[str],
        obs_norm: bool,
        layout: str = "auto",
        obs_clip: float = OBSERVATION_LIMIT,
        measures_pictures: bool = True,  # otherwise they are scaled as Unity scales them
        entities: Collection[str] = (),
        standardises_entities: bool = False,
        standardiser: type[Standardiser] = Standardiser,
    ) -> None:
        super().__init__()
        self._obs_clip = obs_clip
        entity_limit = obs_clip if standardises_entities else None
        self.entities = {name: EntityScaler(parts[name], entity_limit) for name in entities}
        parts = {name: part for name, part in parts.items() if name not in entities}
        scalers = {}
        for name, part in parts.items():
            is_picture = name in pictures
            is_measured = not part.is_legacy and (measures_pictures or not is_picture)
            scalers[name] = _scaler_for(
                part, is_picture, is_measured, obs_norm, obs_clip, layout, standardiser
            )
        self.standardised = {n: s for n, s in scalers.items() if isinstance(s, Standardiser)}
        self.ranged = {n: s for n, s in scalers.items() if isinstance(s, RangeScaler)}
        self._measured: dict[str, Standardiser | MeasuredRangeScaler | EntityScaler] = {
            name: scaler
            for name, scaler in scalers.items()
            if isinstance(scaler, Standardiser | MeasuredRangeScaler)
        }
        self._measured |= self.entities if standardises_entities else {}
        self._unscaled_bytes = [
            name for name in parts if scalers[name] is None and parts[name].dtype == "uint8"
        ]
        # Lists, since a ModuleDict forbids the dots in names such as "terrain_grid.terrain_type".
        self.normalisers = nn.ModuleList(self.standardised.values())
        self.range_scalers = nn.ModuleList(self.ranged.values())
        self.entity_scalers = nn.ModuleList(self.entities.values())

    def forward(self, parts: Parts) -> Parts:
        scaled = dict(parts)
        for name in (*self._unscaled_bytes, *self.standardised, *self.ranged, *self.entities):
            scaled[name] = self.scale(name, parts[name])
        return scaled

    def scale(self, name: str, values: Tensor) -> Tensor:
        scaler = self.standardised.get(name) or self.ranged.get(name) or self.entities.get(name)
        return values.float() if scaler is None else scaler(values)

    def limit(self, name: str) -> float:
        """Where a part is clipped once it is scaled."""
        return self._obs_clip if name in self.standardised else OBSERVATION_LIMIT

    def blank_parts(self) -> list[str]:
        """Those that have no statistics yet."""
        return [name for name, scaler in self._measured.items() if scaler.is_blank]

    def measure(self, observations: Mapping[str, NDArray[Any]], rows: NDArray[Any]) -> Measurements:
        """The statistics of these rows, which change nothing until they are merged."""
        seen: Measurements = {}
        for name, scaler in self._measured.items():
            values = observations[name]
            is_range = isinstance(scaler, MeasuredRangeScaler)
            seen[name] = scaler.measure(_extremes(values, rows) if is_range else values[rows])
            if not all(torch.as_tensor(value).isfinite().all() for value in seen[name]):
                raise FloatingPointError(f"The observation part {name!r} is too large for float32.")
        return seen

    def pool(self, measurements: Sequence[Measurements]) -> Measurements:
        """What `measure` would give for all of their rows together."""
        pooled: Measurements = {}
        for name, scaler in self._measured.items():
            samples = [each[name] for each in measurements]
            pooled[name] = ()
            if isinstance(scaler, Normaliser):
                pooled[name] += tuple(pooled_moments([Moments(*each[:3]) for each in samples]))
            if isinstance(scaler, MeasuredRangeScaler | SpanScaler):
                lows, highs = (torch.stack([each[end] for each in samples]) for end in (-2, -1))
                pooled[name] += (lows.amin(dim=0), highs.amax(dim=0))
        return pooled

    def merge(self, measurements: Measurements) -> None:
        for name, seen in measurements.items():
            self._measured[name].merge(seen)  # type: ignore[arg-type]
