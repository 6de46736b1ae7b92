"""Copies of a PettingZoo env, as a `MultiEnv`."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.env_schema import PettingZooSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import (
    Actions,
    Decisions,
    Endings,
    EnvSpec,
    Info,
    Observations,
    Outcome,
    Picture,
    Step,
)
from rl_pipeline.envs.gym.batch import flat_mask
from rl_pipeline.envs.gym.env import DEFAULT_FRAME_RATE, without_sound
from rl_pipeline.envs.gym.info import AbsentKeys, numeric_keys, read_numbers
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.random_play import random_actions
from rl_pipeline.envs.zoo.games import Name, Report, Turn
from rl_pipeline.envs.zoo.making import game_maker
from rl_pipeline.envs.zoo.seating import seats_in

Turns = list[tuple[int, Turn]]  # each with its copy

logger = logging.getLogger(__name__)


class ZooGames:
    """Each copy holds one game at a time, and starts the next as soon as that is over."""

    def __init__(self, settings: PettingZooSettings, copies: int, render: bool, host: Host) -> None:
        make = game_maker(settings, render)
        self.copies = 1 if render else copies
        self._info_keys = host.info_keys
        self._absent = AbsentKeys(host.info_keys)
        self._games = [make() for _ in range(self.copies)]
        self._seats = seats_in(self._games[0].env, settings, [*settings.others, *host.behaviors])
        self.specs: dict[str, EnvSpec] = {}
        # Idle agents are kept apart from the roles, by their own names in brackets.
        self._bench = {agent: seat.role or f"({agent})" for agent, seat in self._seats.items()}
        self._spaces: dict[str, Spaces] = {}
        for agent, seat in self._seats.items():
            spaces = self._spaces.setdefault(self._bench[agent], Spaces(seat.spaces))
            if seat.role is None:
                logger.info(f"{agent} plays at random. A saved run can drive it: see env.others.")
                continue
            teams = {each.team for each in self._seats.values() if each.role == seat.role}
            spec = replace(spaces.spec, behavior=seat.role, teams=tuple(sorted(teams)))
            self.specs[seat.role] = spec

    def reset(self, seed: int) -> dict[str, Step]:
        self._scores: list[dict[Name, float]] = [{} for _ in self._games]
        self._lengths: list[dict[Name, int]] = [{} for _ in self._games]
        self._random = np.random.default_rng(seed)
        seeds = np.random.SeedSequence(seed).generate_state(self.copies).tolist()
        return self._steps(
            [game.reset(seed) for game, seed in zip(self._games, seeds, strict=True)]
        )

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Step]:
        moves: list[dict[Name, Any]] = [{} for _ in self._games]
        for bench, turns in self._deciding.items():
            spaces = self._spaces[bench]
            chosen = actions.get(bench)
            if chosen is None:
                mask = self._mask(spaces, turns)
                chosen = random_actions(spaces.spec.action, len(turns), mask, self._random)
            for (copy, turn), action in zip(turns, spaces.decode(chosen), strict=True):
                moves[copy][turn.agent] = action
        return self._steps([game.step(each) for game, each in zip(self._games, moves, strict=True)])

    @property
    def steps_per_second(self) -> float:
        metadata = getattr(self._games[0].env, "metadata", {})
        return metadata.get("render_fps") or DEFAULT_FRAME_RATE

    def render(self) -> Picture | None:
        env = self._games[0].env
        with without_sound():
            picture = env.render() if getattr(env, "render_mode", None) == "rgb_array" else None
        return None if picture is None else np.asarray(picture, np.uint8)

    def close(self) -> None:
        for game in self._games:
            game.env.close()

    def _steps(self, reports: Sequence[Report]) -> dict[str, Step]:
        ended: dict[str, Turns] = defaultdict(list)
        outcomes: dict[str, list[Outcome]] = defaultdict(list)
        self._deciding: dict[str, Turns] = defaultdict(list)
        for copy, report in enumerate(reports):
            scores = self._scores[copy]
            lengths = self._lengths[copy]
            for turn in (*report.ended, *report.deciding):
                scores[turn.agent] = scores.get(turn.agent, 0.0) + turn.reward
            for turn in report.ended:
                if turn.agent in lengths:  # one that never acted has no episode to end
                    ended[self._bench[turn.agent]].append((copy, turn))
            if not report.deciding:  # only now is it known how one who left early has placed
                for agent in scores:
                    outcomes[self._bench[agent]].append(self._outcome(copy, agent))
            for turn in report.deciding or self._restart(copy):
                if turn.agent not in self._seats:
                    raise UserError(f"The agent {turn.agent} is not among possible_agents.")
                lengths[turn.agent] = lengths.get(turn.agent, 0) + 1
                self._deciding[self._bench[turn.agent]].append((copy, turn))
        return {
            role: Step(self._decisions(role), self._endings(role, ended[role]), outcomes[role])
            for role in self.specs
        }

    def _restart(self, copy: int) -> list[Turn]:
        self._scores[copy].clear()
        self._lengths[copy].clear()
        deciding = self._games[copy].reset(None).deciding
        if not deciding:
            raise UserError("The env has no agent that must act after a reset.")
        return deciding

    def _outcome(self, copy: int, agent: Name) -> Outcome:
        """In a game that is over. It may have ended before the agent's first turn."""
        by_team = defaultdict(list)
        for each, seat in self._seats.items():
            by_team[seat.team].append(self._scores[copy].get(each, 0.0))
        ours = fmean(by_team.pop(self._seats[agent].team))
        results = [(1 + np.sign(ours - fmean(theirs))) / 2 for theirs in by_team.values()]
        return Outcome(
            self._number(copy, agent),
            self._scores[copy][agent],
            {"length": float(self._lengths[copy].get(agent, 0))},
            result=fmean(results) if results else None,
            team=self._seats[agent].team,
        )

    def _number(self, copy: int, agent: Name) -> int:
        return self._seats[agent].number * self.copies + copy

    def _decisions(self, role: str) -> Decisions:
        turns = self._deciding.get(role, [])
        seats = [(copy, self._seats[turn.agent]) for copy, turn in turns]
        return Decisions(
            *self._batch(role, turns),
            mask=self._mask(self._spaces[role], turns),
            team=np.array([seat.team for _, seat in seats], np.int64),
            group=np.array([seat.group * self.copies + copy for copy, seat in seats], np.int64),
            info=self._info(turns),
        )

    def _endings(self, role: str, turns: Turns) -> Endings | None:
        if not turns:
            return None
        cut_off = np.array([turn.cut_off and turn.observation is not None for _, turn in turns])
        space = self._games[0].env.observation_space
        # Some envs give a dead agent no observation. Nothing is learnt from a true ending's.
        seen = [
            (copy, turn._replace(observation=space(turn.agent).sample()))
            if turn.observation is None
            else (copy, turn)
            for copy, turn in turns
        ]
        info = self._info(turns)
        if info is not None:
            self._absent.warn(list(numeric_keys(turns[0][1].info or {})))
        return Endings(*self._batch(role, seen), cut_off, info=info)

    def _info(self, turns: Turns) -> Info | None:
        if not (self._info_keys and turns):
            return None
        values = np.array([read_numbers(turn.info or {}, self._info_keys) for _, turn in turns])
        self._absent.note(values)
        return dict(zip(self._info_keys, values.T, strict=True))

    def _batch(
        self, role: str, turns: Turns
    ) -> tuple[NDArray[np.int64], Observations, NDArray[np.float32]]:
        agents = np.array([self._number(copy, turn.agent) for copy, turn in turns], np.int64)
        reward = np.array([turn.reward for _, turn in turns], np.float32)
        if turns:
            return (
                agents,
                self._spaces[role].encode([turn.observation for _, turn in turns]),
                reward,
            )
        parts = self.specs[role].observations
        return agents, {name: np.empty((0, *p.shape), p.dtype) for name, p in parts.items()}, reward

    @staticmethod
    def _mask(spaces: Spaces, turns: Turns) -> NDArray[np.bool_] | None:
        choices = sum(spaces.spec.action.branches)
        if not choices or all(turn.mask is None for _, turn in turns):
            return None
        mask = np.ones((len(turns), choices), np.bool_)
        for row, (_, turn) in enumerate(turns):
            if turn.mask is not None:
                allowed = flat_mask(turn.mask)
                if len(allowed) != choices:
                    raise UserError(
                        f"The action mask of {turn.agent} has {len(allowed)} entries, but its"
                        f" action space has {choices} choices."
                    )
                mask[row] = allowed
        return mask
