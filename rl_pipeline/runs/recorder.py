"""Everything that is written or shown while a run trains."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.diagnosing import Diagnosis
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.metrics import Meter, Row, as_one_of_several, evaluation_row
from rl_pipeline.runs.terminal import ProgressDisplay
from rl_pipeline.runs.user_callbacks import UserCallbacks
from rl_pipeline.runs.writing import naming_failures
from rl_pipeline.training.callbacks import Callback, Iteration, Update
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import global_randomness, restore_global_randomness
from rl_pipeline.training.trainee import Trainee, is_due

ROWS_A_RUN = 200
CHECKPOINTS_A_RUN = 10

Listener = Callable[[Mapping[str, Any]], None]  # is given each row of metrics


class Recorder:
    """Writes a run's metrics and checkpoints, and shows its progress."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        folder: RunFolder,
        origin: Origin,
        run_started: float,  # by perf_counter, less the time spent before any resume
        wants_to_stop: Callable[[], bool],
        user_callbacks: UserCallbacks,
    ) -> None:
        self._user_callbacks = user_callbacks
        self.listeners: list[Listener] = []
        self.wants_to_stop = wants_to_stop
        self._training = training = diagnosis.training
        self.diagnosis = diagnosis
        config = training.config
        # The lines of log.mlagents say all there is to say, unless evaluation has its own games.
        self.display = ProgressDisplay(not config.log.mlagents or config.env.evaluator_env_num > 0)
        self._folder = folder
        self._origin = origin
        self._run_started = run_started
        self._policies: list[_PolicyRecorder] = []
        self._written_config = config
        self._rows = 0

    def start(self, resumed: Checkpoint | None) -> None:
        """Call just before training. Rows from after the checkpoint are about to be made again."""
        self._started = self._last_save = perf_counter()
        self._training.trainer.for_each_trainee(self._follow)
        if resumed is None:
            self._folder.keep_metrics(0)
            return
        restore_global_randomness(resumed.random_state)
        meters = [resumed.records["meter"], *resumed.records.get("other_meters", ())]
        for policy, meter in zip(self._policies, meters, strict=False):
            policy.meter.load_state_dict(meter)
        self.diagnosis.load_state_dict(resumed.records.get("diagnosis", {}), list(resumed.policies))
        self._rows = resumed.records["rows"]
        self._started -= resumed.records["elapsed"]
        self._folder.keep_metrics(self._rows)
        self.checkpoint().save(self._folder.latest)  # which may be torn, or have an older budget

    def checkpoint(self) -> Checkpoint:
        training = self._training
        now = perf_counter()
        meter, *others = (policy.meter.state_dict() for policy in self._policies)
        records = {"meter": meter, "rows": self._rows, "elapsed": now - self._started}
        records["diagnosis"] = self.diagnosis.state_dict()
        return Checkpoint(
            config=training.config.to_dict(),
            code_folders=self._origin.code_folders,
            inputs=self._origin.inputs,
            policies=training.policy_states(),
            env=training.env_state(),
            curriculum=training.curriculum.state_dict() if training.curriculum.lesson else None,
            records=records | ({"other_meters": others} if others else {}),
            random_state=global_randomness(),
            wall_seconds=now - self._run_started,
            self_play=training.self_play_state(),
        )

    @property
    def is_late_to_save(self) -> bool:
        every_seconds = self._training.config.checkpoint.every_seconds
        return 0 < every_seconds <= perf_counter() - self._last_save

    def save(self, is_latest: bool) -> None:
        """Also writes the best checkpoint of each policy that is owed one."""
        owed = [policy for policy in self._policies if policy.owes_best]
        if not (owed or is_latest):
            return
        folder = self._folder
        keep = self._training.config.checkpoint.keep
        checkpoint = self.checkpoint()
        paths = [path for policy in owed for path in self._best_files(policy.trainee)]
        if is_latest:
            steps = sum(each.counters.env_steps for each in checkpoint.policies.values())
            paths += [folder.latest] + ([] if keep == 0 else [folder.numbered(steps)])
            self._last_save = perf_counter()
        folder.flush_metrics()
        checkpoint.save(*paths)
        for policy in owed:
            policy.owes_best = False
        for old in [] if keep is None else folder.all_numbered()[::-1][keep:]:
            with naming_failures(old):
                old.unlink()

    def write_row(self, trainee: Trainee, own: Row) -> tuple[Row, Row]:
        """Returns the policy's own row with the time in it, and the row as it was written."""
        elapsed = {"time/elapsed": perf_counter() - self._started}
        row = own = {**own, **elapsed}
        first = self._training.trainer.first
        if self._training.has_several:
            top = own if trainee is first else {"env_steps": first.counters.env_steps, **elapsed}
            row = {**top, **as_one_of_several(own, trainee.name)}
        self._folder.append_metrics(row)
        self._rows += 1
        return own, row

    def _best_files(self, trainee: Trainee) -> list[Path]:
        is_first = trainee is self._training.trainer.first
        named = [self._folder.best_of(trainee.name)] * self._training.has_several
        return named + [self._folder.best] * is_first

    def _follow(self, trainee: Trainee) -> None:
        policy = _PolicyRecorder(self, trainee)
        self._policies.append(policy)
        trainee.callbacks.append(policy)
        self._user_callbacks.follow(trainee, lambda name, value: policy.meter.add(name, value))
        self.display.add(trainee.name, trainee.config.max_env_step, trainee.counters.env_steps)
        if self._training.config is not self._written_config:  # a behaviour has appeared
            self._written_config = self._training.config
            self._folder.write_config(self._written_config.to_dict())


class _PolicyRecorder(Callback):
    """The callback that decides when one policy's rows and checkpoints are due."""

    def __init__(self, recorder: Recorder, trainee: Trainee) -> None:
        self.trainee = trainee
        self.meter = Meter()
        self.owes_best = False  # until it is written, or latest.pt would claim a lost best
        self._recorder = recorder

    def should_stop(self) -> bool:
        return self._recorder.wants_to_stop()

    def on_update(self, update: Update) -> None:
        self.meter.add_update(update)
        self._recorder.diagnosis.review_if_due(self.trainee)
        self._recorder.display.advance_to(self.trainee.name, update.steps.stop)

    def on_iteration_end(self, iteration: Iteration) -> None:
        config = self.trainee.config
        recorder = self._recorder
        self.owes_best |= iteration.is_best  # first, so that no failure below can lose it

        def due(every: int | None, times_a_run: int) -> bool:
            total = config.max_env_step
            return iteration.is_last or is_due(iteration.steps, every, times_a_run, total)

        rows = None
        wants_row = iteration.evaluation or due(config.log.every_env_steps, ROWS_A_RUN)
        if wants_row and self.meter.steps:
            rows = self._write_row(iteration.evaluation)
        is_due_a_save = due(config.checkpoint.every_env_steps, CHECKPOINTS_A_RUN)
        recorder.save(is_latest=is_due_a_save or recorder.is_late_to_save)
        if rows:
            self._announce(*rows, iteration.is_best)

    def on_pause(self, is_best: bool) -> None:
        self.owes_best |= is_best
        self._recorder.save(is_latest=True)

    def on_early_end(self) -> None:
        if self.meter.steps:  # for the record until a resume, which completes the row instead
            self._announce(*self._write_row(evaluation=None), is_best=False)

    def _write_row(self, evaluation: Evaluation | None) -> tuple[Row, Row]:
        row = self.meter.row() | evaluation_row(evaluation)
        rows = self._recorder.write_row(self.trainee, row)
        self.meter = Meter()
        return rows

    def _announce(self, own: Row, row: Row, is_best: bool) -> None:
        self._recorder.display.show(self.trainee.name, own, is_best)
        for listener in self._recorder.listeners:
            listener(row)
