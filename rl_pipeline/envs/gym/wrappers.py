"""Putting the wrappers of `env.wrappers` round an env."""

import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, vector

from rl_pipeline.config.base import Target
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.targets import locate

Kind = TypeVar("Kind")

logger = logging.getLogger(__name__)


class Wrapping(NamedTuple):
    """One entry of `env.wrappers`, with its class imported."""

    name: str
    wrapper: Callable[..., Any]
    arguments: dict[str, Any]


class OwnRewards(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps an env's return so far and its latest info, as they were before any wrapper."""

    def reset(self, **arguments: Any) -> Any:
        self.total: Any = 0.0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.total = self.total + np.float64(reward)
        return observation, reward, terminated, truncated, dict(self.info)


class OwnVectorRewards(VectorWrapper[Any, Any, Any, Any, Any]):
    """Keeps a vector env's latest rewards and infos, as they were before any wrapper."""

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, self.infos = self.env.step(actions)
        self.latest = np.array(rewards, np.float64)
        return observations, rewards, terminated, truncated, dict(self.infos)


def find_wrappers(sections: Sequence[Target]) -> list[Wrapping]:
    wrappings = []
    for section in sections:
        wrapper = locate(section.target, "env.wrappers")
        if not callable(wrapper):
            raise UserError(f"env.wrappers: {section.target} is not a class or a function.")
        if wrapper in (NormalizeObservation, vector.NormalizeObservation):
            logger.warning(
                "NormalizeObservation's statistics are not saved, and start afresh in evaluation."
                " Leave it out: model.obs_norm does the same, as part of the policy."
            )
        arguments = _with_tuples(section.arguments(), wrapper)
        wrappings.append(Wrapping(section.target, wrapper, arguments))
    return wrappings


def _with_tuples(arguments: dict[str, Any], wrapper: Callable[..., Any]) -> dict[str, Any]:
    """YAML has only lists, and wrappers such as ResizeObservation insist on a tuple."""
    for name, parameter in inspect.signature(wrapper).parameters.items():
        annotation = str(parameter.annotation).lower()
        wants_tuple = "tuple" in annotation and "list" not in annotation
        if wants_tuple and isinstance(arguments.get(name), list):
            arguments[name] = tuple(arguments[name])
    return arguments


def wrap(env: Any, wrappings: Sequence[Wrapping]) -> Any:
    """The first is innermost. Beneath them all, the env's own return is recorded as its score."""
    if not wrappings:
        return env
    is_vector = isinstance(env, VectorEnv)
    env = OwnVectorRewards(env) if is_vector else OwnRewards(env)
    for wrapping in wrappings:
        env = _apply(wrapping, env, is_vector)
    return env


def _apply(wrapping: Wrapping, env: Any, is_vector: bool) -> Any:
    name, wrapper, arguments = wrapping
    wrong_kind = gymnasium.Wrapper if is_vector else VectorWrapper
    if wrong_kind in getattr(wrapper, "__mro__", ()):
        package = "gymnasium.wrappers.vector" if is_vector else "gymnasium.wrappers"
        raise UserError(
            f"env.wrappers: {name} is not for a {'vector' if is_vector else 'single'} env, which"
            f" this is. Look for its like in {package}."
        )
    try:
        wrapped = wrapper(env, **arguments)
    except (TypeError, ValueError, AssertionError, LookupError, gymnasium.error.Error) as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise UserError(f"env.wrappers: {name} cannot wrap this env. {cause}") from error
    if not isinstance(wrapped, gymnasium.Env | VectorEnv):
        raise UserError(f"env.wrappers: {name} gave {type(wrapped).__name__}, and not an env.")
    return wrapped


def find_wrapper(env: Any, kind: type[Kind]) -> Kind | None:
    """The outermost of this kind."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        if isinstance(env, kind):
            return env
        env = env.env
    return None
