"""Action chunks: the policy chooses several actions at once, and they run open loop."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    Actions,
    ActionSpec,
    Agents,
    Decisions,
    Endings,
    EnvSpec,
    rows_of,
)
from rl_pipeline.utils.state import Stateful


def chunked(spec: EnvSpec, horizon: int) -> EnvSpec:
    """The spec whose action is a chunk: `horizon` actions end to end."""
    action = ActionSpec(spec.action.continuous * horizon, spec.action.branches * horizon)
    return replace(spec, action=action)


def single_step(spec: EnvSpec, horizon: int) -> EnvSpec:
    """The inverse of `chunked`."""
    branches = spec.action.branches[: len(spec.action.branches) // horizon]
    return replace(spec, action=ActionSpec(spec.action.continuous // horizon, branches))


def chunk_mask(mask: NDArray[np.bool_] | None, horizon: int) -> NDArray[np.bool_] | None:
    """Only the first action's mask is known when a chunk is chosen."""
    if mask is None:
        return None
    return np.pad(mask, ((0, 0), (0, (horizon - 1) * mask.shape[1])), constant_values=True)


class ChunkQueue(Stateful):
    """What is left of each agent's chunk, and what the chunk has earned so far.

    To the policy, a chunk is one transition: its rewards are summed, and an ending stops it.
    """

    saved = ("_continuous", "_discrete", "_played", "_earned", "_deciding", "_asking")

    def __init__(self, action: ActionSpec, horizon: int) -> None:
        """`action` is that of a single step."""
        self._action = action
        self._horizon = horizon
        self._first_choices = np.cumsum((0, *action.branches))[:-1]
        self._continuous = AgentTable(np.float32, (horizon, action.continuous))
        self._discrete = AgentTable(np.int64, (horizon, len(action.branches)))
        self._played = AgentTable(np.int64, fill=horizon)
        self._earned = AgentTable(np.float32)
        self._deciding: Agents = np.empty(0, np.int64)  # all who must act in the env
        self._asking: Agents = np.empty(0, np.int64)  # those of them who need a new chunk

    def needing_a_chunk(self, decisions: Decisions) -> Decisions:
        """Those whose chunk is used up, or whose next action is now forbidden."""
        agents = decisions.agents
        played = self._played[agents]
        asks = played == self._horizon
        mask = decisions.mask
        if mask is not None:
            upcoming = self._discrete[agents][np.arange(len(agents)), played % self._horizon]
            asks |= ~np.take_along_axis(mask, upcoming + self._first_choices, axis=1).all(axis=1)
        self._deciding = agents
        self._asking = agents[asks]
        self._earned[agents] += decisions.reward
        reward = self._earned[self._asking]
        self._earned[self._asking] = 0
        asking = rows_of(decisions, asks)
        return replace(asking, reward=reward, mask=chunk_mask(asking.mask, self._horizon))

    def next_actions(self, new_chunks: Actions) -> Actions:
        """Store the chunks that were asked for, and return one action for all who must act."""
        shape = (len(self._asking), self._horizon)
        action = self._action
        self._continuous[self._asking] = new_chunks.continuous.reshape(*shape, action.continuous)
        self._discrete[self._asking] = new_chunks.discrete.reshape(*shape, len(action.branches))
        self._played[self._asking] = 0

        agents = self._deciding
        rows = np.arange(len(agents))
        played = self._played[agents]
        self._played[agents] = played + 1
        return Actions(self._continuous[agents][rows, played], self._discrete[agents][rows, played])

    def with_chunk_rewards(self, endings: Endings) -> Endings:
        return replace(endings, reward=endings.reward + self._earned[endings.agents])

    def forget(self, agents: Agents | None = None) -> None:
        self._played.clear(agents)
        self._earned.clear(agents)
