"""The target of `env=unity`: a scene, joined to the saved runs that play its other roles."""

from typing import Any

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.roles import MainRole
from rl_pipeline.envs.unity.scene import UnityScene
from rl_pipeline.runs.saved import open_policy
from rl_pipeline.training.opponents import Opponent, WithOpponents
from rl_pipeline.training.trained import SavedRun


class UnityEnv(MainRole):
    """One behaviour of any ML-Agents scene, as an `Env`."""

    def __init__(self, copies: int, host: Host | None = None, **settings: Any) -> None:
        checked = UnitySettings(**settings)
        host = host or Host()
        # These come first, since a game is slow to start.
        others = {role: open_policy(run, host.trust) for role, run in checked.others.items()}
        opponents = {role: _as_opponent(saved) for role, saved in others.items()}
        others_trained = {role: saved.spec for role, saved in others.items()}

        scene = UnityScene(checked, copies, host, others_trained)
        super().__init__(WithOpponents(scene, opponents), copies)
        self.set_parameters = scene.set_parameters


def _as_opponent(saved: SavedRun) -> Opponent:
    generator = None if saved.config.eval.deterministic else saved.new_generator()
    return Opponent(saved.new_controller(), generator)
