"""One job of a sweep, in a process of its own."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.preloading import preload
from rl_pipeline.sweeps.plan import SweepFolder

INTERRUPTED = 130  # an exit status


def run_job(
    path: Path, index: int, trust: bool, code_folders: Sequence[Path], stop: StopRequest
) -> None:
    """Start it, or carry it on. However it ends, its folder says how."""
    from rl_pipeline.runs.resuming import resume
    from rl_pipeline.runs.run import run

    sweep = SweepFolder(path)
    plan = sweep.read_plan()
    plan.code_folders = list(code_folders)
    planned = plan.jobs[index]
    folder = sweep.run_of(planned)
    with folder.locked(waits=True):  # a cluster may still be running it for an earlier launcher
        if sweep.is_settled(planned):
            return
        try:
            config = validate(planned.config)
            listeners = []
            if planned.trial is not None and plan.settings.pruning:
                from rl_pipeline.sweeps.search import pruner_for

                listeners.append(pruner_for(sweep, planned.trial, config))
            if folder.config.exists():
                # The plan was vetted, so it counts as typed. The run has named its own behaviour.
                env = {
                    k: v for k, v in planned.config["env"].items() if (k, v) != ("behavior", None)
                }
                changes = planned.config | {"env": env}
                resume(folder, changes, trust, plan.code_folders, listeners, stop)
            else:
                run(config, folder, plan.origin_of(planned), trust, listeners=listeners, stop=stop)
        except UserError as error:
            plan.record_failure(planned, folder, f"UserError: {error}")
            raise


def run_on_cluster(path: Path, trust: bool, code_folders: Sequence[Path], index: int) -> None:
    stop = StopRequest()
    try:
        run_job(path, index, trust, code_folders, stop)
    except KeyboardInterrupt:
        if sys.platform != "win32" and signal.SIGUSR2 in stop.signals:
            signal.raise_signal(signal.SIGUSR2)  # now submitit's handler hears it, and requeues
        sys.exit(1)  # with no result, since Slurm may be requeueing the job itself


def _stop_when_told(stop: StopRequest) -> None:
    """The sweeper closes our input, or dies. Unlike a signal, that works the same on Windows."""
    line = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a blocked read of it stalls imports

    def listen() -> None:
        os.read(line, 1)
        stop.signals.add(signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()


def main() -> None:
    path, index, trust, *folders = sys.argv[1:]
    stop = StopRequest()
    _stop_when_told(stop)
    try:
        preload()
        run_job(Path(path), int(index), trust == "True", list(map(Path, folders)), stop)
    except (UserError, RunFailure, FloatingPointError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
