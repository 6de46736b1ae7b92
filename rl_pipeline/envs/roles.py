"""Envs whose agents are played by several policies. The agents of one policy are a *role*."""

from collections.abc import Mapping
from typing import Protocol

from rl_pipeline.envs.contract import Actions, EnvSpec, Step

MAIN_ROLE = ""  # the one that a run trains; the others have their names in env.others


class MultiEnv(Protocol):
    """The `Env` contract, by role. A role has a spec and steps from when it first appears."""

    @property
    def specs(self) -> Mapping[str, EnvSpec]: ...

    def reset(self, seed: int) -> Mapping[str, Step]: ...

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        """The agents of a role that is given no actions are left idle."""

    def close(self) -> None: ...


class MainRole:
    """The main role of a `MultiEnv`, as an `Env`."""

    def __init__(self, scene: MultiEnv, copies: int) -> None:
        self.copies = copies
        self._scene = scene
        try:
            self._first_step: Step | None = self._wait_for_role()
        except BaseException:
            scene.close()
            raise
        self.spec = scene.specs[MAIN_ROLE]

    def reset(self, seed: int) -> Step:
        """The first reset finds the game fresh, and leaves it be."""
        step = self._first_step or self._scene.reset(seed)[MAIN_ROLE]
        self._first_step = None
        return step

    def step(self, actions: Actions) -> Step:
        return self._scene.step({MAIN_ROLE: actions})[MAIN_ROLE]

    def close(self) -> None:
        self._scene.close()

    def _wait_for_role(self) -> Step:
        """Run the game until the role appears, which may be long after its start."""
        steps = self._scene.reset(seed=0)
        while MAIN_ROLE not in steps:
            steps = self._scene.step({})
        return steps[MAIN_ROLE]
