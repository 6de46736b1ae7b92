"""Making one PettingZoo env from `env.env_id`."""

import importlib
import inspect
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from rl_pipeline.config.env_schema import PettingZooSettings
from rl_pipeline.config.errors import UserError, missing_extra, suggest
from rl_pipeline.config.lending import MAIN
from rl_pipeline.config.literals import to_python
from rl_pipeline.config.targets import import_module, member_of
from rl_pipeline.envs.zoo.games import Game, ParallelGame, TurnBasedGame


def game_maker(settings: PettingZooSettings, render: bool) -> Callable[[], Game]:
    if find_spec("pettingzoo") is None:
        raise missing_extra("env=pettingzoo", "pettingzoo")
    create = _creator(settings.env_id)
    arguments = to_python(settings.kwargs)
    if render and _takes_a_render_mode(create):
        arguments["render_mode"] = "rgb_array"
    return partial(_make, create, arguments, settings)


def _creator(env_id: str) -> Callable[..., Any]:
    module_name, _, name = env_id.rpartition(":")
    if not module_name:
        return _registered(name)
    if module_name != MAIN and not hasattr(import_module(module_name, "env.env_id"), name):
        return _registered(name)  # which the module may have done
    found = member_of(module_name, name, "env.env_id")
    if inspect.ismodule(found):  # as in mpe2:simple_tag_v3
        found = getattr(found, "parallel_env", None) or getattr(found, "env", None)
    if not callable(found):
        raise UserError(f"env.env_id={env_id} should name a class or a function that makes an env.")
    return found


def _registered(name: str) -> Callable[..., Any]:
    """The namespace and the version may be left out. A parallel form is quicker, so it is taken."""
    import pettingzoo

    if find_spec("mpe2") is not None:
        importlib.import_module("mpe2")  # which registers the particle envs
    specs = {**pettingzoo.aec_registry, **pettingzoo.parallel_registry}
    wanted = re.sub(r"_(v\d+)$", r"-\1", name)
    found = [
        spec
        for full, spec in specs.items()
        if wanted in (full, full.rpartition("/")[2], spec.name, f"{spec.namespace}/{spec.name}")
    ]
    if not found:
        known = [re.sub(r"-(v\d+)$", r"_\1", full) for full in specs]
        raise UserError(
            f"env.env_id: PettingZoo has no env {name}. {suggest(name, known)}\n"
            "For an env of your own, write module:callable."
        )
    return max(found, key=lambda spec: spec.version or 0).make


def _takes_a_render_mode(create: Callable[..., Any]) -> bool:
    parameters = inspect.signature(create).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


def _without_guards(env: Any) -> Any:
    """These wrappers catch mistakes that we do not make, and take half of a board game's time."""
    from pettingzoo.utils import wrappers

    guards = (
        wrappers.OrderEnforcingWrapper,
        wrappers.AssertOutOfBoundsWrapper,
        wrappers.TerminateIllegalWrapper,
    )
    while type(env) in guards:
        env = env.env
    return env


def _make(
    create: Callable[..., Any], arguments: dict[str, Any], settings: PettingZooSettings
) -> Game:
    import pettingzoo

    try:
        env = create(**arguments)
    except ImportError as error:
        raise UserError(f"env.env_id={settings.env_id} needs another package: {error}") from error
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not (settings.kwargs or "argument" in str(error)):
            raise
        raise UserError(
            f"env.kwargs do not suit {settings.env_id}: {type(error).__name__}: {error}"
        ) from error
    if isinstance(env, pettingzoo.ParallelEnv):
        return ParallelGame(env)
    if isinstance(env, pettingzoo.AECEnv):
        return TurnBasedGame(_without_guards(env))
    raise UserError(
        f"env.env_id={settings.env_id} gave {type(env).__name__}, which is neither a ParallelEnv"
        " nor an AECEnv of PettingZoo's. For a Gymnasium env, use env=gym."
    )
