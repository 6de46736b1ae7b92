"""Episodes of observation-action pairs, as a file holds them and as a policy needs them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory
from rl_pipeline.data.links import NO_ROW
from rl_pipeline.envs.contract import Actions, EnvSpec, Observations, select
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.envs.views import View

ROUNDING = 1e-4  # an action this far past its bound is not worth a warning

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pairs:
    """N pairs in the policy's terms, episodes end to end."""

    observations: Observations
    actions: Actions
    mask: NDArray[np.bool_]  # [N, sum(branches)]
    lengths: NDArray[np.int64]  # [episodes]
    is_blank: NDArray[np.bool_]  # [N] where the action was left out, as old recorders can

    @classmethod
    def joined(cls, many: Sequence[Self]) -> Self:
        names = many[0].observations
        return cls(
            {name: np.concatenate([each.observations[name] for each in many]) for name in names},
            Actions(
                np.concatenate([each.actions.continuous for each in many]),
                np.concatenate([each.actions.discrete for each in many]),
            ),
            np.concatenate([each.mask for each in many]),
            np.concatenate([each.lengths for each in many]),
            np.concatenate([each.is_blank for each in many]),
        )

    def links(self) -> NDArray[np.int64]:
        """[N] each pair's next in its episode, or NO_ROW."""
        links = np.arange(1, len(self.mask) + 1)
        links[self.lengths.cumsum() - 1] = NO_ROW
        return links

    def is_allowed(self, branches: tuple[int, ...]) -> Any:
        """[N] whether each pair's mask allows its action."""
        chosen = self.actions.discrete
        first_choices = np.cumsum((0, *branches))[: chosen.shape[1]]
        return np.take_along_axis(self.mask, chosen + first_choices, axis=1).all(axis=1)

    def seen_through(self, view: View) -> Self:
        """Each episode is replayed as one agent's, so that the view sees what it would in play."""
        parts = view.spec.observations.items()
        starts = self.lengths.cumsum() - self.lengths
        size = len(self.mask) * sum(
            math.prod(p.shape) * np.dtype(p.dtype).itemsize for _, p in parts
        )
        require_memory(size, "The demonstrations", "Lower env.frame_stack, or use fewer episodes.")
        viewed = {name: np.empty((len(self.mask), *p.shape), p.dtype) for name, p in parts}
        view.forget()
        for time in range(self.lengths.max()):
            episodes = np.flatnonzero(self.lengths > time)
            rows = starts[episodes] + time
            for name, part in view(episodes, select(self.observations, rows)).items():
                viewed[name][rows] = part
        return replace(self, observations=viewed)


@dataclass(frozen=True)
class Recording:
    """One file's N pairs, in its own terms."""

    path: Path
    observations: Observations
    actions: NDArray[Any]  # [N, columns] in the env's units: continuous, and then discrete
    mask: NDArray[np.bool_] | None
    lengths: NDArray[np.int64]
    spec: EnvSpec | None  # if the file says
    is_raw: bool  # as the game's sensors gave them; otherwise `states` and `images`
    blank_rows: Sequence[int] = ()
    needs_package_version: bool = False  # its images were read without knowing it

    def fitted_to(self, spec: EnvSpec) -> Pairs:
        choices = (len(self.actions), sum(spec.action.branches))
        mask = np.ones(choices, np.bool_) if self.mask is None else self.mask
        observations = self._observations(spec)
        actions = self._actions(spec)
        if mask.shape != choices:
            raise self._misfit(f"masks of shape {list(mask.shape)}", spec)
        for name, part in observations.items():
            if not np.isfinite(part).all():
                raise UserError(f"{self.path} has NaN or infinity in the observation {name}.")
        is_blank = np.isin(np.arange(len(mask)), self.blank_rows)
        return Pairs(observations, actions, mask, self.lengths, is_blank)

    def _observations(self, spec: EnvSpec) -> Observations:
        parts = spec.observations
        given = dict(self.observations)
        shapes = ", ".join(f"{name} {list(part.shape[1:])}" for name, part in given.items())
        if not self.is_raw:
            sizes = {n: math.prod(part.shape) for n, part in parts.items() if part.dtype != "uint8"}
            states = given.pop("states")
            images = [name for name in parts if name not in sizes]
            # An env of images alone, or of vectors alone, takes the kind that it sees.
            if (sizes and states.shape[1] != sum(sizes.values())) or len(given) < len(images):
                raise self._misfit(f"observations {shapes}", spec)
            given = dict(zip(images, given.values(), strict=False))
            pieces = np.split(states, np.cumsum(list(sizes.values()), dtype=int), axis=1)
            for name, piece in zip(sizes, pieces, strict=False):
                given[name] = piece.reshape(len(piece), *parts[name].shape)
            given = {name: given[name] for name in parts}
        kinds = [(part.shape[1:], part.dtype.name) for part in given.values()]
        if kinds != [(part.shape, part.dtype) for part in parts.values()]:
            raise self._misfit(f"observations {shapes}", spec)
        return dict(zip(parts, given.values(), strict=True))

    def _actions(self, spec: EnvSpec) -> Actions:
        size = spec.action.continuous
        branches = np.array(spec.action.branches, np.int64)
        if self.spec is not None and self.spec.action != spec.action:
            raise self._misfit(f"{self.spec.action} actions", spec)
        if self.actions.shape[1] != size + len(branches):
            raise self._misfit(f"actions of width {self.actions.shape[1]}", spec)
        if not np.isfinite(self.actions).all():
            raise UserError(f"{self.path} has NaN or infinity in an action.")
        middle, half_range = action_units(spec)
        scaled = (self.actions - middle) / half_range
        continuous = scaled[:, :size]
        discrete = scaled[:, size:]
        wrong = (discrete != discrete.round()) | (discrete < 0) | (discrete >= branches)
        if wrong.any():
            raise self._misfit(f"the discrete action {self.actions[:, size:][wrong][0]:g}", spec)
        if outside := np.count_nonzero(abs(continuous) > 1 + ROUNDING):
            logger.warning(
                f"{self.path}: {outside:,} continuous actions were out of bounds, and are clipped."
                " The bounds are the env's or, where it gives none, -1 and 1."
            )
        return Actions(continuous.clip(-1, 1).astype(np.float32), discrete.astype(np.int64))

    def _misfit(self, has: str, spec: EnvSpec) -> UserError:
        return UserError(f"{self.path} does not fit: it has {has}, but the policy needs {spec}.")


def action_units(spec: EnvSpec) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each column, the env's value is the first of these plus the second times the policy's."""
    size = spec.action.continuous
    branches = len(spec.action.branches)
    if spec.spaces is None:
        return np.zeros(size + branches), np.ones(size + branches)
    spaces = Spaces(spec.spaces)
    low, high = spaces.bounds
    half_range = np.where(high > low, (high - low) / 2, 1)
    return np.r_[(high + low) / 2, spaces.first_choices], np.r_[half_range, np.ones(branches)]
