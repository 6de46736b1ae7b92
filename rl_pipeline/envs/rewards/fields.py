"""Where each field that a reward term reads comes from."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.info_keys import INFO
from rl_pipeline.envs.contract import Decisions, Endings, EnvSpec

CONTINUOUS = "action.continuous"
DISCRETE = "action.discrete"


class Source(NamedTuple):
    """A field, in the env's own terms."""

    kind: Literal["observation", "info", "action"]
    key: str
    shape: tuple[int, ...]

    def read(self, batch: Decisions | Endings) -> NDArray[Any]:
        """[N, ...]. An action is not in the batch, so its field cannot be read here."""
        if self.kind == "observation":
            return batch.observations[self.key]
        if not len(batch.agents):
            return np.empty(0, np.float32)
        if batch.info is None or self.key not in batch.info:
            raise UserError(
                f"The reward reads {INFO}{self.key}, and only Gymnasium and PettingZoo envs have"
                " an info. In Unity, put the number in a vector sensor, and name that as the field."
            )
        return batch.info[self.key]


def find_source(spec: EnvSpec, name: str, reader: str) -> Source:
    """A part of the observation goes by its own name, or by that of its Unity sensor."""
    parts = spec.observations
    if name in parts:
        return Source("observation", name, parts[name].shape)
    sensors = [key for key, part in parts.items() if part.label == name]
    if len(sensors) > 1:
        raise UserError(f"{reader} needs one sensor named {name}. Choose {' or '.join(sensors)}.")
    if sensors:
        return Source("observation", sensors[0], parts[sensors[0]].shape)
    if name.startswith(INFO):
        return Source("info", name.removeprefix(INFO), ())
    sizes = {CONTINUOUS: spec.action.continuous, DISCRETE: len(spec.action.branches)}
    if name in sizes:
        return Source("action", name, (sizes[name],))
    known = [*parts, *(part.label for part in parts.values() if part.label)]
    raise UserError(
        f"{reader} needs the field {name}, which this env lacks. {suggest(name, [*known, *sizes])}"
    )
