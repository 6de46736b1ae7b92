"""Running a plan: as many jobs at once as there are slots, each able to fail by itself."""

import threading
from collections import deque
from collections.abc import Callable
from queue import Empty, Queue
from typing import TYPE_CHECKING, Any

from rl_pipeline.runs import terminal
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.sweeps.launchers import STOPPED, Launcher
from rl_pipeline.sweeps.plan import Plan, SweepFolder

if TYPE_CHECKING:
    from rl_pipeline.sweeps.search import Search

POLL_SECONDS = 0.1


class Sweeper:
    """The loop that starts a plan's jobs as slots come free, and reports how each ended."""

    def __init__(
        self, folder: SweepFolder, plan: Plan, launcher: Launcher, search: "Search | None"
    ) -> None:
        self._folder = folder
        self._plan = plan
        self._launcher = launcher
        self._search = search
        self._waiting = deque(i for i, job in enumerate(plan.jobs) if not folder.is_settled(job))
        self._running = 0
        self._earlier: dict[int, dict[str, Any]] = {}  # each job's summary when we started it
        self._deaths: dict[int, str] = {}
        # Not SimpleQueue: its timed wait never ends if a signal handler runs past the deadline.
        self._endings: Queue[tuple[int, str]] = Queue()
        self._stop = StopRequest("Stopping the sweep.")

    def run(self) -> None:
        """Raises KeyboardInterrupt if it was stopped."""
        try:
            with self._stop:
                while self._fill_slots():
                    if self._stop() and not self._launcher.wind_down():
                        terminal.say("The jobs that the cluster has go on without this launcher.")
                        break
                    try:
                        self._settle(*self._endings.get(timeout=POLL_SECONDS))
                    except Empty:
                        continue
        except KeyboardInterrupt:
            self._launcher.kill()
            raise
        finally:
            self._launcher.wind_down()
        if self._stop():
            raise KeyboardInterrupt

    def _fill_slots(self) -> bool:
        """Whether any job is running."""
        while self._running < self._launcher.slots and not self._stop():
            if self._search and not self._waiting:
                self._waiting += self._search.plan_more(is_idle=not self._running)
            if not self._waiting:
                break
            index = self._waiting.popleft()
            self._earlier[index] = self._folder.run_of(self._plan.jobs[index]).read_summary()
            arguments = (index, self._launcher.start(index))
            threading.Thread(target=self._watch, args=arguments, daemon=True).start()
            self._running += 1
        return self._running > 0

    def _watch(self, index: int, wait: Callable[[], str]) -> None:
        self._endings.put((index, wait()))

    def _settle(self, index: int, ending: str) -> None:
        self._running -= 1
        job = self._plan.jobs[index]
        run = self._folder.run_of(job)
        summary = run.read_summary()
        if summary in ({}, self._earlier[index]) and not self._folder.is_settled(job):
            if self._stop() and ending == STOPPED:  # as when it was waiting for Play
                terminal.say(f"Job {job.folder} was stopped before it began.")
                return
            self._deaths[index] = f"Its process {ending}."
            self._plan.record_failure(job, run, self._deaths[index])
            summary = {"status": "failed"}
        if self._search:
            self._search.conclude(job)
        score = (summary.get("eval") or {}).get("score_mean")
        outcome = summary["status"] + ("" if score is None else f", score {score:,.4g}")
        what = " ".join(filter(None, [job.label, f"seed={job.config['seed']}"]))
        style = "red" if summary["status"] == "failed" else ""
        terminal.say(f"Job {job.folder} {outcome}  ({what})", style)

    def failures(self) -> list[str]:
        lines = []
        for index, job in enumerate(self._plan.jobs):
            summary = self._folder.run_of(job).read_summary()
            log = self._folder.log_of(index)
            if index in self._deaths or summary.get("status") in ("failed", "interrupted"):
                cause = self._deaths.get(index) or summary.get("error", "It was interrupted.")
                where = f" (see {terminal.shown(log)})" if log.exists() else ""
                lines.append(f"Job {job.folder} failed: {cause}{where}")
        return lines
