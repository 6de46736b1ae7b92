"""From the `env` argument of `train` to settings."""

import inspect
import re
import sys
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.lending import MAIN, lend
from rl_pipeline.envs.gym.instance import Instance


def settings_for(env: Any) -> dict[str, Any]:
    """`env` is an option's name, a Gymnasium id, a class, a factory or an instance."""
    if isinstance(env, str):
        is_id = re.search(r":|-v\d+$", env)
        return {"env": {"env_id": env} if is_id else env}
    if isinstance(env, gymnasium.Env | VectorEnv):
        instance = Instance(env)
        env_id = f"{MAIN}:{lend(instance, instance.name, instance.arguments)}"
        return {"env": {"env_id": env_id, "collector_env_num": 1, "evaluator_env_num": 0}}
    if _is_of_pettingzoo(env):
        if not isinstance(env, type):
            raise UserError("For a PettingZoo env, give its class or a function that makes it.")
        return {"env": "pettingzoo", "env.env_id": env}
    if not callable(env):
        raise UserError(
            f"env={env!r} should be a Gymnasium env, its class or id, or a function that makes one."
        )
    return {"env": {"_target_" if _meets_our_contract(env) else "env_id": env}}


def _meets_our_contract(env: Any) -> bool:
    """Whether it is an `rl_pipeline.Env` class, which has `copies`."""
    if not isinstance(env, type) or issubclass(env, gymnasium.Env | VectorEnv):
        return False
    return hasattr(env, "copies") or "copies" in inspect.signature(env).parameters


def _is_of_pettingzoo(env: Any) -> bool:
    zoo = sys.modules.get("pettingzoo")
    kind = env if isinstance(env, type) else type(env)
    return zoo is not None and issubclass(kind, zoo.ParallelEnv | zoo.AECEnv)
