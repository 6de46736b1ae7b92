"""The target of `env=unity`."""

from typing import Any

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.roles import MainRole
from rl_pipeline.envs.unity.scene import UnityScene


class UnityEnv(MainRole):
    """One behaviour of any ML-Agents scene, as an `Env`."""

    def __init__(self, copies: int, host: Host | None = None, **settings: Any) -> None:
        checked = UnitySettings(**settings)
        scene = UnityScene(checked, copies, host or Host())
        super().__init__(scene, copies)
        self.set_parameters = scene.set_parameters
        if not checked.others:  # who may have to move first, and have no controllers yet
            self.wait_for_role()
