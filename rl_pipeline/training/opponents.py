"""Players that do not learn: saved policies, past selves and random play."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from rl_pipeline.envs.contract import Actions, ActionSpec, Agents, EnvSpec, Observations, Step
from rl_pipeline.envs.random_play import random_actions
from rl_pipeline.envs.roles import MultiEnv, RoleWrapper, Steps
from rl_pipeline.models.policy import Choice
from rl_pipeline.training.controller import Controller


class Player(Protocol):
    """Whatever chooses some agents' actions."""

    def observe(self, step: Step) -> None: ...

    def act(self) -> Actions: ...

    def forget(self, agents: Agents | None = None) -> None:
        """These agents' episodes are over; by default, everyone's."""


class PolicyPlayer:
    """A `Player` that samples a policy's actions or, with no generator, takes the likeliest."""

    def __init__(self, controller: Controller, generator: torch.Generator | None) -> None:
        self.controller = controller
        self._generator = generator

    def observe(self, step: Step) -> None:
        self.controller.observe(step)

    def act(self) -> Actions:
        return self.controller.act(self._generator)

    def forget(self, agents: Agents | None = None) -> None:
        self.controller.forget(agents)


class RandomPlayer:
    """A `Player` that takes any allowed action."""

    def __init__(self, action: ActionSpec, random: np.random.Generator) -> None:
        self._action = action
        self._random = random

    def observe(self, step: Step) -> None:
        self._decisions = step.decisions

    def act(self) -> Actions:
        decisions = self._decisions
        return random_actions(self._action, len(decisions.agents), decisions.mask, self._random)

    def forget(self, agents: Agents | None = None) -> None:
        """It remembers nothing."""


class RandomActor:
    """An `Actor` that takes any allowed action, so that a controller can record random play."""

    def __init__(self, action: ActionSpec, random: np.random.Generator) -> None:
        self._action = action
        self._random = random

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: NDArray[np.float32] | None = None,
    ) -> Choice:
        agents = len(next(iter(observations.values())))
        actions = random_actions(self._action, agents, mask, self._random)
        return Choice(actions.continuous, actions.discrete, np.zeros(agents, np.float32), memory)


class WithPlayers(RoleWrapper):
    """A `MultiEnv` in which players take some whole roles, and the caller plays the rest."""

    def __init__(self, env: MultiEnv, players: Mapping[str, Player]) -> None:
        super().__init__(env)
        self._players = players
        self._their_actions: dict[str, Actions] = {}

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return {role: spec for role, spec in self.env.specs.items() if role not in self._players}

    def reset(self, seed: int) -> Steps:
        for player in self._players.values():
            player.forget()
        return super().reset(seed)

    def step(self, actions: Mapping[str, Actions]) -> Steps:
        return super().step({**self._their_actions, **actions})

    def pass_on(self, steps: Steps) -> Steps:
        """Choose the players' next actions, and return the steps of the other roles."""
        self._their_actions = {}
        for role, player in self._players.items():
            if role in steps:
                player.observe(steps[role])
                self._their_actions[role] = player.act()
        return {role: step for role, step in steps.items() if role not in self._players}
