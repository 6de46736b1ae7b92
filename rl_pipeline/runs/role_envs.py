"""The targets of `env=unity` and `env=pettingzoo`: a game, with the saved runs of env.others in it.

As an `Env`, each is its first role. A run plays all of its `roles`.
"""

from collections.abc import Mapping
from typing import Any

from rl_pipeline.config.env_schema import PettingZooSettings, RoleSettings, UnitySettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import Picture
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.roles import MultiEnv, OneRole, RoleWrapper, Steps
from rl_pipeline.runs.saved import open_policy
from rl_pipeline.training.opponents import PolicyPlayer, WithPlayers
from rl_pipeline.training.trained import SavedRun


class UnityEnv(OneRole):
    """Any ML-Agents scene."""

    def __init__(self, copies: int, host: Host | None = None, **settings: Any) -> None:
        from rl_pipeline.envs.unity.scene import UnityScene  # only it needs gRPC

        checked = UnitySettings(**settings)
        host = host or Host()
        others = _open_others(checked, host)  # first, since a game is slow to start
        trained = {role: saved.spec for role, saved in others.items()}
        self._scene = UnityScene(checked, copies, host, trained)
        self.set_parameters = self._scene.set_parameters
        try:
            super().__init__(_AlreadyRunning(_with_others(self._scene, others)))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._scene.close()


class PettingZooEnv(OneRole):
    """Copies of any PettingZoo env."""

    def __init__(
        self, copies: int, render: bool = False, host: Host | None = None, **settings: Any
    ) -> None:
        from rl_pipeline.envs.zoo.env import ZooGames

        checked = PettingZooSettings(**settings)
        host = host or Host()
        others = _open_others(checked, host)
        self._games = ZooGames(checked, copies, render, host)
        for role, saved in others.items():
            if (spec := self._games.specs.get(role)) not in (None, saved.spec):
                raise UserError(
                    f"env.others: {checked.others[role]} cannot drive {role}. It was trained on"
                    f" {saved.spec}, and the behaviour has {spec}."
                )
        roles = _with_others(self._games, others)
        if not roles.specs:
            raise UserError("env.others drives every agent, so nobody is left to train.")
        super().__init__(roles)
        self.steps_per_second = self._games.steps_per_second

    def render(self) -> Picture | None:
        return self._games.render()

    def close(self) -> None:
        self._games.close()


class _AlreadyRunning(RoleWrapper):
    """A scene that has been run until a role appears, which may be long after its start."""

    def __init__(self, env: MultiEnv) -> None:
        super().__init__(env)
        steps = env.reset(seed=0)
        while not steps:
            steps = env.step({})
        self._first_steps: Steps | None = steps

    def reset(self, seed: int) -> Steps:
        """The first reset finds the game fresh, and leaves it be."""
        steps = self._first_steps or self.env.reset(seed)
        self._first_steps = None
        return steps


def _open_others(settings: RoleSettings, host: Host) -> dict[str, SavedRun]:
    others = settings.others.items()
    return {role: open_policy(run, host.trust, behavior=role) for role, run in others}


def _with_others(env: MultiEnv, others: Mapping[str, SavedRun]) -> MultiEnv:
    players = {
        role: PolicyPlayer(
            saved.new_controller(),
            None if saved.config.eval.deterministic else saved.new_generator(),
        )
        for role, saved in others.items()
    }
    return WithPlayers(env, players) if players else env
