"""Saved policies playing the roles that are not being trained."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from rl_pipeline.envs.contract import Actions, EnvSpec, Step
from rl_pipeline.envs.roles import MultiEnv
from rl_pipeline.training.controller import Controller


class Opponent(NamedTuple):
    """A saved policy, ready to play."""

    controller: Controller
    generator: torch.Generator | None  # None: it takes its likeliest actions


class WithOpponents:
    """A `MultiEnv` in which controllers play some roles, so that the caller plays only the rest."""

    def __init__(self, env: MultiEnv, opponents: Mapping[str, Opponent]) -> None:
        self._env = env
        self._opponents = opponents
        self._their_actions: dict[str, Actions] = {}

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return {role: spec for role, spec in self._env.specs.items() if role not in self._opponents}

    def reset(self, seed: int) -> Mapping[str, Step]:
        for opponent in self._opponents.values():
            opponent.controller.forget()
        return self._play_opponents(self._env.reset(seed))

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        return self._play_opponents(self._env.step({**self._their_actions, **actions}))

    def close(self) -> None:
        self._env.close()

    def _play_opponents(self, steps: Mapping[str, Step]) -> dict[str, Step]:
        """Choose the opponents' next actions, and return the steps of the other roles."""
        self._their_actions = {}
        for role, (controller, generator) in self._opponents.items():
            if role in steps:
                controller.observe(steps[role])
                self._their_actions[role] = controller.act(generator)
        return {role: step for role, step in steps.items() if role not in self._opponents}
