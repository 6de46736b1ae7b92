"""`learn --resume` on a run of ours: which of the command's settings it takes up."""

from collections.abc import Mapping
from typing import Any

from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.cli.saved_run import read_changes
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.meaning import changes_of_meaning, is_fixed
from rl_pipeline.config.nested import differing, flatten, is_same, merge, nest_all
from rl_pipeline.config.schema import Config
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.mlagents.trainer_config import trainer_config
from rl_pipeline.interop.mlagents.trainer_keys import their_name_for
from rl_pipeline.interop.mlagents.trainer_yaml import convert, game_values

PARAMETERS = "env.parameters"
# These say how a run starts, so a resumed one keeps its own.
OF_THE_START = ("seed", "exp_name", "env.behavior")


def changes_for(command: Command, was: Config, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """What to lay over the run's config. `earlier` is the trainer config that it last had."""
    values = game_values(command.file)
    if not earlier:  # `learn` did not start it
        values["log.mlagents"] = True
    if command.file.env_settings.env_path:
        values["env.port"] = None  # which is only for the Editor
    if command.file.env_settings.seed not in (-1, was.seed):
        warn(f"A resumed run keeps its seed, {was.seed}.")
    if command.behavior != was.to_dict()["env"].get("behavior"):
        raise UserError(f"This run does not train {command.behavior}. Choose another --run-id.")
    removed: set[str] = set()
    if command.yaml_path:
        now = _by_key(command.translate().values)
        before = _by_key(_translated(earlier, command.behavior))
        values |= _taken_up(now, before)
        removed = before[PARAMETERS].keys() - now[PARAMETERS].keys()

    changes = merge(nest_all(values), read_changes(command.overrides, too_late=()))
    config = validate(merge(was.to_dict(), changes))
    if refused := [*changes_of_meaning(was, config), *[PARAMETERS] * bool(removed)]:
        raise UserError(_refusal(refused, command))
    return changes


def say_what_changes(was: Config, config: Config) -> None:
    before, after = (flatten(each.to_dict()) for each in (was, config))
    names = dict.fromkeys(map(their_name_for, differing([before, after])))
    if names:
        print(f"Taking up changes to {', '.join(names)}.")


def _translated(earlier: Mapping[str, Any], behavior: str | None) -> dict[str, Any]:
    """A run that had no YAML file counts as having had ML-Agents' defaults."""
    defaults = {"default_settings": earlier.get("default_settings") or {}}
    return convert(trainer_config({**earlier, **defaults}, behavior)).values


def _by_key(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flat, but for the parameters, whose names may have dots in them."""
    env = dict(values["env"])
    parameters = env.pop("parameters")
    flat = flatten({**values, "env": env}) | {PARAMETERS: parameters}
    return {key: flat[key] for key in flat if key not in OF_THE_START}


def _taken_up(now: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    """A fixed key counts only if it was edited: an override or a checkpoint may have set it."""
    return {
        key: value
        for key, value in now.items()
        if not (is_fixed(key) and is_same(value, before.get(key)))
    }


def _refusal(keys: list[str], command: Command) -> str:
    names = ", ".join(dict.fromkeys(map(their_name_for, keys)))
    if any(key.startswith("model.") for key in keys):
        cure = "Undo that, or train the new network from the start with another --run-id."
    else:
        cure = (
            "Undo that, or go on from its weights, step and lessons in a new run. For that, put"
            f" these in place of --run-id and --resume:\n  --run-id={command.settings.run_id}_2"
            f" --initialize-from={command.settings.run_id} init_progress=true"
        )
    return (
        f"A resumed run cannot change {names}: its checkpoint would no longer mean the same. {cure}"
    )
