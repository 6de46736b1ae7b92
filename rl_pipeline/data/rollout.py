"""Experience as flat rows, each linked to the same agent's next row.

A row is one decision. It is *complete* once its reward is known, and only complete rows are learnt
from. The others hold just an observation, whose value stands in for the rest of the episode: the
final one of a cut-off episode, the last one of a dropped agent, or where the rollout stopped.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.data.batch import Batch, StoredRows
from rl_pipeline.data.links import (
    NO_ROW,
    complete_rows,
    cut_into_sequences,
    generalised_advantages,
    joined_links,
    link_rows,
)
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Agents, Decisions, Endings, EnvSpec, Observations, select
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.memory import Memory
from rl_pipeline.models.policy import Choice, Policy
from rl_pipeline.utils.state import Stateful, pack

Rows = NDArray[np.int64]
Floats = NDArray[np.float32]
Column = NDArray[Any]
LARGEST_LOG = 40.0  # of an importance, so that the product of two is still a float32
_LINK_COLUMNS = itemgetter("agent", "is_first", "next_row", "complete")


class Bootstrap(NamedTuple):
    """After which endings the final observation's value stands in for a future."""

    time_limits: bool = True
    true_endings: bool = False
    keeps_all: bool = False  # the other final observations are kept too, for `links_past_endings`


class Stream(NamedTuple):
    """One stream of rewards, which has a value head of its own."""

    reward: Floats  # [rows]
    next_row: Rows  # [rows] along which its returns run
    discount_factor: float


class Rollout(Stateful):
    """The experience between two updates. A `Controller` writes it, and an algorithm reads it."""

    saved: ClassVar[tuple[str, ...]] = ("_latest_row", "_mid_episode")

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        memory_size: int = 0,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        def column(dtype: Any, *shape: int) -> Column:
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
        # [rows] how much likelier each action now is than when it was taken; see `correct_for_lag`
        self.importance: Floats | None = None
        self._bootstraps = bootstrap or Bootstrap()
        self._latest_row = AgentTable(np.int64, fill=NO_ROW)  # the open end of each agent's chain
        self._mid_episode = AgentTable(np.bool_)
        self._has_memory = memory_size > 0
        # With `keeps_all`: episodes' last rows, each with the row of its final observation.
        self._unlinked: list[tuple[Rows, Rows]] = []
        self._endings: list[tuple[Rows, NDArray[np.bool_]]] = []  # last rows, and if cut off
        self._on_device: Parts | None = None  # a GPU's copy of the observations in use

    def __getitem__(self, name: str) -> Column:
        """One column, over the rows in use."""
        return self.columns[name][: self.size]

    # Writing. Each `memory` is what the given agents remember before seeing their observations,
    # as [N, memory_size], or None for a policy that has no memory.

    def add(self, decisions: Decisions, choice: Choice, memory: Floats | None) -> None:
        rows = self._append(decisions.agents, decisions.observations, memory)
        columns = self.columns
        if choice.continuous.size:
            columns["continuous"][rows] = choice.continuous
        if choice.discrete.size:
            columns["discrete"][rows] = choice.discrete
            columns["mask"][rows] = True if decisions.mask is None else decisions.mask
        columns["log_prob"][rows] = choice.log_prob

    def end(self, endings: Endings, memory: Floats | None) -> None:
        """Write the last of these agents' episodes. Then `drop` them."""
        self.give_reward(endings)
        last = self._latest_row[endings.agents]
        self._endings.append((last, endings.cut_off))
        wanted = endings.cut_off & self._bootstraps.time_limits | self._bootstraps.true_endings
        if self._bootstraps.keeps_all:
            self._keep_endings(endings, memory, ~wanted)
        if np.count_nonzero(wanted):
            self._bootstrap(endings, memory, wanted & (last != NO_ROW))

    def drop(self, agents: Agents | None) -> None:
        """Close these agents' chains, or all. A row that waits for its reward never completes."""
        self._latest_row.clear(agents)
        self._mid_episode.clear(agents)

    def give_reward(self, batch: Decisions | Endings) -> None:
        """Complete each agent's latest row. One that has not acted yet has none."""
        self.steps += complete_rows(
            np.ascontiguousarray(batch.agents, np.int64),
            np.ascontiguousarray(batch.reward, np.float32),
            self._latest_row.values,
            self.columns["reward"],
            self.columns["complete"],
        )

    def close(self, waiting: Decisions, memory: Floats | None) -> None:
        """Bootstrap the agents that are waiting to act: they will do so after the update."""
        has_acted = self._latest_row[waiting.agents] != NO_ROW
        self._bootstrap(waiting, memory, has_acted)
        self._latest_row[waiting.agents] = NO_ROW

    def clear(self) -> None:
        """Start the next rollout with the rows that are still waiting for their rewards."""
        agents = (self._latest_row.values != NO_ROW).nonzero()[0]
        if len(agents):
            kept = self._latest_row[agents]
            for array in (*self.observations.values(), *self.columns.values()):
                array[: len(kept)] = array[kept]
            self._latest_row[agents] = np.arange(len(kept))
        self.size = len(agents)
        self.steps = 0
        self._unlinked = []
        self._endings = []
        self._on_device = None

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
        self.size = len(agents)
        self.steps = 0

    def _keep_endings(
        self, endings: Endings, memory: Floats | None, has_no_future: NDArray[np.bool_]
    ) -> None:
        """Keep the final observations that no value stands in for, in rows of their own."""
        last = self._latest_row[endings.agents]
        chosen = has_no_future & (last != NO_ROW)
        if endings.observations and np.count_nonzero(chosen):
            rows = self._append_unplayed(endings, memory, chosen)
            self.columns["next_row"][last[chosen]] = NO_ROW
            self._unlinked.append((last[chosen], np.arange(rows.start, rows.stop)))

    def _bootstrap(
        self, last: Decisions | Endings, memory: Floats | None, chosen: NDArray[np.bool_]
    ) -> None:
        """End the chosen agents' chains with a row that holds only an observation."""
        self._append_unplayed(last, memory, chosen)

    def _append_unplayed(
        self, last: Decisions | Endings, memory: Floats | None, chosen: NDArray[np.bool_]
    ) -> slice:
        # An ending has no mask, so it keeps the one before. A forbidden choice has no learnt value.
        masks = self.columns["mask"]
        mask = last.mask if isinstance(last, Decisions) else masks[self._latest_row[last.agents]]
        if np.count_nonzero(chosen) == len(chosen):
            rows = self._append(last.agents, last.observations, memory)
        else:
            memory = None if memory is None else memory[chosen]
            rows = self._append(last.agents[chosen], select(last.observations, chosen), memory)
        self.columns["mask"][rows] = True if mask is None else mask[chosen]
        return rows

    def _append(self, agents: Agents, observations: Observations, memory: Floats | None) -> slice:
        rows = slice(self.size, self.size + len(agents))
        if rows.stop > len(self.columns["agent"]):
            self._grow(rows.stop + rows.stop // 4)
        self.size = rows.stop
        self._on_device = None
        for name, array in self.observations.items():
            array[rows] = observations[name]
        if memory is not None:
            self.columns["memory"][rows] = memory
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

    def last_steps(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Each [rows]: whether it is the last step of its episode, and whether that terminated."""
        is_last = np.zeros(self.size + 1, np.bool_)  # the last entry is for NO_ROW itself
        is_terminal = is_last.copy()
        if self._endings:
            last, cut_off = map(np.concatenate, zip(*self._endings, strict=True))
            is_last[last] = True
            is_terminal[last] = np.logical_not(cut_off)
        return is_last[:-1], is_terminal[:-1]

    def links_past_endings(self) -> Rows:
        """`next_row`, in which an episode's last row also leads to its final observation."""
        links = self["next_row"].copy()
        for last, final in self._unlinked:
            links[last] = final
        return links

    def observations_in_use(self) -> Observations:
        return {name: part[: self.size] for name, part in self.observations.items()}

    def observations_on(self, device: torch.device) -> Parts:
        """Those in use. They go to a GPU once, as they are stored, so pictures go as bytes.

        An edit to `observations` after that does not reach the GPU's copy.
        """
        stored = {name: torch.from_numpy(part) for name, part in self.observations_in_use().items()}
        if device.type == "cpu":
            return stored
        if self._on_device is None:
            self._on_device = {name: part.to(device) for name, part in stored.items()}
        return self._on_device

    def batch(
        self,
        policy: Policy,
        discount_factor: float,
        gae_lambda: float,
        reward: Floats | None = None,
        value_lambda: float | None = None,
        value: Floats | None = None,
        baseline: Floats | None = None,
        next_row: Rows | None = None,
        shares_observations: bool = False,
    ) -> Batch:
        """The complete steps, with their advantages (GAE) and the critic's targets.

        `reward`, `value` and `next_row`, each [rows], stand in for the stored rewards, the policy's
        critic and the stored links. An advantage is the lambda-return less the `baseline`, which is
        by default the value. A batch that `shares_observations` spares a copy of them, and is good
        only until the rollout is next written to.
        """
        if reward is None:
            reward = self["reward"]
        if value is None:
            value = policy.estimate_values(self.observations_on(policy.device), self["memory"])
        if next_row is None:
            next_row = self["next_row"]
        stream = Stream(reward, next_row, discount_factor)
        advantage, returns = self.advantages_and_returns(stream, value, gae_lambda, value_lambda)
        if baseline is not None:
            advantage += value - baseline

        rows = self.complete_rows()
        device = policy.device

        def tensor(array: Column) -> Tensor:
            return torch.from_numpy(array.take(rows, axis=0)).to(device)

        stored = StoredRows(self.observations_on(device), torch.from_numpy(rows).to(device))
        length = policy.settings.sequence_length
        return Batch(
            observations=stored if shares_observations else dict(stored),
            mask=tensor(self["mask"]) if self.has_masked_choices() else None,
            action=Action(tensor(self["continuous"]), tensor(self["discrete"])),
            log_prob=tensor(self["log_prob"]),
            value=tensor(value),
            advantage=tensor(advantage),
            returns=tensor(returns),
            memory=Memory(tensor(self["memory"])) if self._has_memory else None,
            sequences=self._sequences(rows, length) if self._has_memory else None,
        )

    def advantages_and_returns(
        self, stream: Stream, value: Floats, gae_lambda: float, value_lambda: float | None
    ) -> tuple[Floats, Floats]:
        """Each [rows], as `value` is."""
        trace = self._importance_or_ones().clip(max=1)
        steps = (stream.reward, value, stream.next_row, self["complete"], trace)
        advantage = generalised_advantages(*steps, stream.discount_factor, gae_lambda)
        error = advantage
        if value_lambda is not None:
            error = generalised_advantages(*steps, stream.discount_factor, value_lambda)
        return advantage, value + trace * error

    def has_masked_choices(self) -> bool:
        """Whether a choice was forbidden in any complete step."""
        mask = self["mask"].compress(self["complete"], axis=0)
        return bool(np.count_nonzero(mask) < mask.size)

    def correct_for_lag(self, log_prob: Floats) -> None:
        """For a policy that has changed since it acted, and gives the complete steps these [N].

        It then counts as the one that acted, so that PPO stays near it and not near the older one.
        What differs between the two is left in `importance` (Hilton et al., 2022).
        """
        rows = self.complete_rows()
        self.importance = self._importance_or_ones()
        gain = np.exp((log_prob - self["log_prob"][rows]).clip(max=LARGEST_LOG))
        self.importance[rows] = (self.importance[rows] * gain).clip(max=math.exp(LARGEST_LOG))
        self["log_prob"][rows] = log_prob

    @staticmethod
    def joined(rollouts: Sequence["Rollout"], device: torch.device) -> "Rollout":
        """Their rows end to end. It is only for making a `batch`."""
        whole = copy.copy(rollouts[-1])
        seen = [each.observations_in_use() for each in rollouts]
        whole.observations = {n: np.concatenate([each[n] for each in seen]) for n in seen[0]}
        if device.type != "cpu":  # where the earlier ones already are
            there = [each.observations_on(device) for each in rollouts]
            whole._on_device = {n: torch.cat([each[n] for each in there]) for n in seen[0]}
        whole.columns = {n: np.concatenate([each[n] for each in rollouts]) for n in whole.columns}
        whole.columns["next_row"] = joined_links([each["next_row"] for each in rollouts])
        whole.importance = np.concatenate([each._importance_or_ones() for each in rollouts])
        whole.size = sum(each.size for each in rollouts)
        whole.steps = sum(each.steps for each in rollouts)
        return whole

    def _importance_or_ones(self) -> Floats:
        return np.ones(self.size, np.float32) if self.importance is None else self.importance

    def _sequences(self, rows: Rows, length: int) -> NDArray[np.int64]:
        step_of_row = np.full(self.size + 1, NO_ROW)  # the last entry is for NO_ROW itself
        step_of_row[rows] = np.arange(len(rows))
        return cut_into_sequences(step_of_row[self["next_row"][rows]], length)
