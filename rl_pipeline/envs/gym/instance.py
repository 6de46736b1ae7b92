"""An env that the user has already made, as in `train(env=my_env)`."""

import copy
import logging
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv, VectorWrapper

from rl_pipeline.config.errors import UserError

logger = logging.getLogger(__name__)


class Instance:
    """A factory that gives the env itself whenever that is free, and otherwise a deep copy."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.is_free = True

    @property
    def name(self) -> str:
        """What a config calls it."""
        inner = self.env.unwrapped
        return getattr(getattr(inner, "spec", None), "id", None) or type(inner).__name__

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that gymnasium.make built it with, if it did."""
        given = getattr(getattr(self.env.unwrapped, "spec", None), "kwargs", {})
        return {key: value for key, value in given.items() if key != "render_mode"}

    def __call__(self) -> Any:
        if self.is_free:
            self.is_free = False
            return (_BorrowedVector if isinstance(self.env, VectorEnv) else _Borrowed)(self)
        if isinstance(self.env.unwrapped, EzPickle):
            logger.warning(
                f"A copy of {self.name} is built from its constructor's arguments, so it lacks"
                " any change made since. A function that makes the env avoids this."
            )
        try:
            return copy.deepcopy(self.env)
        except Exception as error:  # a game's handles can refuse in any way
            raise UserError(
                f"The env instance cannot be copied ({error}). Give its class or a function that"
                " makes it, or use env.collector_env_num=1 env.evaluator_env_num=0."
            ) from error


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The env stays open, for the final evaluation and then for its owner."""

    def __init__(self, instance: Instance) -> None:
        super().__init__(instance.env)
        self._instance = instance

    def close(self) -> None:
        self._instance.is_free = True


class _BorrowedVector(VectorWrapper[Any, Any, Any, Any, Any]):
    """`_Borrowed`, for a vector env."""

    def __init__(self, instance: Instance) -> None:
        super().__init__(instance.env)
        self._instance = instance

    def close(self, **arguments: Any) -> None:
        self._instance.is_free = True
