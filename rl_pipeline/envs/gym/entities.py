"""Reading a Gymnasium `Sequence` as a list of entities."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import PartSpec
from rl_pipeline.envs.gym.descriptions import Description, Route, leaves_of
from rl_pipeline.envs.gym.parts import AnyObservations, Part, values_at


class EntityList:
    """A `Sequence` as a table with a row for each entity, and rows of zeros after them.

    Each entity's row ends in a 1, so that one whose features are all 0 is not taken for padding.
    """

    def __init__(
        self, name: str, route: Route, leaf: Description, warn: Callable[[str], None]
    ) -> None:
        self.leaf = leaf
        self._name = name
        self._route = route
        self._warn = warn
        self._has_overflowed = False
        self._features = {
            within: Part(".".join(map(str, [name, *within])), (), feature, warn)
            for within, feature in leaves_of(leaf["entity"])
        }
        size = sum(math.prod(part.spec.shape) for part in self._features.values())
        self.spec = PartSpec((leaf["rows"], size + 1), is_buffer=True)

    def encode(self, observations: AnyObservations) -> NDArray[np.float32]:
        lists = values_at(self._route, observations, self._name)
        table = np.zeros((len(lists), *self.spec.shape), np.float32)
        columns = []
        for within, part in self._features.items():
            by_agent = [self._values(within, entities) for entities in lists]
            counts = np.array([len(values) for values in by_agent])
            if not counts.any():
                return table
            columns.append(part.encode([value for values in by_agent for value in values]))
        is_present = np.arange(self.leaf["rows"]) < counts[:, np.newaxis]
        table[is_present] = np.hstack(
            [*(each.reshape(len(each), -1) for each in columns), np.ones((counts.sum(), 1))]
        )
        return table

    def _values(self, within: Route, entities: Any) -> Sequence[Any]:
        """One feature of each of an agent's entities."""
        try:
            if self.leaf["is_stacked"]:  # the entities are then the first axis of each leaf
                [stacked] = values_at(within, [entities], self._name)
                values = list(stacked)
            else:
                values = list(values_at(within, entities, self._name))
        except TypeError:
            raise UserError(f"The {self._name} is not a list, as its space says.") from None
        rows = self.leaf["rows"]
        if len(values) > rows and not self._has_overflowed:
            self._has_overflowed = True
            self._warn(
                f"The {self._name} holds {len(values)} entities, and the policy sees only the first"
                f" {rows}. To see them all, train with a higher env.max_entities."
            )
        return values[:rows]
