"""Experience as flat rows, each linked to the same agent's next row.

A row is one decision. It is *complete* once its reward is known, and only complete rows are learnt
from. The others hold just an observation, whose value stands in for the rest of the episode: the
final one of a cut-off episode, the last one of a dropped agent, or where the rollout stopped.
"""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.data.batch import Batch
from rl_pipeline.data.links import NO_ROW, complete_rows, generalised_advantages, link_rows
from rl_pipeline.data.minibatches import cut_into_sequences
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Agents, Decisions, Endings, EnvSpec, Observations, select
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.memory import Memory
from rl_pipeline.models.policy import Choice, Policy
from rl_pipeline.utils.state import Stateful, pack

Rows = NDArray[np.int64]
Floats = NDArray[np.float32]
# The most that goes through the critic at once, which bounds the memory that it takes.
CHUNK_ROWS, CHUNK_BYTES = 4096, 4_000_000
_LINK_COLUMNS = itemgetter("agent", "is_first", "next_row", "complete")


class Bootstrap(NamedTuple):
    """After which endings the final observation's value stands in for a future."""

    time_limits: bool = True
    true_endings: bool = False


class Rollout(Stateful):
    saved = ("_latest_row", "_mid_episode", "_memory")

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        memory_size: int = 0,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        def column(dtype: Any, *shape: int) -> NDArray[Any]:
            return np.zeros((capacity, *shape), dtype)

        self.observations = {
            name: column(part.dtype, *part.shape) for name, part in spec.observations.items()
        }
        self.columns = {
            "agent": column(np.int64),
            "is_first": column(np.bool_),  # of its episode
            "mask": column(np.bool_, sum(spec.action.branches)),
            "memory": column(np.float32, memory_size),  # before the row's observation was seen
            "continuous": column(np.float32, spec.action.continuous),
            "discrete": column(np.int64, len(spec.action.branches)),
            "log_prob": column(np.float32),
            "reward": column(np.float32),
            "complete": column(np.bool_),
            "next_row": column(np.int64),
        }
        self.size = 0  # rows in use
        self.steps = 0  # complete rows
        self._bootstraps = bootstrap or Bootstrap()
        self._latest_row = AgentTable(np.int64, fill=NO_ROW)  # the open end of each agent's chain
        self._mid_episode = AgentTable(np.bool_)
        self._memory = AgentTable(np.float32, (memory_size,)) if memory_size else None

    def __getitem__(self, name: str) -> NDArray[Any]:
        """One column, over the rows in use."""
        return self.columns[name][: self.size]

    # Writing, in the order that the collector does it.

    def memory_of(self, agents: Agents) -> Floats | None:
        return None if self._memory is None else self._memory[agents]

    def add(self, decisions: Decisions, choice: Choice) -> None:
        rows, columns = self._append(decisions.agents, decisions.observations), self.columns
        if choice.continuous.size:
            columns["continuous"][rows] = choice.continuous
        if choice.discrete.size:
            columns["discrete"][rows] = choice.discrete
            columns["mask"][rows] = True if decisions.mask is None else decisions.mask
        columns["log_prob"][rows] = choice.log_prob
        if self._memory is not None:
            self._memory[decisions.agents] = choice.memory

    def end(self, endings: Endings) -> None:
        self.give_reward(endings.agents, endings.reward)
        wanted = endings.cut_off & self._bootstraps.time_limits | self._bootstraps.true_endings
        if np.count_nonzero(wanted):
            has_acted = self._latest_row[endings.agents] != NO_ROW
            self._bootstrap(endings.agents, endings.observations, wanted & has_acted)
        self.drop(endings.agents)

    def drop(self, agents: Agents | None) -> None:
        """Close these agents' chains, or all. A row that waits for its reward never completes."""
        self._latest_row.clear(agents)
        self._mid_episode.clear(agents)
        if self._memory is not None:
            self._memory.clear(agents)

    def give_reward(self, agents: Agents, reward: Floats) -> None:
        """Complete each agent's latest row. One that has not acted yet has none."""
        self.steps += complete_rows(
            np.ascontiguousarray(agents, np.int64),
            np.ascontiguousarray(reward, np.float32),
            self._latest_row.values,
            self.columns["reward"],
            self.columns["complete"],
        )

    def close(self, waiting: Decisions) -> None:
        """Bootstrap the agents that are waiting to act: they will do so after the update."""
        has_acted = self._latest_row[waiting.agents] != NO_ROW
        self._bootstrap(waiting.agents, waiting.observations, has_acted)
        self._latest_row[waiting.agents] = NO_ROW

    def clear(self) -> None:
        """Start the next rollout with the rows that are still waiting for their rewards."""
        agents = (self._latest_row.values != NO_ROW).nonzero()[0]
        if len(agents):
            kept = self._latest_row[agents]
            for array in (*self.observations.values(), *self.columns.values()):
                array[: len(kept)] = array[kept]
            self._latest_row[agents] = np.arange(len(kept))
        self.size, self.steps = len(agents), 0

    def state_dict(self) -> dict[str, Any]:
        """Only the rows that the next rollout will keep."""
        kept = self._latest_row.values[self._latest_row.values != NO_ROW]
        tables = {"observations": self.observations, "columns": self.columns}
        return super().state_dict() | {name: pack(select(tables[name], kept)) for name in tables}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        agents = np.flatnonzero(self._latest_row.values != NO_ROW)
        self._latest_row[agents] = np.arange(len(agents))
        self._grow(max(len(agents), len(self.columns["agent"])))
        for ours, table in ((self.observations, "observations"), (self.columns, "columns")):
            for name, array in ours.items():
                array[: len(agents)] = state[table][name].numpy()
        self.size, self.steps = len(agents), 0

    def _bootstrap(
        self, agents: Agents, observations: Observations, chosen: NDArray[np.bool_]
    ) -> None:
        if np.count_nonzero(chosen) < len(agents):
            agents, observations = agents[chosen], select(observations, chosen)
        self._append(agents, observations)

    def _append(self, agents: Agents, observations: Observations) -> slice:
        rows = slice(self.size, self.size + len(agents))
        if rows.stop > len(self.columns["agent"]):
            self._grow(rows.stop + rows.stop // 4)
        self.size = rows.stop
        for name, array in self.observations.items():
            array[rows] = observations[name]
        if self._memory is not None:
            self.columns["memory"][rows] = self._memory[agents]
        if not self._link(agents, rows.start):
            self._latest_row.make_room(agents)
            self._mid_episode.make_room(agents)
            if not self._link(agents, rows.start):
                raise ValueError(f"An agent's number cannot be negative, as in {agents}.")
        return rows

    def _link(self, agents: Agents, first: int) -> bool:
        by_agent = self._latest_row.values, self._mid_episode.values
        by_row = _LINK_COLUMNS(self.columns)
        return link_rows(np.ascontiguousarray(agents, np.int64), first, *by_agent, *by_row)

    def _grow(self, capacity: int) -> None:
        for arrays in (self.observations, self.columns):
            for name, old in arrays.items():
                arrays[name] = np.zeros((capacity, *old.shape[1:]), old.dtype)
                arrays[name][: self.size] = old[: self.size]

    # Reading.

    def complete_rows(self) -> Rows:
        return self["complete"].nonzero()[0]

    def targets(
        self,
        value: Floats,
        reward: Floats,
        discount_factor: float,
        gae_lambda: float,
        value_lambda: float | None = None,
    ) -> tuple[Floats, Floats]:
        """Advantages, and returns for the critic. Every array is [rows]."""
        given = (reward, value, self["next_row"], self["complete"], discount_factor)
        advantage = generalised_advantages(*given, gae_lambda)
        if value_lambda is None:
            return advantage, value + advantage
        return advantage, value + generalised_advantages(*given, value_lambda)

    def batch(
        self,
        policy: Policy,
        discount_factor: float,
        gae_lambda: float,
        reward: Floats | None = None,
        value_lambda: float | None = None,
    ) -> Batch:
        """The complete steps, with advantages by the policy's present critic.

        `reward` [rows], if given, stands in for the stored rewards.
        """
        with policy.eval_mode():
            value = self._values(policy)
        rows = self.complete_rows()
        reward = self["reward"] if reward is None else reward
        advantage, returns = self.targets(value, reward, discount_factor, gae_lambda, value_lambda)

        def tensor(array: NDArray[Any]) -> Tensor:
            return torch.from_numpy(array[rows]).to(policy.device)

        remembers = self._memory is not None
        return Batch(
            {name: tensor(part) for name, part in self.observations.items()},
            None if self["mask"][rows].all() else tensor(self["mask"]),
            Action(tensor(self["continuous"]), tensor(self["discrete"])),
            tensor(self["log_prob"]),
            tensor(value),
            tensor(advantage),
            tensor(returns),
            Memory(tensor(self["memory"])) if remembers else None,
            self._sequences(rows, policy.settings.sequence_length) if remembers else None,
        )

    def _sequences(self, rows: Rows, length: int) -> NDArray[np.int64]:
        step_of_row = np.full(self.size + 1, NO_ROW)  # the last entry is for NO_ROW itself
        step_of_row[rows] = np.arange(len(rows))
        return cut_into_sequences(step_of_row[self["next_row"][rows]], length)

    @torch.no_grad()
    def _values(self, policy: Policy) -> Floats:
        row_bytes = sum(part[:1].nbytes for part in self.observations.values())
        chunk = min(CHUNK_BYTES // max(row_bytes, 1) + 1, CHUNK_ROWS)
        value = np.empty(self.size, np.float32)
        for start in range(0, self.size, chunk):
            rows = slice(start, min(start + chunk, self.size))
            observations = {name: part[rows] for name, part in self.observations.items()}
            memory = Memory(torch.from_numpy(self["memory"][rows]).to(policy.device))
            value[rows] = policy.value(policy.as_tensors(observations), memory).cpu().numpy()
        return value
