"""Translating between Gymnasium's spaces and named parts, continuous vectors and branches.

A space is first described in plain values. A checkpoint keeps that description, so a loaded policy
takes and gives exactly what the env did.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.contract import (
    Actions,
    ActionSpec,
    EnvSpec,
    Observations,
)
from rl_pipeline.envs.gym.descriptions import Description, Route, bounds_of, leaves_of
from rl_pipeline.envs.gym.entities import EntityList
from rl_pipeline.envs.gym.parts import AnyObservations, Part

WIDE_BOUNDS = 1e6  # bounds this far apart may stand in for none

logger = logging.getLogger(__name__)


def _name(route: Route, whole: str) -> str:
    return ".".join(map(str, route)) or whole


class Spaces:
    """One env's observation and action spaces. `warn` hears of values that do not fit them."""

    def __init__(
        self, described: Mapping[str, Description], warn: Callable[[str], None] = logger.warning
    ) -> None:
        self._action = described["action"]
        self._parts: dict[str, Part | EntityList] = {}
        for route, leaf in leaves_of(described["observation"]):
            name = _name(route, "observation")
            reader = EntityList if leaf["kind"] == "entities" else Part
            self._parts[name] = reader(name, route, leaf, warn)
        leaves = [leaf for _, leaf in leaves_of(self._action)]
        boxes = [bounds_of(leaf) for leaf in leaves if leaf["kind"] == "box"]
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

    def encode(self, observations: AnyObservations) -> Observations:
        """A batch of named parts, from each agent's observation. Choices become one-hot."""
        return {name: part.encode(observations) for name, part in self._parts.items()}

    def decode(self, actions: Actions) -> list[Any]:
        """Each agent's action in the env's own space, scaled to its bounds."""
        return _listed(self._action, self.decode_stacked(actions))

    def decode_stacked(self, actions: Actions) -> Any:
        """The same as a vector env takes them: one value, each leaf of which is [N, ...]."""
        columns: dict[str, Any] = {"box": actions.continuous, "choice": actions.discrete}
        if len(self._low):
            columns["box"] = self._low + (actions.continuous + 1.0) * self._half_range
        return _assemble(self._action, columns)

    def difference_from(self, earlier: Self) -> str | None:
        """Why the same inputs or outputs would mean something else here, if they would."""
        was = earlier._action_names()
        now = self._action_names()
        if was != now and len(was) == len(now) > 1:
            return f"its actions were {', '.join(was)}, and here they are {', '.join(now)}"
        if self.first_choices != earlier.first_choices:
            return f"its choices started at {earlier.first_choices}, not {self.first_choices}"
        for name in self._parts.keys() & earlier._parts.keys():
            before = earlier._parts[name].leaf
            after = self._parts[name].leaf
            if any(before.get(key) != after.get(key) for key in ("kind", "sizes", "start")):
                return f"the choices of {name} are not those that it had"
        return None

    def _action_names(self) -> list[str]:
        """In the order of the policy's outputs, in which the boxes come first."""
        leaves = sorted(leaves_of(self._action), key=lambda pair: pair[1]["kind"])
        return [f"{_name(route, 'action')} {leaf['shape']}" for route, leaf in leaves]


def _assemble(node: Description, columns: dict[str, NDArray[Any]]) -> Any:
    """The agents' stacked values for this node. Leaves use up the columns in order."""
    kind = node["kind"]
    if kind == "dict":
        return {key: _assemble(item, columns) for key, item in node["items"].items()}
    if kind == "tuple":
        return tuple(_assemble(item, columns) for item in node["items"])
    width = len(node["low" if kind == "box" else "sizes"])
    values = columns[kind][:, :width]
    columns[kind] = columns[kind][:, width:]
    if kind == "choice" and any(node["start"]):
        values = values + node["start"]
    elif kind == "box" and not node["dtype"].startswith("float"):
        values = values.round()
    return values.astype(node["dtype"]).reshape(len(values), *node["shape"])


def _listed(node: Description, stacked: Any) -> list[Any]:
    """Each agent's own value."""
    kind = node["kind"]
    if kind == "dict":
        columns = [_listed(item, stacked[key]) for key, item in node["items"].items()]
        return [dict(zip(stacked, row, strict=True)) for row in zip(*columns, strict=True)]
    if kind == "tuple":
        return list(zip(*map(_listed, node["items"], stacked), strict=True))
    return stacked.tolist() if kind == "choice" and not node["shape"] else list(stacked)
