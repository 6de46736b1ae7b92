"""`learn --resume`, on a run of ours, a run of mlagents-learn's, or a sweep."""

from collections.abc import Mapping
from typing import Any

import yaml

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.learn import edits, weights
from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.cli.learn.starting import has_finished, say_how_to_extend, start, stopping_normally
from rl_pipeline.cli.resume import is_finished
from rl_pipeline.cli.saved_run import code_folders, read_changes
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge, nest_all
from rl_pipeline.config.policies import ANY_OTHER
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.mlagents.results import BehaviorFiles, ResultsFolder
from rl_pipeline.interop.mlagents.trainer_config import read_trainer_file
from rl_pipeline.interop.mlagents.trainer_yaml import game_values
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.terminal import optional, shown
from rl_pipeline.sweeps.plan import SweepFolder


def resume_ours(command: Command, folder: RunFolder) -> None:
    was = validate(folder.read_config())
    earlier = folder.read_origin().trainer_file
    command = command.carrying_on(was.to_dict()["env"].get("behavior"), earlier)
    if command.settings.inference:
        _play(command, folder, was.to_dict()["env"])
        return
    if command.flags.multirun or command.flags.cfg:
        raise UserError(f"{shown(folder.path)} is resumed as it is: leave out -m and --cfg.")

    with folder.locked(), stopping_normally(folder):
        changes = edits.changes_for(command, was, earlier)
        config = validate(merge(was.to_dict(), changes))
        if is_finished(folder):
            steps_made = _steps_in(folder.read_summary())
            if has_finished(config, steps_made):
                say_how_to_extend(command, max(steps_made.values()))
                return
        edits.say_what_changes(was, config)
        if command.shows_translation:
            print(yaml.safe_dump(changes, sort_keys=False, allow_unicode=True))
        for behavior in was.listed_behaviors or [str(was.behavior)]:
            _warn_if_theirs_is_further(folder, behavior)
        preload()
        from rl_pipeline.runs.resuming import resume

        flags = command.flags
        resume(
            folder,
            changes,
            flags.trust,
            code_folders(flags),
            trainer_file=command.content,
            group=flags.group,
        )


def _steps_in(summary: Mapping[str, Any]) -> dict[str, int]:
    """By behaviour."""
    each = {own["behavior"]: own["env_steps"] for own in summary.get("policies", {}).values()}
    return each or {ANY_OTHER: summary["env_steps"]}


def _play(command: Command, folder: RunFolder, env: Mapping[str, Any]) -> None:
    """In the game as the run had it, with its overrides, except where a YAML file is named."""
    keys = ["others", "package_version"]
    if command.yaml_path is None:
        keys.append("parameters")
        command.file.environment_parameters = {}
    inherited = {"env": {key: env[key] for key in keys if key in env}}
    start(command, {None: weights.latest_weights(folder.path, command.behavior)}, None, inherited)


def _warn_if_theirs_is_further(folder: RunFolder, behavior: str) -> None:
    """As when mlagents-learn has been run in the folder again."""
    theirs = BehaviorFiles(folder.path, behavior).checkpoint
    if not (theirs.is_file() and folder.latest.is_file()):
        return
    with optional(f"{shown(theirs)} is left aside"):
        steps = weights.steps_of(theirs, behavior)
        if steps > weights.steps_of(folder.latest, behavior):
            warn(
                f"mlagents-learn has since trained this run to step {steps:,}, and that is not what"
                f" is resumed. To go on from there, use a new --run-id with"
                f" init_from={shown(theirs)} init_progress=true"
            )


def resume_theirs(command: Command, theirs: ResultsFolder) -> None:
    """Our run starts in their folder, from their weights, step and lessons."""
    if command.flags.multirun:
        raise UserError("A sweep needs a folder of its own: use --initialize-from, not --resume.")
    has_settings = theirs.configuration.is_file() and not command.yaml_path
    earlier = read_trainer_file(theirs.configuration) if has_settings else {}
    name = command.trainer().name if command.yaml_path else command.behavior
    try:
        found = weights.their_behaviors(theirs.path, name)
    except UserError as error:
        raise UserError(f"{error} For a new run, leave out --resume and `resume: true`.") from None
    is_alone = len(found) == 1
    command = command.carrying_on(name or (found[0].name if is_alone else None), earlier)
    steps_made = {files.name: weights.steps_of(files.checkpoint, files.name) for files in found}
    start(command, {None: found[0].checkpoint if is_alone else theirs.path}, steps_made)


def resume_a_sweep(command: Command) -> None:
    from rl_pipeline.cli.hydra.submitit import prepare_submission
    from rl_pipeline.sweeps.resuming import resume_sweep

    if command.flags.group:
        command.flags.group.refuse("A sweep")
    if command.settings.inference:
        raise UserError(
            f"{shown(command.folder)} is a sweep. Name one of its runs, as in"
            f" --run-id={command.settings.run_id}/0"
        )
    if command.yaml_path:
        print("A sweep keeps the training settings that it began with, but for any KEY=VALUE.")
    single = [word for word in command.overrides if not _is_sweep(word)]
    sweep = SweepFolder(command.folder)
    swept = sweep.read_plan().swept_keys()
    game = {key: value for key, value in game_values(command.file).items() if key not in swept}
    changes = merge(nest_all(game), read_changes(single, too_late=()))
    flags = command.flags
    resume_sweep(sweep, changes, flags.trust, code_folders(flags), prepare_submission)


def _is_sweep(word: str) -> bool:
    _, key, value = grammar.split_word(word)
    return value is not None and grammar.is_sweep(f"{key}={grammar.as_meant(key, value)}")
