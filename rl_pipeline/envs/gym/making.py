"""Making the env that `env.env_id` names. Workers import this, so it must stay quick to import."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from rl_pipeline.config.env_schema import MINIGRID_IDS, GymSettings
from rl_pipeline.config.errors import UserError, missing_extra, suggest
from rl_pipeline.config.literals import to_python
from rl_pipeline.config.targets import import_module, member_of, members_of
from rl_pipeline.envs.gym.envpool import Pool
from rl_pipeline.envs.gym.instance import Instance
from rl_pipeline.envs.gym.wrappers import Wrapping, find_wrapper, find_wrappers, wrap
from rl_pipeline.utils.wandb_logs import catching_logs

EXTRAS = ("box2d", "mujoco")

Source = Registration | Callable[..., Any]  # the latter is a class or a factory


def env_maker(settings: GymSettings, copies: int, render: bool) -> Callable[[], Any]:
    """A function that makes one env, or one vector env of all the copies.

    It holds the registration or the class itself, since a worker may not be able to import those.
    """
    source = find_source(settings)
    return partial(_make, source, settings, find_wrappers(settings.wrappers), copies, render)


def find_source(settings: GymSettings) -> Source:
    if settings.manager == "envpool":
        return partial(Pool, settings.env_id)
    module, _, name = settings.env_id.rpartition(":")
    if module:
        import_module(module, "env.env_id")
    elif name.startswith("ALE/") or "NoFrameskip" in name:
        raise UserError(f"{name} is an Atari game: use env=atari env.env_id={name}")
    elif name.startswith(MINIGRID_IDS):
        if find_spec("minigrid") is None:
            raise missing_extra(f"env.env_id={name}", "minigrid")
        import_module("minigrid", "env.env_id")
    if name in gymnasium.registry:
        return gymnasium.spec(name)
    if module and name.isidentifier():
        found = member_of(module, name, "env.env_id", also=gymnasium.registry)
        if isinstance(found, gymnasium.Env | VectorEnv) or not callable(found):
            raise UserError(
                f"env.env_id={settings.env_id} should name a class or a function that makes an env."
            )
        return found
    known = [*gymnasium.registry, *(members_of(module) if module else ())]
    raise UserError(
        f"env.env_id: Gymnasium has no env {name}. {suggest(name, known)}\n"
        "For an env from a package or your own file, write module:ID or module:Class."
    )


def _make(
    source: Source, settings: GymSettings, wrappings: Sequence[Wrapping], copies: int, render: bool
) -> Any:
    arguments = to_python(settings.kwargs)
    if arguments and isinstance(source, Instance):
        raise UserError(
            "env.kwargs are for a class or a function. An env instance is already made."
        )
    is_vector = _is_vector(source, settings)
    if is_vector:
        arguments = {"num_envs": copies} | arguments
    if render and settings.manager != "envpool" and _can_draw(source, is_vector):
        arguments["render_mode"] = "rgb_array"
    try:
        with catching_logs():  # its module may be the first to have imported wandb
            env = _create(source, is_vector, settings.max_episode_steps, arguments)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        for extra in EXTRAS:
            if str(getattr(source, "entry_point", "")).startswith(f"gymnasium.envs.{extra}"):
                raise missing_extra(f"env.env_id={settings.env_id}", extra) from error
        raise UserError(f"env.env_id={settings.env_id}: {error}") from error
    except (TypeError, ValueError, KeyError) as error:
        if isinstance(error, UserError) or not (settings.kwargs or "argument" in str(error)):
            raise
        cause = str(error).partition(" was raised from")[0]
        what = "env.kwargs do not suit" if settings.kwargs else "Cannot make"
        raise UserError(f"{what} {settings.env_id}: {type(error).__name__}: {cause}") from error
    if not isinstance(
        env, VectorEnv if settings.manager == "vector" else gymnasium.Env | VectorEnv
    ):
        kind = "gymnasium.vector.VectorEnv" if settings.manager == "vector" else "gymnasium.Env"
        raise UserError(
            f"env.env_id={settings.env_id} gave {type(env).__name__}, which is not a {kind}."
        )
    return wrap(env, wrappings)


def _is_vector(source: Source, settings: GymSettings) -> bool:
    """Whether it is to be asked for all of the copies at once."""
    if isinstance(source, Instance):
        return False  # it has the copies that it has
    if not isinstance(source, Registration):
        return settings.manager == "vector" or "num_envs" in inspect.signature(source).parameters
    if settings.manager == "vector" and source.vector_entry_point is None:
        raise UserError(f"env.manager=vector, but {source.id} has no vector entry point.")
    return settings.manager == "vector" or source.entry_point is None


def _create(source: Source, is_vector: bool, limit: int | None, arguments: dict[str, Any]) -> Any:
    limited = arguments if limit is None else arguments | {"max_episode_steps": limit}
    if isinstance(source, Registration) and is_vector:
        return gymnasium.make_vec(source, vectorization_mode="vector_entry_point", **limited)
    if isinstance(source, Registration):
        return gymnasium.make(source, **limited)
    if is_vector:
        return source(**limited)
    env = source(**arguments)
    return env if limit is None else _limited(env, limit)


def _limited(env: Any, limit: int) -> Any:
    if isinstance(env, VectorEnv):
        raise UserError("env.max_episode_steps cannot be put on a vector env that is already made.")
    inner = find_wrapper(env, TimeLimit)
    if inner is not None and inner._max_episode_steps < limit:
        raise UserError(
            f"env.max_episode_steps={limit} cannot lengthen the limit of {inner._max_episode_steps}"
            " that the env comes with. Give it to gymnasium.make where the env is made."
        )
    return TimeLimit(env, limit) if isinstance(env, gymnasium.Env) else env


def _can_draw(source: Source, is_vector: bool) -> bool:
    creator: Any = source
    if isinstance(source, Registration):
        creator = source.vector_entry_point if is_vector else source.entry_point
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    metadata = getattr(creator, "metadata", None)
    if isinstance(metadata, dict) and "rgb_array" not in metadata.get("render_modes", ()):
        return False
    parameters = inspect.signature(creator).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)
