"""The files that a config names, and finding them again after its project has moved."""

import copy
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial, reduce
from pathlib import Path, PureWindowsPath
from typing import Any

from rl_pipeline.config.env_schema import build_exists
from rl_pipeline.config.signal_schema import DEMO_KEYS

ENVS_WITH_PATHS = ("rl_pipeline.RaceEnv", "rl_pipeline.UnityEnv", "rl_pipeline.PettingZooEnv")

logger = logging.getLogger(__name__)


def map_paths(config: Mapping[str, Any], change: Callable[[str, str], str]) -> dict[str, Any]:
    """A copy, with `change(key, path)` in place of each path. The config need not be checked."""
    changed = copy.deepcopy(dict(config))
    for key, holder, place in _places(changed):
        value = holder[place]
        if isinstance(value, str) and PureWindowsPath(value).root:  # which knows both separators
            holder[place] = change(key, value)
    return changed


def paths_in(config: Mapping[str, Any]) -> dict[str, str]:
    """By key, such as env.tracks.0 or env.others.Goalie."""
    found: dict[str, str] = {}
    map_paths(config, found.setdefault)
    return found


def _places(config: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    def section(holder: Any, key: str, kind: type) -> Any:
        return holder[key] if isinstance(holder.get(key), kind) else kind()

    env = section(config, "env", dict)
    places: list[tuple[str, Any, Any]] = []
    if env.get("_target_") in ENVS_WITH_PATHS:
        tracks = section(env, "tracks", list)
        others = section(env, "others", dict)
        places += [(f"env.tracks.{index}", tracks, index) for index in range(len(tracks))]
        places += [(f"env.others.{name}", others, name) for name in others]
        places += [("env.executable", env, "executable")] * ("executable" in env)
    opponents = section(section(config, "eval", dict), "opponents", list)
    places += [(f"eval.opponents.{index}", opponents, index) for index in range(len(opponents))]
    policies = section(config, "policies", dict)
    owners = {f"policies.{name}.": section(policies, name, dict) for name in policies}
    for prefix, own in (owners | {"": config}).items():
        for key in (*DEMO_KEYS, "init_from"):
            *route, last = key.split(".")
            holder = reduce(partial(section, kind=dict), route, own)
            places += [(prefix + key, holder, last)] * (last in holder)
    return places


def relocated(
    config: Mapping[str, Any],
    run: Path,
    is_same: Callable[[str, str], bool] = lambda key, path: False,
) -> dict[str, Any]:
    """A saved config whose files are looked for near its run, where they have gone.

    Where there is a choice, as in a copy of a project, `is_same(key, path)` makes it.
    """

    def find(key: str, path: str) -> str:
        places = places_of(path, run, build_exists if key == "env.executable" else os.path.exists)
        same = (place for place in places if len(places) > 1 and is_same(key, place))
        found = next(same, places[0])
        if found != path:
            logger.info(f"{path} is now at {found}.")
        return found

    return map_paths(config, find)


def places_of(path: str, run: Path, exists: Callable[[str], bool] = os.path.exists) -> list[str]:
    """Where a saved path may now lead, likeliest first, or else just the path.

    After the path itself come its tails, in the folders above the run and in the working one.
    """
    names = PureWindowsPath(path).parts[1:]
    folders = (*run.resolve().parents, Path.cwd())
    tails = [names[start:] for start in range(len(names))]
    candidates = [path, *(str(folder.joinpath(*tail)) for tail in tails for folder in folders)]
    return list(filter(exists, dict.fromkeys(candidates))) or [path]
