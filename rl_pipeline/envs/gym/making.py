"""Making one Gymnasium env from its ID. Workers import this, so it must stay quick to import."""

import inspect
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from rl_pipeline.config.env_schema import GymSettings
from rl_pipeline.config.errors import UserError, missing_extra, suggest
from rl_pipeline.config.literals import to_python
from rl_pipeline.config.targets import import_module

EXTRAS = ("box2d", "mujoco")


def find_env(env_id: str) -> Registration:
    """The registration itself goes to workers, which may never import what registered it."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module, "env.env_id")
    if not module and (name.startswith("ALE/") or "NoFrameskip" in name):
        raise UserError(f"{name} is an Atari game: use env=atari env.env_id={name}")
    if name not in gymnasium.registry:
        raise UserError(
            f"env.env_id: Gymnasium has no env {name}. {suggest(name, gymnasium.registry)}\n"
            "For an env that a package or your own file registers, write module:ID."
        )
    return gymnasium.spec(name)


def make_env(registration: Registration, settings: GymSettings, render: bool) -> Any:
    arguments = to_python(settings.kwargs)
    if settings.max_episode_steps is not None:
        arguments["max_episode_steps"] = settings.max_episode_steps
    if render and _can_draw(registration):
        arguments["render_mode"] = "rgb_array"
    try:
        return gymnasium.make(registration, **arguments)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        for extra in EXTRAS:
            if str(registration.entry_point).startswith(f"gymnasium.envs.{extra}"):
                raise missing_extra(f"env.env_id={settings.env_id}", extra) from error
        raise UserError(f"env.env_id={settings.env_id}: {error}") from error
    except (TypeError, ValueError, KeyError) as error:
        if not (settings.kwargs or "argument" in str(error)):
            raise
        cause = str(error).partition(" was raised from")[0]
        raise UserError(
            f"env.kwargs do not suit {settings.env_id}: {type(error).__name__}: {cause}"
        ) from error


def _can_draw(registration: Registration) -> bool:
    creator: Any = registration.entry_point
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    if hasattr(creator, "metadata"):
        return "rgb_array" in creator.metadata.get("render_modes", ())
    parameters = inspect.signature(creator).parameters.values()  # of a factory function
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)
