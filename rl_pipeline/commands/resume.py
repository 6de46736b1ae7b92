"""`resume RUN`: carry on a run, or a whole sweep."""

from collections.abc import Sequence
from pathlib import Path

from rl_pipeline.commands.saved_run import code_folders, read_changes, run_parser
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.shell import command_line
from rl_pipeline.runs.folder import RunFolder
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
        from rl_pipeline.commands.sweep import resume_sweep

        resume_sweep(sweep, changes, flags.trust, code_folders(flags))
        return
    if not folder.config.is_file():
        raise UserError(f"There is no run or sweep to resume at {path}: it has no config.yaml.")

    with folder.locked():
        summary = folder.read_summary()
        if summary.get("status") == "finished" and "max_env_step" not in changes:
            steps = int(summary["env_steps"])
            further = command_line(["resume", *words, f"max_env_step={2 * steps}"])
            print(f"This run finished, after {steps:,} steps. To train it further:\n  {further}")
            return
        from rl_pipeline.resuming import reopen

        reopen(folder, changes, flags.trust, code_folders(flags)).run()
