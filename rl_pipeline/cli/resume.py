"""`resume RUN`: carry on a run, or a whole sweep."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rl_pipeline.cli.saved_run import code_folders, read_changes, run_parser
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.shell import command_line
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.sweeps.plan import SweepFolder


def run(words: Sequence[str]) -> None:
    flags = run_parser("resume", "a run's folder, or a sweep's").parse_intermixed_args(words)
    path, changes = Path(flags.run).expanduser().absolute(), read_changes(flags.overrides, ())
    if path.is_file() and path.parent.name == "checkpoints":
        if path.name != "latest.pt":
            raise UserError(
                f"Resuming from {path.name} would discard what came after it. Resume the run's"
                f" folder, or start a new run with init_from={flags.run}"
            )
        path = path.parents[1]
    folder, sweep = RunFolder(path), SweepFolder(path)
    if sweep.plan.is_file():
        from rl_pipeline.cli.sweep import resume_sweep

        resume_sweep(sweep, changes, flags.trust, code_folders(flags))
        return
    if not folder.config.is_file():
        raise UserError(f"There is no run or sweep to resume at {path}: it has no config.yaml.")

    with folder.locked():
        if _is_finished(folder) and not flatten(changes).keys() & {
            "max_env_step",
            "env.stop_value",
        }:
            folder.require_checkpoints()
            config = validate(folder.read_config())
            more = [
                f"max_env_step={2 * max(config.max_env_step, folder.read_summary()['env_steps'])}"
            ]
            more += ["env.stop_value=null"] * (config.env.stop_value is not None)
            further = command_line(["resume", *words, *more])
            print(f"This run finished. To train it further:\n  {further}")
            return
        preload()
        from rl_pipeline.runs.resuming import resume

        resume(folder, changes, flags.trust, code_folders(flags))


def _is_finished(folder: RunFolder) -> bool:
    try:
        return folder.read_summary().get("status") == "finished"
    except UserError as error:  # the checkpoints are what matters
        print(f"Warning: {error}", file=sys.stderr)
        return False
