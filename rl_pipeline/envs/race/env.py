"""The target of `env=unity_race`."""

import logging
from typing import Any

from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.contract import Picture, Step
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.race.camera import MOST_RACES_SHOWN, Camera
from rl_pipeline.envs.race.physics import advance
from rl_pipeline.envs.race.precompile import start_compiling
from rl_pipeline.envs.race.rules import Race
from rl_pipeline.envs.race.simulator import Simulator
from rl_pipeline.utils.compiling import announce_if_new

logger = logging.getLogger(__name__)


class RaceEnv(Race):
    """The race as an `Env`: in our simulator, or in a Unity build if `executable` is set."""

    def __init__(
        self, copies: int, render: bool = False, host: Host | None = None, **settings: Any
    ) -> None:
        checked = RaceSettings(**settings)
        self.steps_per_second = 1 / (checked.physics.tick * checked.physics.ticks_per_decision)
        self._camera = None
        self._compiling = None
        rules = (checked.items, checked.players, checked.measure_place)
        if checked.in_unity:
            from rl_pipeline.envs.race.unity_game import UnityRace  # only it needs gRPC

            super().__init__(UnityRace(copies, checked, host or Host()), *rules)
            return
        logger.info("Racing on the built-in simulator. For a Unity build, set env.executable.")
        if announce_if_new(advance, "the simulator") and host and host.threads > 1:
            self._compiling = start_compiling(checked.measure_route)
        if render:  # a film shows the tracks side by side
            copies = min(len(checked.tracks), MOST_RACES_SHOWN)
        simulator = Simulator(copies, checked)
        if host and host.parameters:
            simulator.set_parameters(host.parameters)
        super().__init__(simulator, *rules)
        self._camera = Camera(simulator)

    def reset(self, seed: int) -> Step:
        if self._compiling is not None:
            self._compiling.wait()
        return super().reset(seed)

    def render(self) -> Picture | None:
        return self._camera.picture() if self._camera else None
