"""Per-agent state, for when the number of agents is not known in advance."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rl_pipeline.envs.contract import Agents
from rl_pipeline.utils.state import Stateful


class AgentTable(Stateful):
    """An array indexed by agent, which grows as new agents appear."""

    saved = ("values",)

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...] = (), fill: Any = 0) -> None:
        self.fill = fill
        self.values: NDArray[Any] = np.full((0, *shape), fill, dtype)

    def __getitem__(self, agents: Agents) -> NDArray[Any]:
        try:
            return self.values[agents]
        except IndexError:  # rare, so cheaper than checking the bounds on every step
            self.make_room(agents)
            return self.values[agents]

    def __setitem__(self, agents: Agents, values: Any) -> None:
        try:
            self.values[agents] = values
        except IndexError:
            self.make_room(agents)
            self.values[agents] = values

    def make_room(self, agents: Agents) -> None:
        missing = int(agents.max(initial=-1)) + 1 - len(self.values)
        if missing > 0:
            shape = (max(missing, len(self.values)), *self.values.shape[1:])
            self.values = np.concatenate(
                [self.values, np.full(shape, self.fill, self.values.dtype)]
            )

    def clear(self, agents: Agents | None = None) -> None:
        """By default, everyone's."""
        if agents is None:
            self.values[:] = self.fill
        else:
            self[agents] = self.fill
