"""`resume RUN`: carry on a run, or a whole sweep."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rl_pipeline.cli.saved_run import code_folders, read_changes
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.config.shell import command_line
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.sweeps.plan import SweepFolder

EXTENDING_KEYS = {"max_env_step", "env.stop_value"}


def run(flags: Namespace) -> None:
    changes = read_changes(flags.overrides, too_late=())
    path = _folder_of(flags.run)
    sweep = SweepFolder(path)
    if sweep.plan.is_file():
        if flags.group:
            flags.group.refuse("A sweep")
        from rl_pipeline.cli.hydra.submitit import prepare_submission
        from rl_pipeline.sweeps.resuming import resume_sweep

        resume_sweep(sweep, changes, flags.trust, code_folders(flags), prepare_submission)
        return

    folder = RunFolder(path)
    if not folder.config.is_file():
        raise UserError(f"There is no run or sweep to resume at {path}: it has no config.yaml.")
    with folder.locked():
        if is_finished(folder) and not {*map(as_run_key, flatten(changes))} & EXTENDING_KEYS:
            _say_how_to_extend(folder, flags.words)
            return
        preload()
        from rl_pipeline.runs.resuming import resume

        resume(folder, changes, flags.trust, code_folders(flags), group=flags.group)


def _folder_of(run: str) -> Path:
    """Its latest checkpoint can stand for a run's folder."""
    path = Path(run).expanduser().absolute()
    if not (path.is_file() and path.parent.name == "checkpoints"):
        return path
    if path.name != "latest.pt":
        raise UserError(
            f"Resuming from {path.name} would discard what came after it. Resume the run's"
            f" folder, or start a new run with init_from={run}"
        )
    return path.parents[1]


def _say_how_to_extend(folder: RunFolder, words: Sequence[str]) -> None:
    folder.require_checkpoints()
    config = validate(folder.read_config())
    summary = folder.read_summary()
    made = [each["env_steps"] for each in (summary, *summary.get("policies", {}).values())]
    more = [f"max_env_step={2 * max(config.max_env_step, *made)}"]
    if config.env.stop_value is not None:
        more.append("env.stop_value=null")
    print(f"This run finished. To train it further:\n  {command_line([*words, *more])}")


def is_finished(folder: RunFolder) -> bool:
    try:
        return folder.read_summary().get("status") == "finished"
    except UserError as error:  # the checkpoints are what matters
        print(f"Warning: {error}", file=sys.stderr)
        return False
