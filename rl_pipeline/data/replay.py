"""A replay buffer: the latest rollouts' rows in a ring, still linked to each agent's next."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import MEGABYTE, require_memory
from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Column, Rollout, Rows
from rl_pipeline.data.transitions import Transitions
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import EnvSpec

COPIED_COLUMNS = ("mask", "memory", "continuous", "discrete", "reward", "complete")


class Sample(NamedTuple):
    """N steps, as rows of the buffer."""

    row: Rows  # [N]
    next_row: Rows  # [N] the row itself where its next observation was not kept
    running: Rows | None = None  # how the steps form sequences, if they do; see `Memory`


class ReplayBuffer:
    """The experience that an off-policy algorithm draws from. Each observation is stored once.

    As in a rollout, a row is one decision, and a row that is not complete has only an observation.
    Rows are numbered for ever, and row n is kept at n % capacity. Links point forward, so a row is
    always overwritten before the one that it leads to.
    """

    def __init__(
        self, spec: EnvSpec, memory_size: int, most_rows: int, most_megabytes: float
    ) -> None:
        one_row = Rollout(spec, 1, memory_size)
        columns = {name: one_row.columns[name] for name in COPIED_COLUMNS}
        columns["next_number"] = np.zeros(1, np.int64)  # also past an ending, if that was kept
        columns["is_terminal"] = np.zeros(1, np.bool_)  # so that no value stands in for a future
        columns["age"] = np.zeros(1, np.int32)  # the steps of its episode before it, with a memory
        row_bytes = sum(each.nbytes for each in (*one_row.observations.values(), *columns.values()))
        self.capacity = min(most_rows, int(most_megabytes * MEGABYTE) // row_bytes)
        self.megabytes = self.capacity * row_bytes / MEGABYTE
        advice = "Lower algo.collect.buffer_megabytes."
        require_memory(self.capacity * row_bytes, "The replay buffer", advice)

        def table(like: Mapping[str, Column]) -> dict[str, Column]:
            return {n: np.zeros((self.capacity, *a.shape[1:]), a.dtype) for n, a in like.items()}

        self.observations = table(one_row.observations)
        self.columns = table(columns)
        self.rows_added = 0
        self._has_memory = memory_size > 0
        # Each agent's row that ended the last rollout. It is the first of that agent's next.
        self._open_row = AgentTable(np.int64, fill=NO_ROW)

    @property
    def size(self) -> int:
        return min(self.rows_added, self.capacity)

    def add(self, rollout: Rollout) -> None:
        if rollout.size > self.capacity:
            raise UserError(
                f"The replay buffer holds {self.capacity:,} steps, which is less than a rollout"
                f" of {rollout.size:,}. Raise algo.collect.buffer_size or buffer_megabytes."
            )
        links = rollout.links_past_endings()
        is_followed = rollout["complete"] & (links != NO_ROW)
        has_previous = np.zeros(rollout.size, np.bool_)
        has_previous[links[is_followed]] = True
        rows = np.flatnonzero(rollout["complete"] | has_previous)
        numbers = np.full(rollout.size + 1, NO_ROW)  # the last entry is for NO_ROW itself
        numbers[rows], is_new = self._number(rollout, rows, has_previous[rows])

        places = numbers[rows] % self.capacity
        for name, part in self.observations.items():
            part[places] = rollout.observations[name][rows]
        for name in COPIED_COLUMNS:
            self.columns[name][places] = rollout[name][rows]
        self.columns["next_number"][places] = numbers[np.where(is_followed, links, NO_ROW)[rows]]
        self.columns["is_terminal"][places] = rollout["next_row"][rows] == NO_ROW
        if self._has_memory:
            self._count_ages(places, places[is_new])

        latest_first = rows[::-1]
        agents, latest = np.unique(rollout["agent"][latest_first], return_index=True)
        self._open_row[agents] = numbers[latest_first[latest]]

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        """Single steps, drawn evenly."""
        rows = self._draw(count, generator, every=1)
        return Sample(rows, self._next_rows(rows))

    def sample_sequences(self, count: int, length: int, generator: torch.Generator) -> Sample:
        """At least `count` steps. Episodes are cut every `length` steps, and pieces are drawn."""
        rows = self._draw(count, generator, every=length)
        by_time: list[Rows] = []
        while len(by_time) < length and (rows != NO_ROW).any():
            by_time.append(rows)
            following = self._next_rows(rows)
            goes_on = (rows != NO_ROW) & (following != rows) & self.columns["complete"][following]
            rows = np.where(goes_on, following, NO_ROW)
        table = np.stack(by_time)  # [time, sequences]
        lengths = (table != NO_ROW).sum(axis=0)
        lengths = lengths[: np.searchsorted(lengths.cumsum(), count) + 1]
        table = table[: lengths.max(), np.argsort(-lengths, kind="stable")]
        is_present = table != NO_ROW
        return Sample(table[is_present], self._next_rows(table[is_present]), is_present.sum(axis=1))

    def transitions(self, sample: Sample) -> Transitions:
        actions = (self.columns[name][sample.row] for name in ("continuous", "discrete"))
        return Transitions(self.observations, sample.row, sample.next_row, *actions)

    def state_dict(self) -> dict[str, Any]:
        """It shares the buffer's memory, so write it out before any more rows are added."""
        tables = {"observations": self.observations, "columns": self.columns}
        return {
            "rows_added": self.rows_added,
            "open_row": self._open_row.state_dict(),
            **{
                key: {name: torch.from_numpy(array[: self.size]) for name, array in table.items()}
                for key, table in tables.items()
            },
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The capacity may have changed, and then the newest rows are kept."""
        saved_rows = len(state["columns"]["complete"])
        kept = min(saved_rows, self.capacity)
        # Rows are numbered afresh from 0 if a larger ring would otherwise have gaps.
        shift = state["rows_added"] - saved_rows if saved_rows < self.capacity else 0
        self.rows_added = state["rows_added"] - shift
        newest = np.arange(state["rows_added"] - kept, state["rows_added"])
        for key, table in (("observations", self.observations), ("columns", self.columns)):
            for name, array in table.items():
                array[(newest - shift) % self.capacity] = state[key][name].numpy()[
                    newest % saved_rows
                ]
        self._open_row.load_state_dict(state["open_row"])
        for numbers in (self.columns["next_number"][: self.size], self._open_row.values):
            numbers[:] = np.maximum(numbers - shift, NO_ROW)

    def _number(
        self, rollout: Rollout, rows: Rows, has_previous: NDArray[np.bool_]
    ) -> tuple[Rows, NDArray[np.bool_]]:
        """The number that each of these rows is stored under, and whether that is a new one."""
        numbers = self._open_row[rollout["agent"][rows]]
        is_kept = numbers >= max(self.rows_added + len(rows) - self.capacity, 0)
        is_new = has_previous | rollout["is_first"][rows] | ~is_kept
        for name, part in self.observations.items():  # a resumed run may have skipped a rollout
            stored = part[numbers[~is_new] % self.capacity]
            differs = stored != rollout.observations[name][rows[~is_new]]
            is_new[~is_new] = differs.any(axis=tuple(range(1, part.ndim)))
        numbers[is_new] = self.rows_added + np.arange(np.count_nonzero(is_new))
        self.rows_added += int(np.count_nonzero(is_new))
        return numbers, is_new

    def _count_ages(self, places: Rows, new_places: Rows) -> None:
        """A row that carries on from the last rollout has its age already."""
        age = self.columns["age"]
        age[new_places] = 0
        for place, following in zip(places, self._next_rows(places), strict=True):
            if following != place:
                age[following] = age[place] + 1

    def _draw(self, count: int, generator: torch.Generator, every: int) -> Rows:
        """Complete rows, whose age is a multiple of `every` unless no such row is left."""
        rows = np.empty(0, np.int64)
        while len(rows) < count:
            drawn = torch.randint(self.size, (2 * count * every,), generator=generator).numpy()
            drawn = drawn[self.columns["complete"][drawn]]
            starts = drawn[self.columns["age"][drawn] % every == 0]
            rows = np.concatenate([rows, starts if len(starts) else drawn])
        return rows[:count]

    def _next_rows(self, rows: Rows) -> Rows:
        following = self.columns["next_number"][rows]
        return np.where(following == NO_ROW, rows, following % self.capacity)
