"""Translating between Gymnasium's spaces and named parts, continuous vectors and branches.

A space is first described in plain values. A checkpoint keeps that description, so a loaded policy
takes and gives exactly what the env did.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import Actions, ActionSpec, EnvSpec, Observations, PartSpec

Description = dict[str, Any]
Route = tuple[str | int, ...]  # the keys and indices that lead to a leaf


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
    if not is_action:
        return leaf | {"kind": "box"}
    if isinstance(space, spaces.MultiBinary):
        count = int(np.prod(space.shape))
        return leaf | {"kind": "choice", "sizes": [2] * count, "start": [0] * count}
    return leaf | {"kind": "box", "low": _listed(space.low), "high": _listed(space.high)}


def _listed(values: Any) -> list[Any]:
    return np.ravel(values).tolist()


def _leaves(node: Description, route: Route = ()) -> Iterator[tuple[Route, Description]]:
    if "items" not in node:
        yield route, node
        return
    items = node["items"].items() if node["kind"] == "dict" else enumerate(node["items"])
    for key, item in items:
        yield from _leaves(item, (*route, key))


class Spaces:
    """One env's observation and action spaces."""

    def __init__(self, described: Mapping[str, Description]) -> None:
        self._action = described["action"]
        self._parts = {
            ".".join(map(str, route)) or "observation": (route, leaf, _part_spec(leaf))
            for route, leaf in _leaves(described["observation"])
        }
        leaves = [leaf for _, leaf in _leaves(self._action)]
        low, high = (
            np.array([bound for leaf in leaves for bound in leaf.get(side, ())], np.float64)
            for side in ("low", "high")
        )
        # An open side has nothing to scale to, so that dimension gets the policy's [-1, 1] as it is
        # or, beside a finite bound, the two units next to that bound.
        self._low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1.0))
        self._high = np.where(np.isfinite(high), high, self._low + 2)
        self.has_open_actions = not np.isfinite([low, high]).all()
        self._half_range = (self._high - self._low) / 2
        self.bounds = (self._low, self._high)
        self.first_choices = [start for leaf in leaves for start in leaf.get("start", ())]
        branches = tuple(size for leaf in leaves for size in leaf.get("sizes", ()))
        self.spec = EnvSpec(
            observations={name: part for name, (_, _, part) in self._parts.items()},
            action=ActionSpec(len(low), branches),
            spaces=dict(described),
        )

    def encode(self, observations: Sequence[Any]) -> Observations:
        """A batch of named parts, from each agent's observation. Choices become one-hot."""
        parts = {}
        for name, (route, leaf, part) in self._parts.items():
            values = observations
            for key in route:
                values = [value[key] for value in values]
            batch = np.array(values, np.int64 if leaf["kind"] == "choice" else part.dtype)
            if batch.size != len(observations) * math.prod(leaf["shape"]):
                raise UserError(
                    f"The {name} has shape {batch.shape[1:]}, but its space says"
                    f" {tuple(leaf['shape'])}."
                )
            if leaf["kind"] == "choice":
                batch = _one_hot(batch.reshape(len(batch), -1), leaf, name)
            parts[name] = batch.reshape(len(batch), *part.shape)
        return parts

    def decode(self, actions: Actions) -> list[Any]:
        """Each agent's action in the env's own space, scaled to its bounds."""
        columns: dict[str, Any] = {"box": actions.continuous, "choice": actions.discrete}
        if len(self._low):
            columns["box"] = self._low + (actions.continuous + 1.0) * self._half_range
        return _assemble(self._action, columns)


def _part_spec(leaf: Description) -> PartSpec:
    if leaf["kind"] == "choice":
        return PartSpec((sum(leaf["sizes"]),))
    is_image = leaf["dtype"] == "uint8" and len(leaf["shape"]) >= 2
    return PartSpec(tuple(leaf["shape"]), "uint8" if is_image else "float32")


def _one_hot(choices: NDArray[Any], leaf: Description, name: str) -> NDArray[np.float32]:
    sizes, indices = np.array(leaf["sizes"]), choices - leaf["start"]
    if ((indices < 0) | (indices >= sizes)).any():
        raise UserError(f"The {name} holds a value outside its space: {choices.tolist()}.")
    encoded = np.zeros((len(choices), sizes.sum()), np.float32)
    np.put_along_axis(encoded, indices + sizes.cumsum() - sizes, 1.0, axis=1)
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
