"""One PettingZoo env of either kind, in the same few terms."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from rl_pipeline.envs.gym.batch import MASK_KEY, as_reward

Name = Hashable  # of an agent


class Turn(NamedTuple):
    """What one agent is told when it must act, or when its episode has ended."""

    agent: Name
    observation: Any
    reward: float  # since its last action
    mask: Any = None
    cut_off: bool = False
    info: Mapping[str, Any] | None = None


class Report(NamedTuple):
    """A game after a step. With nobody left to act, it is over."""

    ended: list[Turn]
    deciding: list[Turn]


class Game(Protocol):
    """A PettingZoo env that runs until someone must act."""

    env: Any

    def reset(self, seed: int | None) -> Report: ...

    def step(self, actions: Mapping[Name, Any]) -> Report: ...


class ParallelGame:
    """A `Game` in which everyone acts at once."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Report:
        observations, infos = self.env.reset(seed=seed)
        return Report([], self._deciding(observations, {}, infos))

    def step(self, actions: Mapping[Name, Any]) -> Report:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        alive = self.env.agents
        ended = [
            _ending(
                agent,
                observations.get(agent),
                rewards.get(agent, 0.0),
                cut_off=bool(truncations.get(agent)) and not terminations.get(agent),
                info=infos.get(agent),
            )
            for agent in actions
            if terminations.get(agent) or truncations.get(agent) or agent not in alive
        ]
        deciding = self._deciding(observations, rewards, infos)
        over = {turn.agent for turn in ended}
        return Report(ended, [turn for turn in deciding if turn.agent not in over])

    def _deciding(self, observations: Any, rewards: Any, infos: Any) -> list[Turn]:
        return [
            _decision(agent, observations.get(agent), rewards.get(agent, 0.0), infos.get(agent))
            for agent in self.env.agents
        ]


class TurnBasedGame:
    """A `Game` in which one agent acts at a time."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Report:
        self.env.reset(seed=seed)
        return self._next_turn()

    def step(self, actions: Mapping[Name, Any]) -> Report:
        [action] = actions.values()
        self.env.step(action)
        return self._next_turn()

    def _next_turn(self) -> Report:
        env = self.env
        ended: list[Turn] = []
        while env.agents:
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated):
                return Report(ended, [_decision(agent, observation, reward, info)])
            ended.append(_ending(agent, observation, reward, not terminated, info))
            env.step(None)
        return Report(ended, [])


def _decision(agent: Name, observation: Any, reward: Any, info: Mapping[str, Any] | None) -> Turn:
    holder = observation if isinstance(observation, dict) and MASK_KEY in observation else info
    mask = holder.get(MASK_KEY) if holder else None
    return Turn(agent, observation, as_reward(reward), mask, info=info)


def _ending(agent: Name, observation: Any, reward: Any, cut_off: bool, info: Any) -> Turn:
    """Its observation and info are copied, since a reset may write into the same objects."""
    return Turn(
        agent, copy.deepcopy(observation), as_reward(reward), None, cut_off, copy.copy(info)
    )
