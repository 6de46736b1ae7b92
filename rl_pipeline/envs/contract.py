"""The contract that every environment meets.

Agents need not move in lockstep: they decide at different times, appear, vanish, and end between
decisions. After each batch of actions an env therefore says who ended, who was dropped and who
must act now, to be handled in that order: one agent may end and start again in a single step.

An agent is a small non-negative integer, which may be reused once its episode is over. In an env
of several copies, `agent % copies` is the copy that it plays in.

An agent may be on a *team*, which plays against the other teams, and in a *group*, whose members
work together. Self-play needs teams, and POCA needs groups.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol, Self, TypeGuard, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Agents = NDArray[np.int64]
Observations = Mapping[str, NDArray[Any]]  # named parts, each [agents, ...]
Info = Mapping[str, NDArray[Any]]  # each [agents], with NaN where an agent's info lacks the key
Picture = NDArray[np.uint8]  # [height, width, RGB]


BYTE_RANGE = (0.0, 255.0)
DRAW = 0.5  # as a game's result


@dataclass(frozen=True)
class PartSpec:
    """One named part of an agent's observation. Parts are equal if their shapes and dtypes are."""

    shape: tuple[int, ...]
    dtype: str = "float32"  # or "uint8" for an image, which stays bytes until the network
    # Of a picture or a board, where the env knows them: its least and greatest values, and
    # "channels_first" or "channels_last".
    bounds: tuple[float, float] | None = field(default=None, compare=False)
    layout: str | None = field(default=None, compare=False)
    label: str | None = field(default=None, compare=False)  # the sensor or features behind it
    # A list of entities, [rows, features], as Unity's buffer sensors give. A row of zeros is
    # padding. Even when stacked, it is not a picture.
    is_buffer: bool = field(default=False, compare=False)
    # From a checkpoint older than the fields above. Its policy goes on seeing the part as it did:
    # bytes divided by 255, the layout guessed from the shape, and Unity's images as they arrive.
    is_legacy: bool = field(default=False, compare=False)
    is_goal: bool = field(default=False, compare=False)  # it says which task is to be done

    @property
    def known_bounds(self) -> tuple[float, float] | None:
        return self.bounds or (BYTE_RANGE if self.dtype == "uint8" else None)


@dataclass(frozen=True)
class ActionSpec:
    """A continuous vector in [-1, 1] plus discrete branches. Either may be empty."""

    continuous: int = 0
    branches: tuple[int, ...] = ()  # how many choices each has

    def __str__(self) -> str:
        parts = [f"{self.continuous} continuous"] if self.continuous else []
        if self.branches:
            parts.append(f"discrete {list(self.branches)}")
        return " and ".join(parts)


@dataclass(frozen=True)
class EnvSpec:
    """What one agent of an env observes, and what it can do."""

    observations: Mapping[str, PartSpec]
    action: ActionSpec
    # A Gymnasium env's own spaces as plain values, so that a saved policy can speak them.
    spaces: Mapping[str, Any] | None = None
    package_version: str | None = field(default=None, compare=False)  # of Unity's ML-Agents
    behavior: str | None = field(default=None, compare=False)  # the Unity behaviour that it is of
    has_masks: bool = field(default=False, compare=False)  # whether training met a forbidden choice
    # From a checkpoint whose scores ignore Gymnasium's info["episode"], as later ones must too.
    sums_rewards: bool = field(default=False, compare=False)
    teams: tuple[int, ...] = field(default=(), compare=False)  # that such agents may be on
    # Whether training found it to be a game between teams, which is judged by its results.
    is_competitive: bool = field(default=False, compare=False)

    @property
    def has_legacy_parts(self) -> bool:
        return any(part.is_legacy for part in self.observations.values())

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {list(part.shape)}" for name, part in self.observations.items())
        return f"observations {parts} with {self.action} actions"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        parts = {}
        for name, part in saved["observations"].items():
            bounds = part.get("bounds") and tuple(map(float, part["bounds"]))
            parts[name] = PartSpec(**part | {"shape": tuple(part["shape"]), "bounds": bounds})
        action = ActionSpec(saved["action"]["continuous"], tuple(saved["action"]["branches"]))
        return cls(**{**saved, "observations": parts, "action": action})


@dataclass(slots=True)
class Actions:
    """One row for each agent of the last step's decisions, in the same order."""

    continuous: NDArray[np.float32]  # [N, spec.continuous], in [-1, 1]
    discrete: NDArray[np.int64]  # [N, len(spec.branches)]


@dataclass(slots=True)
class Decisions:
    """The agents who must act now. There may be none."""

    agents: Agents
    observations: Observations
    reward: NDArray[np.float32]  # [N] for each one's previous action; ignored on its first
    mask: NDArray[np.bool_] | None = None  # [N, sum(branches)], true where allowed
    team: NDArray[np.int64] | None = None  # [N] one of spec.teams, the same for a whole episode
    group: NDArray[np.int64] | None = None  # [N] unique across the copies; 0 is no group
    group_reward: NDArray[np.float32] | None = None  # [N] the part of `reward` that is the group's
    info: Info | None = None  # the numbers that the reward asks for, in `Host.info_keys`


@dataclass(slots=True)
class Endings:
    """The agents whose episodes have just ended."""

    agents: Agents
    observations: Observations  # the true final ones, not the next episode's first
    reward: NDArray[np.float32]  # [N] for each one's last action
    cut_off: NDArray[np.bool_]  # [N] stopped by a time limit or the like, with a future left
    group_reward: NDArray[np.float32] | None = None  # [N] the part of `reward` that is the group's
    info: Info | None = None


AnyBatch = TypeVar("AnyBatch", Decisions, Endings)


@dataclass(slots=True)
class Outcome:
    """The result of one agent's whole game. An episode that costs only a life has none."""

    agent: int
    score: float  # the task's own measure, never the shaped reward
    figures: Mapping[str, float] = field(default_factory=dict)  # averaged where present
    level: str | None = None  # the track or map, where results should be split by it
    own_score: float | None = None  # without its group's share, where lessons should follow that
    # Against the other teams: 1 for a win, 0.5 for a draw and 0 for a loss, or the share of them
    # that it beat. None: the sign of its last reward says.
    result: float | None = None
    team: int | None = None


@dataclass(slots=True)
class Statistic:
    """A metric that belongs to no one episode."""

    name: str
    value: float
    aggregate: str = "mean"  # how a row of metrics combines several: mean, sum or latest


@dataclass(slots=True)
class Step:
    """All that an env reports after a reset or a batch of actions."""

    decisions: Decisions
    endings: Endings | None = None
    outcomes: Sequence[Outcome] = ()
    dropped: Agents | None = None  # lost to a crash or a reset: no last reward, no outcome
    statistics: Sequence[Statistic] = ()
    reward_terms: Mapping[str, float] = field(default_factory=dict)  # set by reward shaping

    def gone(self) -> list[Agents]:
        """Those whose episodes are over, with an ending or without."""
        ended = None if self.endings is None else self.endings.agents
        return [agents for agents in (ended, self.dropped) if agents is not None]


class Env(Protocol):
    """A batch of environment copies. Its arrays are the caller's to keep: make new ones each step.

    The constructor is given `copies`. One that also takes `render` is asked for a film: see
    `Drawable`. One that has `state_dict` and `load_state_dict` is resumed in mid-episode.
    """

    spec: EnvSpec
    copies: int

    def reset(self, seed: int) -> Step:
        """Forget every episode under way, and start new ones."""

    def step(self, actions: Actions) -> Step:
        """Apply the actions, and run until there is something to report."""

    def close(self) -> None: ...


@runtime_checkable
class Restorable(Protocol):
    """An env that can be saved in mid-episode, as tensors and plain values."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...


@runtime_checkable
class SometimesRestorable(Restorable, Protocol):
    """A restorable env for which that depends on its settings."""

    can_be_restored: bool


def can_be_restored(env: object) -> TypeGuard[Restorable]:
    if isinstance(env, SometimesRestorable):
        return env.can_be_restored
    return isinstance(env, Restorable)


@runtime_checkable
class Parameterised(Protocol):
    """An env that takes `env.parameters`, and so can follow a curriculum."""

    def set_parameters(self, values: Mapping[str, Any], /) -> None: ...


class Drawable(Protocol):
    """What an env that is built with `render=True` also has."""

    steps_per_second: float  # the pace of real time

    def render(self) -> Picture | None:
        """The present state, or None if it cannot be drawn."""


def select(observations: Observations, rows: NDArray[Any]) -> Observations:
    return {name: part[rows] for name, part in observations.items()}


def rows_of(batch: AnyBatch, rows: NDArray[Any]) -> AnyBatch:
    """The same batch, for some of its agents."""
    chosen: dict[str, Any] = {"observations": select(batch.observations, rows)}
    chosen["info"] = batch.info and select(batch.info, rows)
    for name in batch.__slots__:
        if isinstance(values := getattr(batch, name), np.ndarray):
            chosen[name] = values[rows]
    return type(batch)(**chosen)


def no_actions(spec: ActionSpec) -> Actions:
    """The answer to a step in which nobody decides."""
    return Actions(
        np.empty((0, spec.continuous), np.float32), np.empty((0, len(spec.branches)), np.int64)
    )
