"""Experience as flat rows, each linked to the same agent's next row.

A row is one decision. It is *complete* once its reward is known, and only complete rows are learnt
from. The others hold just an observation, whose value stands in for the rest of the episode: the
final one of a cut-off episode, the last one of a dropped agent, or where the rollout stopped.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.algos.advantages import NO_ROW, generalised_advantages
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Agents, Decisions, Endings, EnvSpec, Observations, select
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.policy import Choice, Policy

Rows = NDArray[np.int64]
VALUE_CHUNK = 4096  # rows through the critic at once, which bounds the memory that it takes


@dataclass(frozen=True)
class Batch:
    """N complete steps, as tensors on the policy's device."""

    observations: Parts
    mask: Tensor | None
    action: Action
    log_prob: Tensor  # [N] under the policy that acted
    value: Tensor  # [N] the critic's estimate before the update
    advantage: Tensor  # [N]
    returns: Tensor  # [N] the critic's target: value + advantage

    def __len__(self) -> int:
        return len(self.log_prob)

    def take(self, rows: Tensor) -> Self:
        def pick(tensor: Tensor) -> Tensor:
            return tensor.index_select(0, rows)

        return type(self)(
            {name: pick(part) for name, part in self.observations.items()},
            None if self.mask is None else pick(self.mask),
            Action(*map(pick, self.action)),
            *map(pick, (self.log_prob, self.value, self.advantage, self.returns)),
        )


class Rollout:
    def __init__(self, spec: EnvSpec, capacity: int) -> None:
        def column(dtype: Any, *shape: int) -> NDArray[Any]:
            return np.zeros((capacity, *shape), dtype)

        self.observations = {
            name: column(part.dtype, *part.shape) for name, part in spec.observations.items()
        }
        self.columns = {
            "agent": column(np.int64),
            "is_first": column(np.bool_),  # of its episode
            "mask": column(np.bool_, sum(spec.action.branches)),
            "continuous": column(np.float32, spec.action.continuous),
            "discrete": column(np.int64, len(spec.action.branches)),
            "log_prob": column(np.float32),
            "reward": column(np.float32),
            "complete": column(np.bool_),
            "next_row": column(np.int64),
        }
        self.size = 0  # rows in use
        self.steps = 0  # complete rows
        self._latest_row = AgentTable(np.int64, fill=NO_ROW)  # the open end of each agent's chain
        self._mid_episode = AgentTable(np.bool_)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """One column, over the rows in use."""
        return self.columns[name][: self.size]

    # Writing, in the order that the collector does it.

    def add(self, decisions: Decisions, choice: Choice) -> None:
        rows = self._append(decisions.agents, decisions.observations)
        self.columns["is_first"][rows] = ~self._mid_episode[decisions.agents]
        self.columns["mask"][rows] = True if decisions.mask is None else decisions.mask
        for name, values in zip(choice._fields, choice, strict=True):
            self.columns[name][rows] = values
        self._mid_episode[decisions.agents] = True

    def end(self, endings: Endings) -> None:
        self.give_reward(endings.agents, endings.reward)
        self._bootstrap(endings.agents, endings.observations, endings.cut_off)
        self.drop(endings.agents)

    def drop(self, agents: Agents) -> None:
        """Close these agents' chains. A row still waiting for its reward never completes."""
        self._latest_row[agents] = NO_ROW
        self._mid_episode[agents] = False

    def give_reward(self, agents: Agents, reward: NDArray[np.float32]) -> None:
        """Complete each agent's latest row. One that has not acted yet has none."""
        rows = self._latest_row[agents]
        acted = rows != NO_ROW
        rows = rows[acted]
        self.columns["reward"][rows] = reward[acted]
        self.columns["complete"][rows] = True
        self.steps += len(rows)

    def close(self, waiting: Decisions) -> None:
        """Bootstrap the agents that are waiting to act: they will do so after the update."""
        self._bootstrap(waiting.agents, waiting.observations, np.ones(len(waiting.agents), bool))
        self._latest_row[waiting.agents] = NO_ROW

    def clear(self) -> None:
        """Start the next rollout with the rows that are still waiting for their rewards."""
        agents = np.flatnonzero(self._latest_row.values != NO_ROW)
        kept = self._latest_row[agents]
        for array in (*self.observations.values(), *self.columns.values()):
            array[: len(kept)] = array[kept]
        self._latest_row[agents] = np.arange(len(kept))
        self.size, self.steps = len(kept), 0

    def _bootstrap(
        self, agents: Agents, observations: Observations, wanted: NDArray[np.bool_]
    ) -> None:
        chosen = wanted & (self._latest_row[agents] != NO_ROW)
        if chosen.any():
            self._append(agents[chosen], select(observations, chosen))

    def _append(self, agents: Agents, observations: Observations) -> slice:
        rows = slice(self.size, self.size + len(agents))
        if rows.stop > len(self.columns["agent"]):
            self._grow(rows.stop + rows.stop // 4)
        self.size = rows.stop
        for name, array in self.observations.items():
            array[rows] = observations[name]
        self.columns["agent"][rows] = agents
        self.columns["complete"][rows] = False
        self.columns["next_row"][rows] = NO_ROW

        new_rows, previous = np.arange(rows.start, rows.stop), self._latest_row[agents]
        linked = previous != NO_ROW
        self.columns["next_row"][previous[linked]] = new_rows[linked]
        self._latest_row[agents] = new_rows
        return rows

    def _grow(self, capacity: int) -> None:
        for arrays in (self.observations, self.columns):
            for name, old in arrays.items():
                arrays[name] = np.zeros((capacity, *old.shape[1:]), old.dtype)
                arrays[name][: self.size] = old[: self.size]

    # Reading.

    def complete_rows(self) -> Rows:
        return np.flatnonzero(self["complete"])

    def batch(
        self,
        policy: Policy,
        discount_factor: float,
        gae_lambda: float,
        reward: NDArray[np.float32] | None = None,
    ) -> Batch:
        """The complete steps, with advantages by the policy's present critic.

        `reward` [rows], if given, stands in for the stored rewards.
        """
        value = self._values(policy)
        advantage = generalised_advantages(
            self["reward"] if reward is None else reward,
            value,
            self["next_row"],
            self["complete"],
            discount_factor,
            gae_lambda,
        )
        rows = self.complete_rows()

        def tensor(array: NDArray[Any]) -> Tensor:
            return torch.from_numpy(array[rows]).to(policy.device)

        return Batch(
            {name: tensor(part) for name, part in self.observations.items()},
            None if self["mask"][rows].all() else tensor(self["mask"]),
            Action(tensor(self["continuous"]), tensor(self["discrete"])),
            *map(tensor, (self["log_prob"], value, advantage, value + advantage)),
        )

    @torch.no_grad()
    def _values(self, policy: Policy) -> NDArray[np.float32]:
        value = np.empty(self.size, np.float32)
        for start in range(0, self.size, VALUE_CHUNK):
            rows = slice(start, min(start + VALUE_CHUNK, self.size))
            observations = {name: part[rows] for name, part in self.observations.items()}
            value[rows] = policy.value(policy.as_tensors(observations)).cpu().numpy()
        return value
