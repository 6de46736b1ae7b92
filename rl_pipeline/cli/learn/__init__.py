"""`learn`: the command line of mlagents-learn, translated into our config."""

from argparse import Namespace

from rl_pipeline.cli.learn import resuming, weights
from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.cli.learn.starting import start
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.shell import command_line
from rl_pipeline.interop.mlagents.results import ResultsFolder
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.terminal import shown
from rl_pipeline.sweeps.plan import SweepFolder


def run(flags: Namespace) -> None:
    command = Command.read(flags)
    settings = command.settings
    if flags.framework:
        warn("--torch and --tensorflow have no effect.")
    if flags.deterministic and not settings.inference:
        warn("--deterministic is for --inference. Training needs sampled actions.")

    if flags.our_settings and settings.resume:
        warn("--our-settings is for a new run. A resumed one keeps the settings that it has.")
        flags.our_settings = False

    if flags.json and not flags.check:
        raise UserError("--json prints the findings of --check, so it needs that flag.")

    if flags.group and (flags.check or settings.inference):
        flags.group.refuse("--check" if flags.check else "--inference")
    if flags.group and flags.multirun:
        flags.group.refuse("A sweep")

    if flags.check:
        _check(command)
    elif not settings.resume:
        start(command, weights.starting_weights(command.trainer()))
    elif SweepFolder(command.folder).plan.is_file():
        resuming.resume_a_sweep(command)
    elif RunFolder(command.folder).has_begun:
        resuming.resume_ours(command, RunFolder(command.folder))
    else:
        resuming.resume_theirs(command, ResultsFolder(command.folder))


def _check(command: Command) -> None:
    flags = command.flags
    if flags.multirun or command.settings.inference:
        raise UserError(
            "--check tries one config by training briefly: leave out -m and --inference."
        )
    if command.settings.resume:
        run = command_line(["check", shown(command.folder)])
        raise UserError(
            f"--check starts afresh, so leave out --resume. For that run's findings, use:\n  {run}"
        )
    start(command, weights.starting_weights(command.trainer()))
