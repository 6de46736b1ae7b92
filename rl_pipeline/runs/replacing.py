"""Giving a run's folder to a new run, as `learn --force` does, without losing the old one."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from rl_pipeline.config.errors import UserError
from rl_pipeline.interop.mlagents.results import LATEST_CHECKPOINT, ResultsFolder
from rl_pipeline.runs.folder import REPLACED_RUNS, RunFolder
from rl_pipeline.runs.terminal import optional, say, shown
from rl_pipeline.runs.users_files import receipt_of


def files_of_run(folder: Path) -> list[Path]:
    """Those that we or mlagents-learn wrote. The folder may hold its user's own files too."""
    theirs = ResultsFolder(folder)
    named = [*RunFolder(folder).entries(), theirs.configuration, theirs.run_logs]
    named += [path for behavior in theirs.behaviors() for path in behavior.all_files()]
    return files_under(named)


def files_under(paths: list[Path]) -> list[Path]:
    """With the receipts by which we know the files that we wrote."""
    everything = (each for path in paths for each in (path, receipt_of(path), *path.rglob("*")))
    return sorted(set(filter(Path.is_file, everything)))


class Replacement:
    """Moves a run's files to .replaced/NAME/N beside its folder, and keeps one such run.

    Files move one by one, since the new run's game is by then writing its log in that folder.
    """

    def __init__(self, run: RunFolder, files: list[Path]) -> None:
        self._run = run
        self._folder = folder = run.path
        self._files = sorted(set(files))
        self._store = folder.parent / REPLACED_RUNS / folder.name
        self._has_moved = False

    def require_idle(self) -> None:
        """Raises if the old run is still training, before any time is spent on the new one."""
        with self._run.locked():
            pass

    def move_aside(self) -> None:
        """Call it once the new run is ready to start."""
        aside = self._store / str(max(map(_number_of, self._replaced_runs()), default=0) + 1)
        with self._run.locked():
            self._move_all(aside)
        self._remove_emptied_folders()
        self._has_moved = True
        say(f"The run that was in {shown(self._folder)} is now in {shown(aside)}.")

    def _move_all(self, aside: Path) -> None:
        """Or else none."""
        moved: dict[Path, Path] = {}
        try:
            for path in filter(os.path.lexists, self._files):  # the game may have taken a while
                target = aside / path.relative_to(self._folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                moved[path] = path.rename(target)
        except BaseException as error:
            for path, target in moved.items():
                target.rename(path)
            if not isinstance(error, OSError):
                raise
            raise UserError(
                f"Cannot move {error.filename} aside: {error.strerror}. Close whatever has it open,"
                " or choose another --run-id. The old run is as it was."
            ) from error

    def delete_older(self) -> None:
        """Keep the last replaced run that learnt anything, once the new run has learnt too."""
        if not (self._has_moved and _has_learnt(self._folder)):
            return
        runs = self._replaced_runs()
        kept = [run for run in runs if _has_learnt(run)][-1:] or runs[-1:]
        for run in sorted(set(runs) - set(kept)):
            with optional(f"{shown(run)} could not be deleted"):
                shutil.rmtree(run)
                say(f"Deleted {shown(run)}, a run that was replaced earlier.")

    def _replaced_runs(self) -> list[Path]:
        """Oldest first."""
        numbered = [path for path in self._store.glob("*") if path.name.isdecimal()]
        return sorted(numbered, key=_number_of)

    def _remove_emptied_folders(self) -> None:
        parents = {parent for path in self._files for parent in path.parents}
        for folder in sorted(parents, reverse=True):  # so each comes before its parent
            if self._folder in folder.parents:
                with suppress(OSError):  # it still holds something
                    folder.rmdir()


def _number_of(run: Path) -> int:
    return int(run.name)


def _has_learnt(folder: Path) -> bool:
    """Whether a run in it saved after an update. One that is stopped at once saves too."""
    ours = [path.parent for path in folder.rglob("metrics.jsonl") if path.stat().st_size]
    theirs = any(folder.rglob(LATEST_CHECKPOINT))
    return theirs or any(any(RunFolder(run).checkpoints.glob("*.pt")) for run in ours)
