"""The target of `env=unity_race`."""

from typing import Any

from rl_pipeline.config.schema import RaceSettings
from rl_pipeline.envs.contract import Picture
from rl_pipeline.envs.race.camera import MOST_RACES_SHOWN, Camera
from rl_pipeline.envs.race.rules import Race
from rl_pipeline.envs.race.simulator import Simulator


class RaceEnv(Race):
    notice = "Racing on the built-in simulator, not in a Unity build."

    def __init__(self, copies: int, render: bool = False, **settings: Any) -> None:
        checked = RaceSettings(**settings)
        if render:  # a film shows the tracks side by side
            copies = min(len(checked.tracks), MOST_RACES_SHOWN)
        simulator = Simulator(copies, checked)
        super().__init__(simulator)
        self._camera = Camera(simulator)
        self.steps_per_second = 1 / (checked.physics.tick * checked.physics.ticks_per_decision)

    def render(self) -> Picture:
        return self._camera.picture()
