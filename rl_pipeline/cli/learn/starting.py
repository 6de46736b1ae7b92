"""Composing the config of a new `learn` run or sweep, and training or playing with it."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_pipeline.cli import check, train
from rl_pipeline.cli.hydra import inspection
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.experiment_file import experiment_text, temporary_experiment
from rl_pipeline.cli.hydra.single_run import RunRequest, SingleRun
from rl_pipeline.cli.learn import weights
from rl_pipeline.cli.learn.command import Command
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge, nest_all
from rl_pipeline.config.policies import for_every_policy
from rl_pipeline.config.schema import Config
from rl_pipeline.interop.mlagents.imitation import SECTIONS
from rl_pipeline.interop.mlagents.results import ResultsFolder
from rl_pipeline.interop.mlagents.trainer_schema import FOR_EVER, Behavior
from rl_pipeline.interop.mlagents.trainer_yaml import evaluation_interval, without_tuning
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


def start(
    command: Command,
    sources: weights.Sources,
    steps_made: Mapping[str, int] | None = None,  # by each behaviour of a run that is resumed
    inherited: Mapping[str, Any] | None = None,  # that run's values, which the YAML file beats
) -> None:
    flags = command.flags
    with _composing(command, sources, inherited or {}) as composer:
        if flags.cfg:
            inspection.show_config(composer, flags.cfg, package=None, resolve=True)
        elif flags.multirun and not command.settings.inference:
            if any(path.absolute().is_relative_to(command.folder) for path in sources.values()):
                raise UserError(
                    "A sweep cannot start from the run that it replaces. Choose another --run-id."
                )
            with _replacing(command, RunFolder(command.folder)) as make_room:
                train.sweep(composer, flags.trust, make_room)
        else:
            train.refuse_sweeps(composer, command.overrides, command.repeated("-m"))
            single_run = SingleRun(composer)
            if flags.check:
                check.check_config(single_run, flags.trust, flags.json)
            elif command.settings.inference:
                _play(command, single_run)
            elif steps_made and has_finished(single_run.config, steps_made):
                say_how_to_extend(command, max(steps_made.values()))
            else:
                _train(command, single_run)


@contextmanager
def _composing(
    command: Command, sources: weights.Sources, inherited: Mapping[str, Any]
) -> Iterator[Composer]:
    result = command.translate()
    if command.flags.our_settings:
        result.values = without_tuning(result.values)
    settings = command.settings
    run_values: dict[str, Any] = {
        "exp_name": settings.run_id,
        "seed": secrets.randbelow(SEEDS),
        "hydra.run.dir": str(command.folder),
        "hydra.sweep.dir": str(command.folder),
    }
    if command.typed_max_steps:
        run_values["eval.every_env_steps"] = evaluation_interval(command.typed_max_steps)
    values = merge(merge(nest_all(LEARN_DEFAULTS | run_values), inherited), result.values)
    if sources:
        values = merge(values, weights.starting_values(sources, values))
        values = merge(values, weights.networks_for(values, command))
        values["init_progress"] = settings.resume
    if settings.inference:
        endless = nest_all(
            {"max_env_step": FOR_EVER} | dict.fromkeys(("self_play", *SECTIONS), False)
        )
        values = merge(values, for_every_policy(endless, values)) | {"learner": "autograd"}

    text = experiment_text(result.options, values)
    if command.shows_translation:
        print(text)
    with temporary_experiment("mlagents", text) as file:
        yield Composer([{"experiment": file}, *command.overrides], command.flags.config_dir)


def _train(command: Command, single_run: SingleRun) -> None:
    folder = RunFolder(command.folder)
    with _replacing(command, folder) as make_room, stopping_normally(folder):
        start = partial(_run, command, folder, make_room)
        single_run.execute(start, needs_unused_folder=False)


def _run(command: Command, folder: RunFolder, make_room: MakeRoom, request: RunRequest) -> "Run":
    preload()
    from rl_pipeline.runs.run import run

    has_ppo = any(each.trainer_type == "ppo" for each in command.trainer().all_behaviors)
    if has_ppo and not (command.flags.our_settings or request.config.init_from):
        print("Our own settings often need fewer steps than a file's. To try them: --our-settings")
    request.origin.trainer_file = command.content
    flags = command.flags
    return run(
        request.config, folder, request.origin, flags.trust, make_room=make_room, group=flags.group
    )


def _play(command: Command, single_run: SingleRun) -> None:
    preload()
    from rl_pipeline.runs.inference import play_until_stopped

    behaviors = command.trainer().all_behaviors
    is_in_file = any(each.network_settings.deterministic for each in behaviors)
    deterministic = command.flags.deterministic or is_in_file
    with suppress(KeyboardInterrupt):  # the only way that it ends
        play_until_stopped(single_run.config, deterministic, command.flags.trust)


@contextmanager
def _replacing(command: Command, folder: RunFolder) -> Iterator[MakeRoom]:
    """Gives what moves the run that is in the folder aside, or None if nothing is to be moved."""
    files = [*files_of_run(folder.path), *_files_of_sweep(SweepFolder(folder.path))]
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


def _files_of_sweep(sweep: SweepFolder) -> list[Path]:
    if not sweep.plan.is_file():
        return []
    runs = [sweep.run_of(job).path for job in sweep.read_plan().jobs]
    return [*files_under(sweep.entries()), *(path for run in runs for path in files_of_run(run))]


@contextmanager
def stopping_normally(folder: RunFolder) -> Iterator[None]:
    """Ctrl-C and Stop are how most runs end, so they are no failure once the run is saved."""

    def summary() -> bytes | None:
        return folder.summary.read_bytes() if folder.summary.is_file() else None

    before = summary()
    try:
        yield
    except KeyboardInterrupt:
        if summary() in (None, before):  # it never started
            raise


def has_finished(config: Config, steps_made: Mapping[str, int]) -> bool:
    """Whether each of these behaviours has spent its budget."""
    budgets = {each: config.of_behavior(each).max_env_step for each in steps_made}
    return all(budgets[each] <= steps for each, steps in steps_made.items())


def say_how_to_extend(command: Command, steps: int) -> None:
    where = f"raise max_steps in {command.yaml_path}, or " if command.yaml_path else ""
    print(
        f"This run has finished, after {steps:,} steps. To train it further, {where}add"
        f" max_env_step={2 * steps}"
    )
