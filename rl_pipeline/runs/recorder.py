"""The loop's hooks: everything that is written or shown while a run trains."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from rl_pipeline.config.nested import flatten
from rl_pipeline.config.schema import Config
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import Meter
from rl_pipeline.runs.reward_watch import RewardWatch
from rl_pipeline.runs.terminal import ProgressDisplay, warn
from rl_pipeline.runs.wandb_mirror import WandbMirror
from rl_pipeline.training.loop import Update, is_due
from rl_pipeline.training.scores import Evaluation

ROWS_A_RUN = 200
CHECKPOINTS_A_RUN = 10


class Recorder:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        take_checkpoint: Callable[[], Checkpoint],
        mirror: WandbMirror,
        display: ProgressDisplay,
        wants_to_stop: Callable[[], bool],
    ) -> None:
        self._config = config
        self._folder = folder
        self._take_checkpoint = take_checkpoint
        self._mirror = mirror
        self._display = display
        self._wants_to_stop = wants_to_stop
        self._meter = Meter()
        self._reward_watch = RewardWatch()
        self._started = perf_counter()

    def wants_to_stop(self) -> bool:
        return self._wants_to_stop()

    def after_update(self, update: Update) -> None:
        config = self._config

        def due(every: int | None, times_a_run: int) -> bool:
            return update.is_last or is_due(update.steps, every, times_a_run, config.max_env_step)

        self._meter.add(update)
        if update.evaluation or due(config.log.every_env_steps, ROWS_A_RUN):
            self._write_row(update.evaluation, update.is_best)
        if update.is_best:
            self._take_checkpoint().save(self._folder.best)
        if due(config.checkpoint.every_env_steps, CHECKPOINTS_A_RUN):
            self._take_checkpoint().save(self._folder.latest)
        if warning := self._reward_watch.warning(update.collected, update.is_last):
            warn(warning)

    def after_early_end(self, is_best: bool) -> None:
        checkpoint = self._take_checkpoint()
        checkpoint.save(self._folder.latest)
        if is_best:
            checkpoint.save(self._folder.best)
        if self._meter.steps:
            self._write_row(evaluation=None, is_best=False)

    def _write_row(self, evaluation: Evaluation | None, is_best: bool) -> None:
        row: dict[str, Any] = self._meter.row()
        row["time/elapsed"] = perf_counter() - self._started
        if evaluation:
            for key, value in flatten(evaluation.to_dict()).items():
                if key != "deterministic":
                    row[f"eval/{key}"] = value
        self._meter = Meter()
        self._folder.append_metrics(row)
        self._mirror.log(row)
        self._display.show(row, is_best)
