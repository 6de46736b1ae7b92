"""Where a sweep's jobs run: in processes here, or wherever a Hydra launcher sends them."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from rl_pipeline.config.limits import CORES_VARIABLE, GPU_VARIABLE, usable_cores
from rl_pipeline.runs.writing import naming_failures
from rl_pipeline.sweeps.editors import Editors
from rl_pipeline.sweeps.plan import SweepFolder
from rl_pipeline.sweeps.worker import INTERRUPTED, run_on_cluster

THREAD_VARIABLES = (CORES_VARIABLE, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
STOPPED = f"exited with status {INTERRUPTED}"  # the ending of a job that was asked to stop


class Launcher(Protocol):
    """A way to start a sweep's jobs, and to stop them."""

    slots: int  # jobs at once

    def start(self, index: int) -> Callable[[], str]:
        """What it gives waits for the job's end, and says how its process ended."""

    def wind_down(self) -> bool:
        """Ask every job to save and stop. False if they go on without us."""

    def kill(self) -> None: ...


class Cluster(Protocol):
    """A way to send a job to a cluster. The front end supplies it, since it takes Hydra."""

    def __call__(
        self, folder: SweepFolder, settings: Mapping[str, Any], index: int, job: Callable[[], None]
    ) -> Callable[[], object]:
        """Gives a function that submits the job, waits for it, and returns what it returned."""


class LocalLauncher:
    """A launcher that runs each job in a process of its own, on this machine."""

    def __init__(
        self,
        sweep: SweepFolder,
        slots: int,
        trust: bool,
        code_folders: Sequence[Path],
        editors: Editors,
    ) -> None:
        self.slots = slots
        self._editors = editors
        self._sweep = sweep
        self._trust = trust
        self._code_folders = code_folders
        self._processes: dict[subprocess.Popen[bytes], int] = {}  # each with its slot

    def start(self, index: int) -> Callable[[], str]:
        share = dict.fromkeys(THREAD_VARIABLES, str(max(usable_cores() // self.slots, 1)))
        # The lowest free slot, so that the jobs are spread evenly over any number of GPUs.
        slot = min(set(range(len(self._processes) + 1)) - set(self._processes.values()))
        share[GPU_VARIABLE] = str(slot)
        editor = self._editors.variables_for(index)
        # In a group of its own, so that Ctrl-C reaches only the sweeper.
        flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
        log = self._sweep.log_of(index)
        with naming_failures(log):
            log.parent.mkdir(exist_ok=True)
            with log.open("ab") as file:
                process = subprocess.Popen(
                    self._command(index),
                    env=os.environ | share | editor | {"PYTHONIOENCODING": "utf-8"},
                    stdin=subprocess.PIPE,
                    stdout=file,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                    creationflags=flags,
                )
        self._processes[process] = slot
        return partial(self._wait, process)

    def wind_down(self) -> bool:
        for process in list(self._processes):
            assert process.stdin is not None
            process.stdin.close()
        return True

    def kill(self) -> None:
        for process in list(self._processes):
            process.kill()

    def _command(self, index: int) -> list[str]:
        python = [sys.executable]
        if str(Path.cwd()) not in sys.path:
            python.append("-P")  # so that the job imports from no more than we do
        arguments = [self._sweep.path, index, self._trust, *self._code_folders]
        return [*python, "-m", "rl_pipeline.sweeps.worker", *map(str, arguments)]

    def _wait(self, process: subprocess.Popen[bytes]) -> str:
        status = process.wait()
        del self._processes[process]
        assert process.stdin is not None
        process.stdin.close()
        with suppress(ValueError):  # an exit status, and not a signal's number
            name = signal.Signals(-status).name
            return f"was killed by {name}" + ", perhaps for lack of memory" * (name == "SIGKILL")
        return f"exited with status {status}"


class ClusterLauncher:
    """A launcher that sends each job to a cluster.

    Each is submitted by itself, since Hydra gives up on all of a launch when one job dies.
    """

    def __init__(
        self,
        sweep: SweepFolder,
        slots: int,
        trust: bool,
        code_folders: Sequence[Path],
        cluster: Cluster,
        settings: Mapping[str, Any],
    ) -> None:
        self.slots = slots
        self._run_job = partial(run_on_cluster, sweep.path, trust, code_folders)
        self._prepare = partial(cluster, sweep, settings)

    def start(self, index: int) -> Callable[[], str]:
        submit = self._prepare(index, partial(self._run_job, index))

        def wait() -> str:
            try:
                return f"gave {submit()}"
            except Exception as error:  # the job's own, or the cluster's word on how it died
                return f"ended with {type(error).__name__}: {str(error).strip()[:500]}"

        return wait

    def wind_down(self) -> bool:
        return False

    def kill(self) -> None:
        """They are the cluster's to end."""
