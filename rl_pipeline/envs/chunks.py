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
    Env,
    EnvSpec,
    Step,
    select,
)
from rl_pipeline.envs.wrappers import Wrapper
from rl_pipeline.utils.state import Stateful


def chunked(spec: EnvSpec, horizon: int) -> EnvSpec:
    """A chunk is its actions end to end."""
    action = ActionSpec(spec.action.continuous * horizon, spec.action.branches * horizon)
    return replace(spec, action=action)


def chunk_mask(mask: NDArray[np.bool_] | None, horizon: int) -> NDArray[np.bool_] | None:
    """Only the first action's mask is known when a chunk is chosen."""
    if mask is None:
        return None
    return np.pad(mask, ((0, 0), (0, (horizon - 1) * mask.shape[1])), constant_values=True)


class ChunkQueue(Stateful):
    """What is left of each agent's chunk."""

    saved = ("_continuous", "_discrete", "_played")

    def __init__(self, chunk: ActionSpec, horizon: int) -> None:
        self.horizon = horizon
        branches = chunk.branches[: len(chunk.branches) // horizon]
        self._action = action = ActionSpec(chunk.continuous // horizon, branches)
        self._first_choices = np.cumsum((0, *action.branches))[:-1]
        self._continuous = AgentTable(np.float32, (horizon, action.continuous))
        self._discrete = AgentTable(np.int64, (horizon, len(action.branches)))
        self._played = AgentTable(np.int64, fill=horizon)

    def asking(self, decisions: Decisions) -> Decisions:
        """Those who need a new chunk: theirs is used up, or its next action is now forbidden."""
        agents, mask = decisions.agents, decisions.mask
        played = self._played[agents]
        asks = played == self.horizon
        if mask is not None:
            upcoming = self._discrete[agents][np.arange(len(agents)), played % self.horizon]
            asks |= ~np.take_along_axis(mask, upcoming + self._first_choices, axis=1).all(axis=1)
            mask = chunk_mask(mask[asks], self.horizon)
        observations = select(decisions.observations, asks)
        return Decisions(agents[asks], observations, decisions.reward[asks], mask)

    def load(self, agents: Agents, chunks: Actions) -> None:
        shape = (len(agents), self.horizon)
        self._continuous[agents] = chunks.continuous.reshape(*shape, self._action.continuous)
        self._discrete[agents] = chunks.discrete.reshape(*shape, len(self._action.branches))
        self._played[agents] = 0

    def pop(self, agents: Agents) -> Actions:
        rows, played = np.arange(len(agents)), self._played[agents]
        self._played[agents] = played + 1
        return Actions(self._continuous[agents][rows, played], self._discrete[agents][rows, played])

    def forget(self, agents: Agents | None = None) -> None:
        self._played.clear(agents)


class Chunked(Wrapper):
    """One chunk is one transition: its rewards are summed, and an ending stops it."""

    saved = (*Wrapper.saved, "_queue", "_earned", "_deciding", "_asking")

    def __init__(self, env: Env, horizon: int) -> None:
        super().__init__(env)
        self.spec = chunked(env.spec, horizon)
        self._queue = ChunkQueue(self.spec.action, horizon)
        self._earned = AgentTable(np.float32)  # since each agent's chunk began
        self._deciding: Agents = np.empty(0, np.int64)  # as the env sees it
        self._asking: Agents = np.empty(0, np.int64)  # those of them who need a chunk

    def reset(self, seed: int) -> Step:
        self._forget()
        return super().reset(seed)

    def step(self, actions: Actions) -> Step:
        """One step of the env, in which it may be that nobody needs to decide."""
        self._queue.load(self._asking, actions)
        return super().step(self._queue.pop(self._deciding))

    def convert(self, step: Step) -> Step:
        endings, decisions = step.endings, step.decisions
        if endings is not None:
            endings = replace(endings, reward=endings.reward + self._earned[endings.agents])
            self._forget(endings.agents)
        if step.dropped is not None:
            self._forget(step.dropped)
        self._earned[decisions.agents] += decisions.reward
        asking = self._queue.asking(replace(decisions, reward=self._earned[decisions.agents]))
        self._earned[asking.agents] = 0
        self._deciding, self._asking = decisions.agents, asking.agents
        return replace(step, decisions=asking, endings=endings)

    def _forget(self, agents: Agents | None = None) -> None:
        self._queue.forget(agents)
        self._earned.clear(agents)
