"""`learn --resume` on a run of ours: which of the command's settings it takes up."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.cli.learn.weights import warn_of_another_network
from rl_pipeline.cli.saved_run import read_changes
from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.meaning import changes_of_meaning, is_fixed
from rl_pipeline.config.model_schema import ModelSettings
from rl_pipeline.config.nested import differing, flatten, is_same, is_under, merge, nest_all
from rl_pipeline.config.policies import ANY_OTHER, OPTION, as_run_key, entry_for, for_every_policy
from rl_pipeline.config.schema import Config
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.mlagents.imitation import SECTIONS
from rl_pipeline.interop.mlagents.trainer_config import checked_file, trainer_config
from rl_pipeline.interop.mlagents.trainer_keys import TRAINERS, their_name_for, trainer_type_of
from rl_pipeline.interop.mlagents.trainer_yaml import convert, game_values

PARAMETERS = "env.parameters"
# These say how a run starts, so a resumed one keeps its own.
OF_THE_START = ("seed", "exp_name", "env.behavior")


def changes_for(command: Command, was: Config, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """What to lay over the run's config. `earlier` is the trainer config that it last had."""
    saved = was.to_dict()
    if command.behavior != saved["env"].get("behavior"):
        raise UserError(f"This run does not train {command.behavior}. Choose another --run-id.")
    if command.file.env_settings.seed not in (-1, was.seed):
        warn(f"A resumed run keeps its seed, {was.seed}.")

    values = _game_values(command, earlier)
    if not earlier:  # `learn` did not start it
        values["log.mlagents"] = True
    if command.yaml_path:
        edited = _edited_values(command, earlier, saved["model"])
        values |= _for_unlisted_behaviors(edited, was, command) | edited
    typed = read_changes(command.overrides, too_late=())
    changes = merge(nest_all(values), for_every_policy(typed, saved))
    if refused := changes_of_meaning(was, validate(merge(saved, changes))):
        raise UserError(_refusal(refused, command))
    return changes


def say_what_changes(was: Config, config: Config) -> None:
    before, after = (flatten(each.to_dict()) for each in (was, config))
    trainer_type = trainer_type_of(config.algo.target)
    notes = {}
    for key in differing([before, after]):
        value = after.get(key)
        is_short = value is not None and not isinstance(value, list)
        if key in after:
            notes[their_name_for(key, trainer_type)] = f" ({value})" if is_short else ""
    if notes:
        print(f"Taking up changes to {', '.join(name + notes[name] for name in notes)}.")


def _game_values(command: Command, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """A flag lasts for one command, so what only the last one set goes back to its default."""
    values = game_values(command.file)
    defaults = flatten(UnitySettings.defaults(), "env")
    values |= {key: defaults[key] for key in game_values(checked_file(earlier)).keys() - values}
    if command.file.env_settings.env_path:
        values["env.port"] = None  # which is only for the Editor
    return values


def _edited_values(
    command: Command, earlier: Mapping[str, Any], model: Mapping[str, Any]
) -> dict[str, Any]:
    """Only what was edited counts, since an override or a checkpoint may have set the rest.

    For a run that had no YAML file, all that can be resumed counts. Its other keys count as edited
    where they differ from ML-Agents' defaults.
    """
    had_file = bool(earlier.get("behaviors")) or earlier.get("default_settings") is not None
    with_defaults = {**earlier, "default_settings": earlier.get("default_settings") or {}}
    before = _by_key(
        convert(trainer_config(earlier if had_file else with_defaults, command.behavior))
    )
    translated = command.translate()
    now = _by_key(translated)
    edited = {
        key: value
        for key, value in now.items()
        if not is_same(value, before.get(key, ...)) or not (had_file or is_fixed(key))
    }
    if PARAMETERS in edited:  # null takes one away
        edited[PARAMETERS] = dict.fromkeys(before[PARAMETERS]) | now[PARAMETERS]
    if not had_file and not any(key.startswith("model.") for key in edited):
        warn_of_another_network(translated.values.get("model", {}), model)
    return edited


def _for_unlisted_behaviors(
    edited: Mapping[str, Any], was: Config, command: Command
) -> dict[str, Any]:
    """An edit to default_settings, for each policy that was made from those."""
    start = f"policies.{entry_for(was.policies, ANY_OTHER)}."
    listed = [ANY_OTHER, *command.file.behaviors]
    return {
        f"policies.{name}.{key.removeprefix(start)}": value
        for name, own in was.policies.items()
        for key, value in edited.items()
        if own["behavior"] not in listed and key.startswith(start)
    }


def _by_key(conversion: Conversion) -> dict[str, Any]:
    """Flat, but for the parameters, whose names may have dots in them."""
    values = conversion.values
    env = dict(values["env"])
    parameters = env.pop("parameters")
    model = ModelSettings.defaults() | values["model"] if "model" in values else {}
    flat = flatten({**values, "env": env, "model": model}) | {PARAMETERS: parameters}
    flat["algo._target_"] = TRAINERS[conversion.options["algo"]].target
    for key in [key for key in flat if key.endswith(f".{OPTION}")]:
        flat[key.replace(OPTION, "_target_")] = TRAINERS[flat.pop(key)].target
    for section in ("self_play", *SECTIONS):  # so that taking one out of the file is an edit
        if not any(is_under(key, [section]) for key in flat):
            flat[section] = None
    return {key: flat[key] for key in flat if key not in OF_THE_START}


def _refusal(keys: list[str], command: Command) -> str:
    names = ", ".join(dict.fromkeys(map(their_name_for, keys)))
    reason = f"A resumed run cannot change {names}: its checkpoint would no longer mean the same."
    if any(as_run_key(key).startswith("model.") for key in keys):
        return f"{reason} Undo that, or train the new network from the start with another --run-id."
    run_id = command.settings.run_id
    run_ids = (f"{run_id}_{number}" for number in count(2))
    unused = next(each for each in run_ids if not command.folder_of(each).exists())
    has_init_path = any(each.init_path for each in command.trainer().all_behaviors)
    first = "take init_path out of the file, and " if has_init_path else ""
    return (
        f"{reason} Undo that, or go on from its weights, step and lessons in a new run. For that,"
        f" {first}put these in place of --run-id and --resume:\n"
        f"  --run-id={unused} --initialize-from={run_id} init_progress=true"
    )
