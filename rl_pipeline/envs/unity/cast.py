"""The agents that share one policy, across teams and players, in the terms of the env contract."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    Actions,
    Agents,
    Decisions,
    Endings,
    EnvSpec,
    Outcome,
    Step,
)
from rl_pipeline.envs.unity.decoding import (
    Record,
    Sensor,
    decode_masks,
    decode_observations,
    require_modest_spec,
    sensors_of,
)
from rl_pipeline.envs.unity.player import Player


def _describe(player: Player, behaviour: str) -> tuple[dict[str, Sensor], EnvSpec]:
    records = player.records[behaviour]
    sensors = sensors_of((records.deciding or records.done)[0])
    parts = {name: sensor.part for name, sensor in sensors.items()}
    spec = EnvSpec(parts, player.action_specs[behaviour])
    require_modest_spec(spec, len(records.deciding or records.done))
    return sensors, spec


class Cast:
    """Unity's ids are sparse and repeat between players, so each episode borrows a small number."""

    def __init__(self, player: Player, behaviour: str, copies: int) -> None:
        self.behaviours = [behaviour]
        self.sensors, self.spec = _describe(player, behaviour)
        self._copies = copies
        self._agents: list[dict[tuple[str, int], int]] = [{} for _ in range(copies)]
        self._free: list[list[int]] = [[] for _ in range(copies)]  # heaps of returned numbers
        self._score = AgentTable(np.float64)
        self._length = AgentTable(np.int64)
        self._askers: list[tuple[Player, str, int]] = []  # who the last decisions came from

    def admit(self, player: Player, behaviour: str) -> None:
        """Another team."""
        if _describe(player, behaviour)[1] != self.spec:
            raise UserError(
                f"{self.behaviours[0]} and {behaviour} differ in their sensors or actions, so they"
                f" cannot share a policy. Name one team, as in env.behavior={behaviour}"
            )
        self.behaviours.append(behaviour)

    def drop(self, copies: Sequence[int]) -> Agents:
        dropped = [agent for copy in copies for agent in self._agents[copy].values()]
        for copy in copies:
            self._agents[copy], self._free[copy] = {}, []
        return np.array(dropped, np.int64)

    def read(self, players: Sequence[Player], lost_copies: Sequence[int]) -> Step:
        dropped = self.drop(lost_copies) if lost_copies else None
        endings, outcomes = self._read_endings(players)
        return Step(self._read_decisions(players), endings, outcomes, dropped)

    def share_out(self, actions: Actions) -> Iterator[tuple[Player, str, Actions]]:
        start = 0
        for player, behaviour, count in self._askers:
            rows = slice(start, start + count)
            yield player, behaviour, Actions(actions.continuous[rows], actions.discrete[rows])
            start += count

    @property
    def askers(self) -> list[Player]:
        return [player for player, _, _ in self._askers]

    def _present(self, players: Sequence[Player]) -> Iterator[tuple[Player, str]]:
        return ((p, name) for p in players for name in self.behaviours if name in p.records)

    def _read_endings(self, players: Sequence[Player]) -> tuple[Endings | None, list[Outcome]]:
        numbers, records = [], []
        for player, behaviour in self._present(players):
            for record in player.records[behaviour].done:
                agent = self._agents[player.copy].pop((behaviour, record.id), None)
                if agent is not None:  # one that never decided has no episode to end
                    heapq.heappush(self._free[player.copy], agent)
                    numbers.append(agent)
                    records.append(record)
        if not records:
            return None, []
        agents, reward = np.array(numbers), _rewards(records)
        cut_off = np.array([record.max_step_reached for record in records])
        scores, lengths = (self._score[agents] + reward).tolist(), self._length[agents].tolist()
        outcomes = [
            Outcome(agent, score, {"length": float(length)})
            for agent, score, length in zip(numbers, scores, lengths, strict=True)
        ]
        return Endings(
            agents, decode_observations(self.sensors, records), reward, cut_off
        ), outcomes

    def _read_decisions(self, players: Sequence[Player]) -> Decisions:
        numbers: list[int] = []
        newcomers, records = [], []
        self._askers = []
        for player, behaviour in self._present(players):
            deciding, known = player.records[behaviour].deciding, self._agents[player.copy]
            for record in deciding:
                if (behaviour, record.id) not in known:
                    known[behaviour, record.id] = self._lowest_free_number(player.copy)
                    newcomers.append(len(numbers))
                numbers.append(known[behaviour, record.id])
            records += deciding
            if deciding:
                self._askers.append((player, behaviour, len(deciding)))

        agents, reward = np.array(numbers, np.int64), _rewards(records)
        # What an episode's first record brings was earned before any decision of ours.
        reward[newcomers] = self._score[agents[newcomers]] = self._length[agents[newcomers]] = 0
        self._score[agents] += reward
        self._length[agents] += 1
        observations = decode_observations(self.sensors, records)
        return Decisions(agents, observations, reward, decode_masks(self.spec.action, records))

    def _lowest_free_number(self, copy: int) -> int:
        if self._free[copy]:
            return heapq.heappop(self._free[copy])
        return len(self._agents[copy]) * self._copies + copy


def _rewards(records: Sequence[Record]) -> NDArray[np.float32]:
    """As in ML-Agents' PPO, each member of a group gets the group's reward in full."""
    return np.array([record.reward + record.group_reward for record in records], np.float32)
