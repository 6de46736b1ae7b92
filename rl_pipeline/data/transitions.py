"""Steps with what followed them, from a rollout or from recordings, as reward models read them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Floats, Rollout, Rows
from rl_pipeline.envs.contract import Observations


class Transitions(NamedTuple):
    """N steps. They point into a table of observations, so that no image is copied."""

    observations: Observations
    row: Rows  # [N]
    next_row: Rows  # [N] NO_ROW where the next observation is not known
    continuous: Floats  # [N, size]
    discrete: NDArray[np.int64]  # [N, branches]

    def take(self, steps: Rows) -> Self:
        columns = (self.row, self.next_row, self.continuous, self.discrete)
        return type(self)(self.observations, *(column[steps] for column in columns))  # type: ignore[arg-type]


def transitions_in(rollout: Rollout, needs_next: bool) -> Transitions:
    """Its complete steps. With `needs_next`, only those whose next observation the env gave."""
    next_row = rollout.links_past_endings()
    is_wanted = rollout["complete"] & (next_row != NO_ROW) if needs_next else rollout["complete"]
    actions = (rollout["continuous"], rollout["discrete"])
    everything = Transitions(rollout.observations, np.arange(rollout.size), next_row, *actions)
    return everything.take(np.flatnonzero(is_wanted))


def recorded_transitions(pairs: Pairs, usable: NDArray[np.bool_]) -> Transitions:
    """The usable pairs. A recording has no episode's final observation."""
    actions = pairs.actions
    rows = np.arange(len(usable))
    everything = Transitions(
        pairs.observations, rows, pairs.links(), actions.continuous, actions.discrete
    )
    return everything.take(rows[usable])
