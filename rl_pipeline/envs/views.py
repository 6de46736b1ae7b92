"""What lies between an env's observations and a policy's: features and frame stacks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    Agents,
    EnvSpec,
    Observations,
    PartSpec,
)
from rl_pipeline.utils.state import Stateful

FEATURES = "features"  # the name of the one part that a `Features` class gives


class Features(Protocol):
    """Turns an env's named fields into the policy's input.

    One that has a `blank_state` array can remember. It is also passed each agent's own copy of
    that, as [N, ...], to change in place. The copy is blank again at each episode's start.
    """

    @property
    def fields(self) -> Sequence[str]:
        """The fields that it reads. An env that lacks one is refused before training."""

    def __call__(self, fields: Observations, /) -> NDArray[Any]:
        """[N, features] from fields that are each [N, ...]."""


class DeclaredFields(dict[str, NDArray[Any]]):
    """The fields that a user's class asked for. Reading any other is explained."""

    def __missing__(self, name: str) -> NDArray[Any]:
        raise UserError(f"The field {name} was read by a class that does not list it in `fields`.")


def fields_of(part: object, reader: str) -> Sequence[str]:
    if not hasattr(part, "fields"):
        raise UserError(f"{reader} needs a `fields` attribute: the names that it reads, if any.")
    return part.fields


def require_fields(spec: EnvSpec, part: object, reader: str) -> None:
    for name in fields_of(part, reader):
        if name not in spec.observations:
            raise UserError(
                f"{reader} needs the field {name}, which this env lacks."
                f" {suggest(name, spec.observations)}"
            )


class View(Protocol):
    """A change in what the policy sees, which may keep a state for each agent."""

    spec: EnvSpec

    def __call__(self, agents: Agents, observations: Observations) -> Observations: ...

    def forget(self, agents: Agents | None = None) -> None:
        """These agents' episodes are over; by default, everyone's."""


class FeatureView(Stateful):
    """A view that replaces the observation by the output of a `Features` class."""

    saved = ("_states",)

    def __init__(self, spec: EnvSpec, features: Features, label: str | None = None) -> None:
        require_fields(spec, features, "env.features")
        self._features: Any = features
        self.fields = features.fields
        state = getattr(features, "blank_state", None)
        self._states = None if state is None else AgentTable(state.dtype, state.shape, state)
        parts = spec.observations
        blank = {name: np.zeros((2, *parts[name].shape), parts[name].dtype) for name in parts}
        with np.errstate(all="ignore"):  # only the shape matters
            shape = self._compute(np.arange(2), blank).shape
        self.forget()
        if len(shape) < 2 or shape[0] != 2:
            raise UserError(f"env.features gave shape {shape} for 2 agents, not (2, features).")
        part = PartSpec(shape[1:], label=label, is_legacy=spec.has_legacy_parts)
        self.spec = replace(spec, observations={FEATURES: part})

    def __call__(self, agents: Agents, observations: Observations) -> Observations:
        if not len(agents):  # spare users' code the empty batch
            return {FEATURES: np.empty((0, *self.spec.observations[FEATURES].shape), "f4")}
        return {FEATURES: self._compute(agents, observations)}

    def forget(self, agents: Agents | None = None) -> None:
        if self._states is not None:
            self._states.clear(agents)

    def _compute(self, agents: Agents, observations: Observations) -> NDArray[np.float32]:
        fields = DeclaredFields({name: observations[name] for name in self.fields})
        if self._states is None:
            return np.asarray(self._features(fields), np.float32)
        features = self._features(fields, states := self._states[agents])
        self._states[agents] = states
        return np.asarray(features, np.float32)


class FrameStack(Stateful):
    """A view of the latest frames, oldest first. An episode's first frame fills the stack."""

    saved = ("_stacks", "_under_way")

    def __init__(self, spec: EnvSpec, frames: int) -> None:
        parts = {
            name: replace(
                part,
                shape=(frames, *part.shape),
                layout="channels_first" if len(part.shape) == 2 else part.layout,
            )
            for name, part in spec.observations.items()
        }
        self.spec = replace(spec, observations=parts)
        self._stacks = {name: AgentTable(part.dtype, part.shape) for name, part in parts.items()}
        self._under_way = AgentTable(np.bool_)

    def __call__(self, agents: Agents, observations: Observations) -> Observations:
        starting = ~self._under_way[agents]
        self._under_way[agents] = True
        stacked = {}
        for name, table in self._stacks.items():
            newest = observations[name][:, np.newaxis]
            stack = np.concatenate([table[agents][:, 1:], newest], axis=1)
            stack[starting] = newest[starting]
            table[agents] = stacked[name] = stack
        return stacked

    def forget(self, agents: Agents | None = None) -> None:
        self._under_way.clear(agents)


class Views:
    """The views of one policy: first its features and then its frame stack. Either may be None."""

    def __init__(
        self, features: FeatureView | None = None, frame_stack: FrameStack | None = None
    ) -> None:
        self.features = features
        self.frame_stack = frame_stack
        self._in_order: list[View] = [view for view in (features, frame_stack) if view is not None]
        self.changes_observations = bool(self._in_order)

    def seen_spec(self, spec: EnvSpec) -> EnvSpec:
        """What the policy sees of the env whose spec this is."""
        return self._in_order[-1].spec if self._in_order else spec

    def apply(self, agents: Agents, raw: Observations) -> tuple[Observations, Observations]:
        """The newest frame, and what the policy sees."""
        frame = raw if self.features is None else self.features(agents, raw)
        return frame, frame if self.frame_stack is None else self.frame_stack(agents, frame)

    def forget(self, agents: Agents | None = None) -> None:
        for view in self._in_order:
            view.forget(agents)
