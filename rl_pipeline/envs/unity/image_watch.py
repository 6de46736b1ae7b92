"""Noticing a camera that renders nothing."""

import logging
from collections.abc import Mapping

from rl_pipeline.envs.contract import Observations
from rl_pipeline.envs.unity.decoding import Sensor

PATIENCE = 20  # batches of decisions

logger = logging.getLogger(__name__)


class ImageWatch:
    """Warns of constant images. With no graphics a camera is blank, and Unity does not say so."""

    def __init__(self) -> None:
        self._first: Observations | None = None  # of the images that have not changed yet
        self._looks = 0

    def look(self, observations: Observations, sensors: Mapping[str, Sensor]) -> None:
        if self._first is None:
            self._first = {name: part[0] for name, part in observations.items() if part.ndim == 4}
        self._first = {
            name: image
            for name, image in self._first.items()
            if (observations[name] == image).all()
        }
        self._looks += 1
        if self._looks == PATIENCE:
            for name in self._first:
                logger.warning(
                    f"The images from the sensor {sensors[name].name or name} are constant."
                    " A camera renders nothing without graphics: set env.no_graphics=false."
                )
            self._first = {}
