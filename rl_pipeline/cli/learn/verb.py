"""What `learn` does: start a run or a sweep, carry one on, or only play."""

import secrets
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rl_pipeline.cli import train
from rl_pipeline.cli.hydra import inspection
from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.experiment_file import experiment_text, temporary_experiment
from rl_pipeline.cli.hydra.single_run import RunRequest, SingleRun
from rl_pipeline.cli.learn import edits, weights
from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.cli.resume import is_finished
from rl_pipeline.cli.saved_run import code_folders, read_changes
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge, nest_all
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.mlagents.results import ResultsFolder
from rl_pipeline.interop.mlagents.trainer_config import read_trainer_file
from rl_pipeline.interop.mlagents.trainer_schema import FOR_EVER, Behavior
from rl_pipeline.interop.mlagents.trainer_yaml import game_values
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.replacing import Replacement, files_of_run, files_under
from rl_pipeline.runs.terminal import shown
from rl_pipeline.sweeps.plan import SweepFolder

if TYPE_CHECKING:
    from rl_pipeline.runs.run import Run

MakeRoom = Callable[[], None] | None

SEEDS = 10_000  # from which one is drawn, as in mlagents-learn
# Beneath the translation of the YAML file.
LEARN_DEFAULTS = {
    "log.mlagents": True,
    "log.every_env_steps": Behavior().summary_freq,
    "checkpoint.every_env_steps": Behavior().checkpoint_interval,
    "checkpoint.keep": Behavior().keep_checkpoints,
    "env.evaluator_env_num": 0,  # so only the builds that were asked for run during training
    "env.reconnect_timeout": 60,
}


def run(flags: Namespace) -> None:
    command = Command.read(flags)
    settings = command.settings
    if flags.framework:
        warn("--torch and --tensorflow have no effect.")
    if flags.deterministic and not settings.inference:
        warn("--deterministic is for --inference. PPO learns only from actions that it samples.")

    if not settings.resume:
        _start(command, weights.starting_checkpoint(command.trainer()))
    elif SweepFolder(command.folder).plan.is_file():
        _resume_sweep(command)
    elif RunFolder(command.folder).config.is_file():
        _resume_ours(command, RunFolder(command.folder))
    else:
        _resume_theirs(command, ResultsFolder(command.folder))


def _start(command: Command, init_from: Path | None, steps_made: int = 0) -> None:
    """Compose a new config, and train or play with it."""
    flags = command.flags
    with _composing(command, init_from) as composer:
        if flags.cfg:
            inspection.show_config(composer, flags.cfg, package=None, resolve=True)
        elif flags.multirun and not command.settings.inference:
            with _replacing(command, RunFolder(command.folder)) as make_room:
                train.sweep(composer, flags.trust, make_room)
        else:
            train.refuse_sweeps(composer, command.overrides, command.repeated("-m"))
            single_run = SingleRun(composer)
            if command.settings.inference:
                _play(command, single_run)
            elif single_run.config.max_env_step <= steps_made:
                _say_how_to_extend(command, steps_made)
            else:
                _train(command, single_run)


@contextmanager
def _composing(command: Command, init_from: Path | None) -> Iterator[Composer]:
    result = command.translate()
    settings = command.settings
    run_values = {
        "exp_name": settings.run_id,
        "seed": secrets.randbelow(SEEDS),
        "hydra.run.dir": str(command.folder),
        "hydra.sweep.dir": str(command.folder),
    }
    values = merge(nest_all(LEARN_DEFAULTS | run_values), result.values)
    if init_from is not None:
        values = merge(values, weights.network_of(init_from, command, values))
        values |= {"init_from": str(init_from.absolute()), "init_progress": settings.resume}
    if settings.inference:
        values |= {"max_env_step": FOR_EVER, "learner": "autograd"}

    text = experiment_text(result.options, values)
    if command.flags.debug or command.file.debug:
        print(text)
    with temporary_experiment("mlagents", text) as file:
        yield Composer([{"experiment": file}, *command.overrides], command.flags.config_dir)


def _train(command: Command, single_run: SingleRun) -> None:
    folder = RunFolder(command.folder)
    with _replacing(command, folder) as make_room, _stopping_normally(folder):
        start = partial(_run, command, folder, make_room)
        single_run.execute(start, needs_unused_folder=False)


def _run(command: Command, folder: RunFolder, make_room: MakeRoom, request: RunRequest) -> "Run":
    preload()
    from rl_pipeline.runs.run import run

    request.origin.trainer_file = command.content
    return run(request.config, folder, request.origin, command.flags.trust, make_room=make_room)


def _play(command: Command, single_run: SingleRun) -> None:
    preload()
    from rl_pipeline.runs.inference import play_until_stopped

    behavior = command.trainer().behavior
    is_in_file = behavior is not None and behavior.network_settings.deterministic
    deterministic = command.flags.deterministic or is_in_file
    with suppress(KeyboardInterrupt):  # the only way that it ends
        play_until_stopped(single_run.config, deterministic, command.flags.trust)


@contextmanager
def _replacing(command: Command, folder: RunFolder) -> Iterator[MakeRoom]:
    """Gives what moves the run that is in the folder aside, or None if nothing is to be moved."""
    is_sweep = SweepFolder(folder.path).plan.is_file()
    files = files_under([folder.path]) if is_sweep else files_of_run(folder.path)
    logs = (folder.player_logs, ResultsFolder(folder.path).run_logs)  # even a failed start has some
    if command.settings.resume or all(path.parent in logs for path in files):
        yield None
        return
    if not command.settings.force:
        raise UserError(
            f"{shown(folder.path)} already holds a run. Choose another --run-id, carry it on with"
            " --resume, or start again with --force, which moves it aside."
        )
    replacement = Replacement(folder, files)
    replacement.require_idle()
    try:
        yield replacement.move_aside
    finally:
        replacement.delete_older()


@contextmanager
def _stopping_normally(folder: RunFolder) -> Iterator[None]:
    """Ctrl-C and Stop are how most runs end, so they are no failure once the run is saved."""

    def summary() -> bytes | None:
        return folder.summary.read_bytes() if folder.summary.is_file() else None

    before = summary()
    try:
        yield
    except KeyboardInterrupt:
        if summary() in (None, before):  # it never started
            raise


def _resume_ours(command: Command, folder: RunFolder) -> None:
    was = validate(folder.read_config())
    earlier = folder.read_origin().trainer_file
    command = command.carrying_on(was.to_dict()["env"].get("behavior"), earlier)
    if command.settings.inference:
        _start(command, weights.latest_checkpoint(folder.path, command.behavior))
        return
    if command.flags.multirun or command.flags.cfg:
        raise UserError(f"{shown(folder.path)} is resumed as it is: leave out -m and --cfg.")

    with folder.locked(), _stopping_normally(folder):
        changes = edits.changes_for(command, was, earlier)
        config = validate(merge(was.to_dict(), changes))
        if is_finished(folder):
            steps = folder.read_summary()["env_steps"]
            if config.max_env_step <= steps:
                _say_how_to_extend(command, steps)
                return
        edits.say_what_changes(was, config)
        preload()
        from rl_pipeline.runs.resuming import resume

        flags = command.flags
        resume(folder, changes, flags.trust, code_folders(flags), trainer_file=command.content)


def _say_how_to_extend(command: Command, steps: int) -> None:
    where = f"raise max_steps in {command.yaml_path}, or " if command.yaml_path else ""
    print(
        f"This run has finished, after {steps:,} steps. To train it further, {where}add"
        f" max_env_step={2 * steps}"
    )


def _resume_theirs(command: Command, theirs: ResultsFolder) -> None:
    """Our run starts in their folder, from their weights, step and lessons."""
    if command.flags.multirun:
        raise UserError("A sweep needs a folder of its own: use --initialize-from, not --resume.")
    has_settings = theirs.configuration.is_file() and not command.yaml_path
    earlier = read_trainer_file(theirs.configuration) if has_settings else {}
    name = command.trainer().name if command.yaml_path else command.behavior
    try:
        files = weights.their_behavior(theirs.path, name)
    except UserError as error:
        raise UserError(f"{error} For a new run, leave out --resume and `resume: true`.") from None
    command = command.carrying_on(name or files.name, earlier)
    _start(command, files.checkpoint, weights.steps_of_theirs(files.checkpoint))


def _resume_sweep(command: Command) -> None:
    from rl_pipeline.cli.hydra.submitit import prepare_submission
    from rl_pipeline.sweeps.resuming import resume_sweep

    if command.settings.inference:
        raise UserError(
            f"{shown(command.folder)} is a sweep. Name one of its runs, as in"
            f" --run-id={command.settings.run_id}/0"
        )
    if command.yaml_path:
        print("A sweep keeps the training settings that it began with, but for any KEY=VALUE.")
    single = [word for word in command.overrides if not _is_sweep(word)]
    game = {"env": nest_all(game_values(command.file))["env"]}
    changes = merge(game, read_changes(single, too_late=()))
    flags = command.flags
    sweep = SweepFolder(command.folder)
    resume_sweep(sweep, changes, flags.trust, code_folders(flags), prepare_submission)


def _is_sweep(word: str) -> bool:
    _, key, value = grammar.split_word(word)
    return value is not None and grammar.is_sweep(f"{key}={grammar.as_meant(key, value)}")
