"""MiniGrid's DoorKey on a 10 x 10 grid, as doorkey:DoorKey10-v0. It needs minigrid."""

from typing import Any

import gymnasium
from gymnasium.wrappers import FlattenObservation
from minigrid.envs import DoorKeyEnv
from minigrid.wrappers import ImgObsWrapper


def make() -> gymnasium.Env[Any, Any]:
    """The agent sees the 7 x 7 cells before it, as one vector."""
    return FlattenObservation(ImgObsWrapper(DoorKeyEnv(size=10)))


gymnasium.register("DoorKey10-v0", make)
