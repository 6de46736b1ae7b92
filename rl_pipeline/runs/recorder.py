"""The loop's hooks: everything that is written or shown while a run trains."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from rl_pipeline.config.nested import flatten
from rl_pipeline.config.schema import Config
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import Meter
from rl_pipeline.runs.reward_watch import RewardWatch
from rl_pipeline.runs.terminal import ProgressDisplay, warn
from rl_pipeline.runs.writing import naming_failures
from rl_pipeline.training.loop import Review, Update, is_due
from rl_pipeline.training.scores import Evaluation

ROWS_A_RUN = 200
CHECKPOINTS_A_RUN = 10

Listener = Callable[[Mapping[str, Any]], None]  # is given each row of metrics


class Recorder:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        take_checkpoint: Callable[[dict[str, Any]], Checkpoint],
        listeners: Sequence[Listener],
        display: ProgressDisplay,
        wants_to_stop: Callable[[], bool],
    ) -> None:
        self._config = config
        self._folder = folder
        self._take_checkpoint = take_checkpoint
        self._listeners = listeners
        self._display = display
        self._wants_to_stop = wants_to_stop
        self._meter = Meter()
        self._rows = 0
        self._owes_best = False  # until it is written, or latest.pt would claim a lost best
        self._reward_watch = RewardWatch()
        self._started = self._last_save = perf_counter()

    def carry_on(self, state: Mapping[str, Any]) -> None:
        """Rows written after the checkpoint are about to be written again."""
        self._meter.load_state_dict(state["meter"])
        self._rows = state["rows"]
        self._started -= state["elapsed"]
        self._folder.keep_metrics(self._rows)
        self._checkpoint().save(self._folder.latest)  # which may be torn, or have an older budget

    def wants_to_stop(self) -> bool:
        return self._wants_to_stop()

    def after_update(self, update: Update) -> None:
        self._meter.add(update)
        self._reward_watch.add(update.collected)

    def after_review(self, review: Review) -> None:
        config, row = self._config, None
        self._owes_best |= review.is_best  # first, so that no failure below can lose it

        def due(every: int | None, times_a_run: int) -> bool:
            return review.is_last or is_due(review.steps, every, times_a_run, config.max_env_step)

        if self._meter.steps and (review.evaluation or due(config.log.every_env_steps, ROWS_A_RUN)):
            row = self._write_row(review.evaluation)
        seconds = config.checkpoint.every_seconds
        is_late = 0 < seconds <= perf_counter() - self._last_save
        is_latest = is_late or due(config.checkpoint.every_env_steps, CHECKPOINTS_A_RUN)
        self._save(is_latest)
        if warning := self._reward_watch.warning(review.is_last):
            warn(warning)
        if row:
            self._announce(row, review.is_best)

    def after_early_end(self, is_best: bool) -> None:
        self._owes_best |= is_best
        self._save(is_latest=True)
        if self._meter.steps:  # for the record until a resume, which completes the row instead
            self._announce(self._write_row(evaluation=None), is_best=False)

    def _save(self, is_latest: bool) -> None:
        if not (self._owes_best or is_latest):
            return
        folder, keep, checkpoint = self._folder, self._config.checkpoint.keep, self._checkpoint()
        paths: list[Path] = [folder.best] if self._owes_best else []
        if is_latest:
            paths += [folder.latest, *([folder.numbered(checkpoint.env_steps)] if keep else ())]
            self._last_save = perf_counter()
        folder.flush_metrics()
        checkpoint.save(*paths)
        self._owes_best = False
        for old in folder.all_numbered()[::-1][keep:]:
            with naming_failures(old):
                old.unlink()

    def _checkpoint(self) -> Checkpoint:
        state = {"meter": self._meter.state_dict(), "rows": self._rows}
        return self._take_checkpoint(state | {"elapsed": perf_counter() - self._started})

    def _write_row(self, evaluation: Evaluation | None) -> dict[str, Any]:
        row: dict[str, Any] = self._meter.row()
        row["time/elapsed"] = perf_counter() - self._started
        if evaluation:
            for key, value in flatten(evaluation.to_dict()).items():
                if key != "deterministic":
                    row[f"eval/{key}"] = value
        self._folder.append_metrics(row)
        self._meter, self._rows = Meter(), self._rows + 1
        return row

    def _announce(self, row: Mapping[str, Any], is_best: bool) -> None:
        self._display.show(row, is_best)
        for listener in self._listeners:
            listener(row)
