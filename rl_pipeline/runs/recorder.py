"""Everything that is written or shown while a run trains."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

from rl_pipeline.config.nested import flatten
from rl_pipeline.runs.checkpoint import DEFAULT_POLICY, Checkpoint
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.metrics import Meter
from rl_pipeline.runs.reward_watch import RewardWatch
from rl_pipeline.runs.terminal import ProgressDisplay, warn
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.writing import naming_failures
from rl_pipeline.training.callbacks import Callback, Iteration, Update
from rl_pipeline.training.loop import is_due
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import global_randomness, restore_global_randomness

ROWS_A_RUN = 200
CHECKPOINTS_A_RUN = 10

Listener = Callable[[Mapping[str, Any]], None]  # is given each row of metrics


class Recorder(Callback):
    """The callback that writes a run's metrics and checkpoints, and shows its progress."""

    def __init__(
        self,
        training: Training,
        folder: RunFolder,
        origin: Origin,
        run_started: float,  # by perf_counter, less the time spent before any resume
        wants_to_stop: Callable[[], bool],
    ) -> None:
        self.listeners: list[Listener] = []
        self._training = training
        self._config = config = training.config
        # The lines of log.mlagents say all there is to say, unless evaluation has its own games.
        prints_lines = not config.log.mlagents or config.env.evaluator_env_num > 0
        self.display = ProgressDisplay(config.max_env_step, prints_lines)
        self._folder = folder
        self._origin = origin
        self._run_started = run_started
        self._wants_to_stop = wants_to_stop
        self._meter = Meter()
        self._rows = 0
        self._owes_best = False  # until it is written, or latest.pt would claim a lost best
        self._reward_watch = RewardWatch()

    def start(self, resumed: Checkpoint | None) -> None:
        """Call just before training. Rows from after the checkpoint are about to be made again."""
        self._started = self._last_save = perf_counter()
        if resumed is None:
            self._folder.keep_metrics(0)
            return
        restore_global_randomness(resumed.random_state)
        self._meter.load_state_dict(resumed.records["meter"])
        self._rows = resumed.records["rows"]
        self._started -= resumed.records["elapsed"]
        self._folder.keep_metrics(self._rows)
        self.checkpoint().save(self._folder.latest)  # which may be torn, or have an older budget

    def save_latest(self) -> None:
        self._save(is_latest=True)

    def should_stop(self) -> bool:
        return self._wants_to_stop()

    def on_update(self, update: Update) -> None:
        self._meter.add_update(update)
        self._reward_watch.add(update.collected)
        self.display.advance_to(update.steps.stop)

    def on_iteration_end(self, iteration: Iteration) -> None:
        config = self._config
        self._owes_best |= iteration.is_best  # first, so that no failure below can lose it

        def due(every: int | None, times_a_run: int) -> bool:
            total = config.max_env_step
            return iteration.is_last or is_due(iteration.steps, every, times_a_run, total)

        row = None
        wants_row = iteration.evaluation or due(config.log.every_env_steps, ROWS_A_RUN)
        if wants_row and self._meter.steps:
            row = self._write_row(iteration.evaluation)
        is_late = 0 < config.checkpoint.every_seconds <= perf_counter() - self._last_save
        self._save(is_latest=is_late or due(config.checkpoint.every_env_steps, CHECKPOINTS_A_RUN))
        if warning := self._reward_watch.warning(iteration.is_last):
            warn(warning)
        if row:
            self._announce(row, iteration.is_best)

    def on_pause(self, is_best: bool) -> None:
        self._owes_best |= is_best
        self.save_latest()

    def on_early_end(self, is_best: bool) -> None:
        self.on_pause(is_best)
        if self._meter.steps:  # for the record until a resume, which completes the row instead
            self._announce(self._write_row(evaluation=None), is_best=False)

    def _save(self, is_latest: bool) -> None:
        if not (self._owes_best or is_latest):
            return
        folder = self._folder
        keep = self._config.checkpoint.keep
        checkpoint = self.checkpoint()
        paths: list[Path] = [folder.best] if self._owes_best else []
        if is_latest:
            paths.append(folder.latest)
            paths += [] if keep == 0 else [folder.numbered(checkpoint.env_steps)]
            self._last_save = perf_counter()
        folder.flush_metrics()
        checkpoint.save(*paths)
        self._owes_best = False
        if keep is None:
            return
        for old in folder.all_numbered()[::-1][keep:]:
            with naming_failures(old):
                old.unlink()

    def checkpoint(self) -> Checkpoint:
        training = self._training
        now = perf_counter()
        return Checkpoint(
            config=self._config.to_dict(),
            code_folders=self._origin.code_folders,
            inputs=self._origin.inputs,
            policies={DEFAULT_POLICY: training.policy_state()},
            env=training.env_state(),
            curriculum=training.curriculum.state_dict() if training.curriculum.lesson else None,
            records={
                "meter": self._meter.state_dict(),
                "rows": self._rows,
                "elapsed": now - self._started,
            },
            random_state=global_randomness(),
            wall_seconds=now - self._run_started,
        )

    def _write_row(self, evaluation: Evaluation | None) -> dict[str, Any]:
        row: dict[str, Any] = self._meter.row()
        row["time/elapsed"] = perf_counter() - self._started
        if evaluation:
            for key, value in flatten(evaluation.to_dict()).items():
                if key != "deterministic":
                    row[f"eval/{key}"] = value
        self._folder.append_metrics(row)
        self._meter = Meter()
        self._rows += 1
        return row

    def _announce(self, row: Mapping[str, Any], is_best: bool) -> None:
        self.display.show(row, is_best)
        for listener in self.listeners:
            listener(row)
