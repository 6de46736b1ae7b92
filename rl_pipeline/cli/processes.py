"""Running a command that trains in each of the processes that torchrun or srun has started."""

import re
import shlex
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from rl_pipeline.cli.arguments import parse
from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.runs.distributed.launch import Launch
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.terminal import say, shown, warn

if TYPE_CHECKING:
    from rl_pipeline.runs.distributed.meeting import Meeting

RunVerb = Callable[[Namespace], None]
OWN_TO_A_TASK = re.compile(r"oc\.env:\s*SLURM_(PROCID|LOCALID|NODEID)")


def run_together(launch: Launch, flags: Namespace, run_verb: RunVerb) -> None:
    preload()
    import torch.distributed as dist

    if not dist.is_available():
        raise UserError("This build of PyTorch has no torch.distributed, so start one process.")
    from rl_pipeline.runs.distributed.meeting import Meeting

    try:
        _take_part(Meeting(launch, flags.words), flags, run_verb)
    except dist.DistError as error:
        raise RunFailure(
            f"Process {launch.rank} cannot meet the others at {launch.address}, port {launch.port}."
            f"\nPyTorch says: {error}"
        ) from None


def _take_part(meeting: "Meeting", flags: Namespace, run_verb: RunVerb) -> None:
    from rl_pipeline.runs.distributed.group import Group
    from rl_pipeline.runs.distributed.roles import follow

    if _are_separate_runs(meeting):
        run_verb(flags)
        return
    meeting.launch.take_share_of_the_machine()
    group = Group(meeting)
    try:
        if group.rank:
            follow(group)
        else:
            flags = _after_any_restart(meeting, flags)
            flags.group = group
            run_verb(flags)
            group.report(None)
    except BaseException as error:
        group.report(error)
        raise
    finally:
        if group.heard_of_ctrl_c:
            meeting.launch.stop_torchrun()


def _are_separate_runs(meeting: "Meeting") -> bool:
    """srun is also a way to start many runs, as in `seed=$SLURM_PROCID`."""
    first = meeting.commands[0]
    others = [rank for rank, words in enumerate(meeting.commands) if words != first]
    if meeting.launch.is_srun:
        return bool(others) or any(map(OWN_TO_A_TASK.search, first))
    if others:
        raise UserError(
            f"All processes must be given the same command, but {meeting.name_of(others[0])} has"
            f"\n  {shlex.join(meeting.commands[others[0]])}\nand process 0 has"
            f"\n  {shlex.join(first)}"
        )
    return False


def _after_any_restart(meeting: "Meeting", flags: Namespace) -> Namespace:
    """If torchrun has restarted the processes, they resume the run that they had begun."""
    folder = meeting.remembered_folder()
    if folder is not None:
        say(f"torchrun has restarted the processes, so {shown(folder)} goes on.")
        return parse(["resume", folder, "--trust"])  # this very command wrote its config
    if meeting.launch.is_restart:
        warn("torchrun has restarted the processes, and knows of no run that they had begun.")
    return flags
