"""Envs whose agents are played by several policies. The agents of one policy are a *role*."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from rl_pipeline.envs.contract import Actions, Env, EnvSpec, Step

ONLY_ROLE = ""  # of an env that has no behaviours. Any other role is named by its behaviour.

Steps = Mapping[str, Step]  # by role


class MultiEnv(Protocol):
    """The `Env` contract, by role. A role has a spec and steps from when it first appears."""

    copies: int

    @property
    def specs(self) -> Mapping[str, EnvSpec]: ...

    def reset(self, seed: int) -> Steps: ...

    def step(self, actions: Mapping[str, Actions]) -> Steps:
        """The agents of a role that is given no actions are left idle."""


class RoleWrapper:
    """A `MultiEnv` around another, which sees its steps on their way out."""

    def __init__(self, env: MultiEnv) -> None:
        self.env = env
        self.copies = env.copies

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return self.env.specs

    def reset(self, seed: int) -> Steps:
        return self.pass_on(self.env.reset(seed))

    def step(self, actions: Mapping[str, Actions]) -> Steps:
        return self.pass_on(self.env.step(actions))

    def pass_on(self, steps: Steps) -> Steps:
        return steps


class Watched(RoleWrapper):
    """A `MultiEnv` that shows all of its steps to a listener."""

    def __init__(self, env: MultiEnv, listener: Callable[[Steps], None]) -> None:
        super().__init__(env)
        self._listener = listener

    def pass_on(self, steps: Steps) -> Steps:
        self._listener(steps)
        return steps


class OnlyRole:
    """An `Env`, as a `MultiEnv`."""

    def __init__(self, env: Env) -> None:
        self.copies = env.copies
        self._env = env

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return {ONLY_ROLE: self._env.spec}

    def reset(self, seed: int) -> Steps:
        return {ONLY_ROLE: self._env.reset(seed)}

    def step(self, actions: Mapping[str, Actions]) -> Steps:
        return {ONLY_ROLE: self._env.step(actions[ONLY_ROLE])}


class OneRole:
    """One role of a `MultiEnv`, as an `Env`. By default it is the first."""

    def __init__(self, roles: MultiEnv, role: str | None = None) -> None:
        self.roles = roles
        self.copies = roles.copies
        self._role = next(iter(roles.specs)) if role is None else role
        self.spec = roles.specs[self._role]

    def reset(self, seed: int) -> Step:
        return self.roles.reset(seed)[self._role]

    def step(self, actions: Actions) -> Step:
        return self.roles.step({self._role: actions})[self._role]

    def close(self) -> None:
        """The `MultiEnv` is its owner's to close."""


def choose_role(names: Sequence[str], behavior: str | None, listed: Collection[str]) -> str | None:
    """The role of an agent that answers to these names, which go from its own to its behaviour's.

    `behavior` is env.behavior, and `listed` are the roles of env.others and of `policies`. With no
    env.behavior every agent has a role, and otherwise the rest are left idle.
    """
    claimed = (name for name in names if name == behavior or name in listed)
    return next(claimed, names[-1] if behavior is None else None)
