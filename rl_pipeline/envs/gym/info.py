"""Reading numbers from an env's `info`. One that is absent is NaN."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError, suggest

SUCCESS_KEYS = ("is_success", "success")  # Gymnasium-Robotics uses both

Info = Mapping[str, Any]

logger = logging.getLogger(__name__)


def read_numbers(info: Info, keys: Sequence[str]) -> list[float]:
    return [read_number(info, key) for key in keys]


def read_number(info: Info, key: str) -> float:
    """A dot in the key leads into a nested dict."""
    value = _find(info, key)
    if value is None:
        return math.nan
    try:
        return float(np.asarray(value, np.float64).item())
    except (TypeError, ValueError):
        raise UserError(f'info["{key}"] should be one number, and it is {value!r}.') from None


def read_success(info: Info) -> float:
    """Nobody asked for it, so a value that is not a number is passed over."""
    return next(
        (read_number(info, key) for key in SUCCESS_KEYS if _is_number(info.get(key))), math.nan
    )


def _is_number(value: Any) -> bool:
    is_array = getattr(value, "size", 0) == 1 and np.asarray(value).dtype.kind in "biuf"
    return is_array or isinstance(value, Real)


def _find(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    if key in info:
        return info[key]
    head, dot, rest = key.partition(".")
    return _find(info.get(head), rest) if dot else None


def numeric_keys(info: Info, prefix: str = "") -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from numeric_keys(value, f"{prefix}{key}.")
        elif _is_number(value):
            yield f"{prefix}{key}"


def info_of_copy(infos: Info, copy: int) -> dict[str, Any]:
    """From a vector env's, in which "_KEY" says which copies have KEY."""
    own: dict[str, Any] = {}
    for key, values in infos.items():
        is_flag = str(key).startswith("_") and key[1:] in infos
        if is_flag or (f"_{key}" in infos and not infos[f"_{key}"][copy]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_of_copy(values, copy)
        elif isinstance(values, list | tuple) or np.ndim(values):
            own[key] = values[copy] if copy < len(values) else None
        else:
            own[key] = values  # which is the same for all
    return own


class AbsentKeys:
    """Warns of keys that are asked for, and that a whole episode has gone without."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._is_known = np.zeros(len(keys), np.bool_)
        self._has_warned = False

    def note(self, values: NDArray[np.float64]) -> None:
        """`values` is [N, keys]."""
        self._is_known |= ~np.isnan(values).all(axis=0)

    def has_met(self, key: str) -> bool:
        return bool(self._is_known[self._keys.index(key)])

    def warn(self, available: Collection[str]) -> None:
        """Call when an episode ends. Only a warning, since a key may mark a rare event."""
        if self._has_warned:
            return
        self._has_warned = True
        for column in np.flatnonzero(~self._is_known).tolist():
            key = self._keys[column]
            logger.warning(
                f"No info in a whole episode had the key {key}. {advice(key, available)}"
            )


def advice(key: str, available: Collection[str]) -> str:
    return suggest(key, available) if available else "The last one had no numbers at all."
