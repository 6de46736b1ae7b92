"""The agents that share one policy, across teams and players, in the terms of the env contract."""

import heapq
import logging
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.env_schema import team_of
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
    Dialect,
    Record,
    Sensor,
    decode_masks,
    decode_observations,
    require_modest_spec,
    sensors_of,
)
from rl_pipeline.envs.unity.player import Player
from rl_pipeline.utils.thread_pool import ThreadPool

PATIENCE = 100  # exchanges: the least silence after which an agent may have vanished
SILENT_AGENTS_KEPT = 256  # so that in an ordinary scene, even the slowest is waited for
REMEMBERED_AGENTS = 65_536

Key = tuple[str, int]  # a behaviour, and Unity's id

logger = logging.getLogger(__name__)


class RoleAgents:
    """The agents of one role: it numbers them, and turns their records into steps.

    Unity's ids are sparse and repeat between players, so each episode borrows a small number.
    """

    def __init__(
        self, player: Player, behaviour: str, copies: int, dialect: Dialect, pool: ThreadPool
    ) -> None:
        self.behaviours = [behaviour]
        self._team_of = {behaviour: team_of(behaviour)}
        self._dialect = dialect
        self._pool = pool
        self.sensors, self.spec = self._describe(player, behaviour)
        self._copies = copies
        self._agents: list[dict[Key, int]] = [{} for _ in range(copies)]
        self._free: list[list[int]] = [[] for _ in range(copies)]  # heaps of returned numbers
        self._score = AgentTable(np.float64)
        self._group_score = AgentTable(np.float64)  # the part of the score that is its group's
        self._length = AgentTable(np.int64)
        self._askers: list[tuple[Player, str, int]] = []  # who the last decisions came from
        self._exchanges = np.zeros(copies, np.int64)
        self._last_heard = AgentTable(np.int64)  # in its own copy's exchanges
        self._longest_gap = 0  # between two decisions of one agent
        # When each agent that is taken to have vanished was last heard.
        self._given_up: OrderedDict[tuple[int, Key], int] = OrderedDict()

    def add_team(self, player: Player, behaviour: str) -> None:
        if self._describe(player, behaviour)[1] != self.spec:
            raise UserError(
                f"{self.behaviours[0]} and {behaviour} differ in their sensors or actions, so they"
                f" cannot share a policy. Name one team, as in env.behavior={behaviour}"
            )
        self.behaviours.append(behaviour)
        self._team_of[behaviour] = team_of(behaviour)

    def drop(self, copies: Sequence[int]) -> Agents:
        dropped = [agent for copy in copies for agent in self._agents[copy].values()]
        for copy in copies:
            self._agents[copy] = {}
            self._free[copy] = []
        for given_up in [each for each in self._given_up if each[0] in copies]:
            del self._given_up[given_up]  # a new process uses the same ids for other agents
        return np.array(dropped, np.int64)

    def read(self, players: Sequence[Player], lost_copies: Sequence[int]) -> Step:
        dropped = self.drop(lost_copies).tolist() if lost_copies else []
        endings, outcomes = self._read_endings(players)
        decisions = self._read_decisions(players)
        for player in players:
            self._exchanges[player.copy] += 1
            if self._exchanges[player.copy] % PATIENCE == 0:
                dropped += self._free_vanished(player.copy)
        return Step(decisions, endings, outcomes, np.array(dropped) if dropped else None)

    def share_out(self, actions: Actions) -> Iterator[tuple[Player, str, Actions]]:
        start = 0
        for player, behaviour, count in self._askers:
            rows = slice(start, start + count)
            yield player, behaviour, Actions(actions.continuous[rows], actions.discrete[rows])
            start += count

    @property
    def teams(self) -> tuple[int, ...]:
        return tuple(sorted(self._team_of.values()))

    @property
    def askers(self) -> list[Player]:
        return [player for player, _, _ in self._askers]

    def _describe(self, player: Player, behaviour: str) -> tuple[dict[str, Sensor], EnvSpec]:
        records = player.records[behaviour].deciding or player.records[behaviour].done
        sensors = sensors_of(records[0], self._dialect)
        parts = {name: sensor.part for name, sensor in sensors.items()}
        action = player.action_specs[behaviour]
        version = self._dialect.package_version
        spec = EnvSpec(parts, action, package_version=version)
        require_modest_spec(spec, len(records))
        if self._dialect.is_legacy:
            for sensor in sensors_of(records[0], replace(self._dialect, is_legacy=False)).values():
                if sensor.is_interleaved:
                    logger.warning(
                        f"This policy was first trained on scrambled images from the sensor"
                        f" {sensor.name}, and goes on seeing them so. Its exported model will not"
                        " play well: train a new one."
                    )
        return sensors, spec

    def _free_vanished(self, copy: int) -> list[int]:
        """An agent can be destroyed with no last record, and each one left would hold a row."""
        known = self._agents[copy]
        heard = self._last_heard.values
        deadline = self._exchanges[copy] - max(PATIENCE, 2 * self._longest_gap)
        silent = [key for key, agent in known.items() if heard[agent] < deadline]
        silent.sort(key=lambda key: heard[known[key]], reverse=True)
        freed = []
        for key in silent[SILENT_AGENTS_KEPT:]:
            freed.append(known.pop(key))
            heapq.heappush(self._free[copy], freed[-1])
            self._given_up[copy, key] = int(heard[freed[-1]])
        while len(self._given_up) > REMEMBERED_AGENTS:
            self._given_up.popitem(last=False)
        if freed:
            logger.warning(
                f"Agents of {self.behaviours[0]} stop asking for decisions with no ending, so their"
                " episodes get no score. Call EndEpisode() before removing one."
            )
        return freed

    def _present(self, players: Sequence[Player]) -> Iterator[tuple[Player, str]]:
        return ((p, name) for p in players for name in self.behaviours if name in p.records)

    def _read_endings(self, players: Sequence[Player]) -> tuple[Endings | None, list[Outcome]]:
        numbers = []
        records = []
        teams = []
        for player, behaviour in self._present(players):
            for record in player.records[behaviour].done:
                agent = self._agents[player.copy].pop((behaviour, record.id), None)
                if agent is not None:  # one that never decided has no episode to end
                    heapq.heappush(self._free[player.copy], agent)
                    numbers.append(agent)
                    records.append(record)
                    teams.append(self._team_of[behaviour])
        if not records:
            return None, []
        agents = np.array(numbers)
        reward, group_reward = _rewards(records)
        cut_off = np.array([record.max_step_reached for record in records])
        scores = (self._score[agents] + reward).tolist()
        lengths = self._length[agents].tolist()
        shares = (self._group_score[agents] + group_reward).tolist()
        outcomes = [
            Outcome(agent, score, {"length": float(length)}, own_score=score - share, team=team)
            for agent, score, share, length, team in zip(
                numbers, scores, shares, lengths, teams, strict=True
            )
        ]
        observations = decode_observations(self.sensors, records, self._pool)
        return Endings(agents, observations, reward, cut_off, group_reward), outcomes

    def _read_decisions(self, players: Sequence[Player]) -> Decisions:
        numbers: list[int] = []
        newcomers = []
        teams: list[int] = []
        records = []
        self._askers = []
        for player, behaviour in self._present(players):
            deciding = player.records[behaviour].deciding
            known = self._agents[player.copy]
            for record in deciding:
                agent = known.get((behaviour, record.id))
                if agent is None:
                    agent = self._welcome(player.copy, (behaviour, record.id))
                    newcomers.append(len(numbers))
                numbers.append(agent)
            records += deciding
            teams += [self._team_of[behaviour]] * len(deciding)
            if deciding:
                self._askers.append((player, behaviour, len(deciding)))

        agents = np.array(numbers, np.int64)
        reward, group_reward = _rewards(records)
        if newcomers:  # what an episode's first record brings was earned before any decision
            reward[newcomers] = group_reward[newcomers] = 0
            for table in (self._score, self._group_score, self._length):
                table.clear(agents[newcomers])
        self._score[agents] += reward
        self._group_score[agents] += group_reward
        self._length[agents] += 1
        now = self._exchanges[agents % self._copies]
        self._longest_gap = max([self._longest_gap, *(now - self._last_heard[agents]).tolist()])
        self._last_heard[agents] = now
        observations = decode_observations(self.sensors, records, self._pool)
        mask = decode_masks(self.spec.action, records)
        group = np.array([record.group_id for record in records], np.int64)
        if self._copies > 1:  # Unity's ids repeat between players
            group = np.where(group == 0, 0, group * self._copies + agents % self._copies)
        team = np.array(teams, np.int64)
        return Decisions(agents, observations, reward, mask, team, group, group_reward)

    def _welcome(self, copy: int, key: Key) -> int:
        """One that was given up on was only slow, and its gap makes us more patient."""
        agent = self._agents[copy][key] = self._lowest_free_number(copy)
        heard = self._given_up.pop((copy, key), self._exchanges[copy])
        self._last_heard[np.array([agent])] = heard
        return agent

    def _lowest_free_number(self, copy: int) -> int:
        if self._free[copy]:
            return heapq.heappop(self._free[copy])
        return len(self._agents[copy]) * self._copies + copy


def _rewards(records: Sequence[Record]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """In all, and the group's part. As in ML-Agents' PPO, each member gets that in full."""
    of_group = np.array([record.group_reward for record in records], np.float32)
    return np.array([record.reward for record in records], np.float32) + of_group, of_group
