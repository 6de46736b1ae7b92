"""Playing a policy without learning. Nothing here changes it or its statistics."""

import math
from collections.abc import Callable

import numpy as np

from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Decisions, Endings, Env, Outcome, Step
from rl_pipeline.training.controller import Controller, play
from rl_pipeline.training.scores import Evaluation

IDLE, COUNTED, IGNORED = range(3)  # an agent's present game
REPLAYS_A_GAME = 20  # of games that were dropped, or a scene that drops them all would never end


def copies_for(episodes: int, most: int) -> int:
    """The most copies among which the episodes can be shared equally."""
    return max(copies for copies in range(1, min(most, episodes) + 1) if episodes % copies == 0)


def evaluate(
    env: Env,
    controller: Controller,
    episodes: int,
    max_episode_steps: int,
    seed: int,
    deterministic: bool,
    wants_to_stop: Callable[[], bool] = lambda: False,
) -> Evaluation:
    """Score the first games that *start* in each copy: the first to end would be the shortest."""
    tally = _Tally(env.copies, math.ceil(episodes / env.copies), max_episode_steps)
    while tally.places.any():
        finished_before = len(tally.finished)
        tally.begin_round()
        for step, _ in play(env, controller, seed, deterministic):
            tally.take(step)
            if tally.round_is_over():
                break
            if wants_to_stop():
                raise KeyboardInterrupt
        if len(tally.finished) == finished_before:
            break  # not one game ended, so more rounds would only take longer
        seed += 1
    return Evaluation(tally.finished, tally.capped, deterministic)


class _Tally:
    """Follows the counted games. A copy that is stuck in an endless one needs a new round."""

    def __init__(self, copies: int, games_each: int, max_steps: int) -> None:
        self.places = np.full(copies, games_each)  # games that each copy has yet to start
        self.max_steps = max_steps
        self._replays_left = REPLAYS_A_GAME * copies * games_each
        self.finished: list[Outcome] = []
        self.capped: list[float] = []
        self.begin_round()

    def begin_round(self) -> None:
        self._game = AgentTable(np.int8, fill=IDLE)
        self._decisions = AgentTable(np.int64)
        self._reward = AgentTable(np.float64)
        self._stuck = np.zeros(len(self.places), np.bool_)
        # Each copy's steps since a counted agent decided. Only its own steps count, so that one
        # whose game has hung is left to the env to restart.
        self._quiet = np.zeros(len(self.places), np.int64)
        self._empty_steps = 0  # in a row, with nobody at all deciding

    def round_is_over(self) -> bool:
        under_way = (self._game.values == COUNTED).any()
        can_start = (self.places > 0) & ~self._stuck
        return not (under_way or can_start.any())

    def take(self, step: Step) -> None:
        if step.endings is not None:
            self._add_reward(step.endings)
        for outcome in step.outcomes:
            agent = np.array([outcome.agent])
            if self._game[agent] == COUNTED:
                self.finished.append(outcome)
            self._game[agent] = IDLE
        if step.dropped is not None:
            lost = step.dropped[self._game[step.dropped] == COUNTED]
            self._replays_left -= len(lost)
            if self._replays_left >= 0:
                np.add.at(self.places, lost % len(self.places), 1)
            else:
                self._cap(lost)
            self._game[step.dropped] = IDLE

        self._add_reward(step.decisions)
        agents = step.decisions.agents
        for agent in agents[self._game[agents] == IDLE].tolist():
            self._start(agent)
        counted = agents[self._game[agents] == COUNTED]
        self._decisions[counted] += 1
        self._cap(counted[self._decisions[counted] > self.max_steps])

        copies = len(self.places)
        self._quiet[agents % copies] += 1
        self._quiet[counted % copies] = 0
        self._empty_steps = 0 if len(agents) else self._empty_steps + 1
        silent = (self._quiet > self.max_steps) | (self._empty_steps > self.max_steps)
        if silent.any():  # their counted agents have stopped asking for decisions
            waiting = np.flatnonzero(self._game.values == COUNTED)
            self._cap(waiting[silent[waiting % copies]])
            self._stuck |= silent

    def _add_reward(self, batch: Decisions | Endings) -> None:
        self._reward[batch.agents] += batch.reward

    def _start(self, agent: int) -> None:
        copy = agent % len(self.places)
        row = np.array([agent])
        self._game[row] = COUNTED if self.places[copy] else IGNORED
        self.places[copy] = max(self.places[copy] - 1, 0)
        self._decisions[row] = self._reward[row] = 0

    def _cap(self, agents: np.typing.NDArray[np.int64]) -> None:
        self.capped += self._reward[agents].tolist()
        self._game[agents] = IGNORED
        self._stuck[agents % len(self.places)] = True
