"""Writing a run's checkpoints and models: at once, or in another thread while the game plays on."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path

from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.writing import naming_failures, write_whole

MOST_JOBS = 4  # each holds a checkpoint in memory, so on a slow disk training waits after all


class Saver:
    """Runs the jobs that write a run's files, in order. A failure is raised by a later call."""

    def __init__(self, folder: RunFolder, thread: Executor | None) -> None:
        self._folder = folder
        self._thread = thread
        self._jobs: deque[Future[None]] = deque()
        # After a failure these are tried again first, or latest.pt would claim a lost best.
        self._unwritten: dict[Path, bytes] = {}

    def run(self, job: Callable[[], None]) -> None:
        """The job must not read anything that training goes on changing."""
        if self._thread is None:
            job()
            return
        self._jobs.append(self._thread.submit(job))
        self.wait(leaving=MOST_JOBS)

    def write_checkpoints(self, files: Mapping[Path, bytes], keep: int | None) -> None:
        """In their order. Then all but the newest `keep` of the numbered ones are deleted."""
        self.run(partial(self._write, files, keep))

    def wait(self, leaving: int = 0) -> None:
        """Until no more than this many jobs are left."""
        while self._jobs and (len(self._jobs) > leaving or self._jobs[0].done()):
            self._jobs.popleft().result()

    def raise_any_failure(self) -> None:
        self.wait(leaving=MOST_JOBS)

    def _write(self, files: Mapping[Path, bytes], keep: int | None) -> None:
        earlier = {path: each for path, each in self._unwritten.items() if path not in files}
        self._unwritten = {**earlier, **files}
        self._folder.flush_metrics()
        for path in list(self._unwritten):
            write_whole(path, self._unwritten[path])
            del self._unwritten[path]
        for old in [] if keep is None else self._folder.all_numbered()[::-1][keep:]:
            with naming_failures(old):
                old.unlink()
