"""A reward term that is written in the config alone."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.info_keys import INFO
from rl_pipeline.config.reward_schema import FieldTermSettings
from rl_pipeline.envs.rewards.term import Transition

MEASURES: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {  # each from [N, entries] to [N]
    "sum": lambda values: values.sum(axis=1),
    "abs": lambda values: np.abs(values).sum(axis=1),
    "square": lambda values: np.square(values).sum(axis=1),
    "norm": lambda values: np.linalg.norm(values, axis=1),
}


class FieldTerm:
    """A measure of some entries of a field: its value, its change, or its use as a potential."""

    def __init__(self, **settings: Any) -> None:
        self._settings = checked = FieldTermSettings(**settings)
        self.fields = [checked.field, *([checked.minus] if isinstance(checked.minus, str) else [])]
        self._reads_info = any(name.startswith(INFO) for name in self.fields)

    def __call__(self, transition: Transition) -> NDArray[Any]:
        kind = self._settings.kind
        reward = self._measure(transition.after)
        if kind == "potential":  # Ng et al., 1999: this form leaves the best policy as it was
            discount = np.asarray(transition.discount)
            reward = np.where(discount == 0, 0, discount * reward)
        if kind != "value":
            reward = reward - self._measure(transition.before)
        # NaN stands for a key that the info lacks.
        return np.where(np.isnan(reward), 0, reward) if self._reads_info else reward

    def _measure(self, fields: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        settings = self._settings
        values = _rows(fields[settings.field])
        size = values.shape[1]
        if settings.index is not None:
            if not all(-size <= index < size for index in settings.index):
                raise UserError(
                    f"index={settings.index} is outside {settings.field}, which has {size} entries."
                )
            values = values[:, settings.index]
        if settings.minus is not None:
            values = values - self._subtrahend(fields, values.shape[1], size)
        return MEASURES[settings.measure](values)

    def _subtrahend(
        self, fields: Mapping[str, NDArray[Any]], chosen: int, size: int
    ) -> NDArray[Any]:
        """`chosen` entries are wanted, of a field that has `size`."""
        minus = self._settings.minus
        other = _rows(fields[minus]) if isinstance(minus, str) else np.array([minus], np.float32)
        if isinstance(minus, str) and self._settings.index and other.shape[1] == size:
            other = other[:, self._settings.index]
        if other.shape[1] not in (1, chosen):
            raise UserError(
                f"minus={minus} has {other.shape[1]} entries, and is to be taken from {chosen}."
            )
        return other


def _rows(field: NDArray[Any]) -> NDArray[Any]:
    return field.reshape(len(field), -1)
