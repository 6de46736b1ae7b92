"""Everything that is written or shown while a run trains."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.diagnosing import Diagnosis
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.metrics import Meter, evaluation_row
from rl_pipeline.runs.replay_file import restore_replay, save_replay
from rl_pipeline.runs.rows import NewRow, RowQueue
from rl_pipeline.runs.saving import Saver
from rl_pipeline.runs.terminal import ProgressDisplay
from rl_pipeline.runs.user_callbacks import UserCallbacks
from rl_pipeline.training.callbacks import Callback, Iteration, Update
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import global_randomness, restore_global_randomness
from rl_pipeline.training.trainee import Trainee, is_due

ROWS_A_RUN = 200
CHECKPOINTS_A_RUN = 10


class Recorder:
    """Writes a run's metrics and checkpoints, and shows its progress."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        folder: RunFolder,
        saver: Saver,
        origin: Origin,
        run_started: float,  # by perf_counter, less the time spent before any resume
        wants_to_stop: Callable[[], bool],
        user_callbacks: UserCallbacks,
    ) -> None:
        self._user_callbacks = user_callbacks
        self.wants_to_stop = wants_to_stop
        self._training = training = diagnosis.training
        self.diagnosis = diagnosis
        config = training.config
        # The lines of log.mlagents say all there is to say, unless evaluation has its own games.
        self.display = ProgressDisplay(not config.log.mlagents or config.env.evaluator_env_num > 0)
        self._folder = folder
        self.saver = saver
        self._origin = origin
        self._run_started = run_started
        self._policies: list[_PolicyRecorder] = []
        self._written_config = config
        self.rows = RowQueue(training, folder, self.display)

    def start(self, resumed: Checkpoint | None) -> None:
        """Call just before training. Rows from after the checkpoint are about to be made again."""
        self._started = self._last_save = perf_counter()
        self._training.trainer.for_each_trainee(self._follow)
        if resumed is None:
            self.rows.start()
            return
        restore_global_randomness(resumed.random_state)
        meters = [resumed.records["meter"], *resumed.records.get("other_meters", ())]
        for policy, meter in zip(self._policies, meters, strict=False):
            policy.meter.load_state_dict(meter)
        self.diagnosis.load_state_dict(resumed.records.get("diagnosis", {}), list(resumed.policies))
        self._started -= resumed.records["elapsed"]
        self.rows.start(resumed.records["rows"], resumed.records.get("unwritten_rows", ()))
        restore_replay(self._training, self._folder)
        self.checkpoint().save(self._folder.latest)  # which may be torn, or have an older budget

    def checkpoint(self) -> Checkpoint:
        training = self._training
        meter, *others = (policy.meter.state_dict() for policy in self._policies)
        records = {"meter": meter, "rows": self.rows.written, "elapsed": self.elapsed}
        records["diagnosis"] = self.diagnosis.state_dict()
        if unwritten := self.rows.unwritten:
            records["unwritten_rows"] = unwritten
        return Checkpoint(
            config=training.config.to_dict(),
            code_folders=self._origin.code_folders,
            inputs=self._origin.inputs,
            policies=training.policy_states(),
            env=training.env_state(),
            curriculum=training.curriculum.state_dict() if training.curriculum.lesson else None,
            records=records | ({"other_meters": others} if others else {}),
            random_state=global_randomness(),
            wall_seconds=perf_counter() - self._run_started,
            self_play=training.self_play_state(),
        )

    @property
    def is_late_to_save(self) -> bool:
        every_seconds = self._training.config.checkpoint.every_seconds
        return 0 < every_seconds <= perf_counter() - self._last_save

    def save(self, is_latest: bool) -> None:
        """Also writes the best checkpoint of each policy that is owed one."""
        self.saver.raise_any_failure()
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
        files = dict.fromkeys(paths, checkpoint.to_bytes())
        for policy in owed:
            policy.owes_best = False
        self.saver.write_checkpoints(files, keep)
        save_replay(self._training, folder, self.saver)

    def save_as_best(self, trainee: Trainee, earlier: Checkpoint) -> None:
        """latest.pt is written too, since a resumed run must know what score it has to beat."""
        place = list(self._training.trainer.trainees.values()).index(trainee)
        name = list(earlier.policies)[place]
        policy = replace(earlier.policies[name], best=trainee.best.state_dict())
        content = replace(earlier, policies=earlier.policies | {name: policy}).to_bytes()
        files = dict.fromkeys(self._best_files(trainee), content)
        files[self._folder.latest] = self.checkpoint().to_bytes()
        self.saver.write_checkpoints(files, keep=None)
        save_replay(self._training, self._folder, self.saver)

    @property
    def elapsed(self) -> float:
        """Seconds of training, over all resumes."""
        return perf_counter() - self._started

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
        # As they were when the evaluation in the background started.
        self._evaluated: Checkpoint | None = None
        self._evaluated_row: NewRow | None = None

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

        is_evaluated = iteration.evaluation or iteration.is_being_evaluated
        if (is_evaluated or due(config.log.every_env_steps, ROWS_A_RUN)) and self.meter.steps:
            row = self._add_row(iteration.evaluation, iteration.is_best)
            row.lacks_evaluation = iteration.is_being_evaluated
            self._evaluated_row = row if row.lacks_evaluation else self._evaluated_row
        if iteration.is_being_evaluated:
            self._evaluated = recorder.checkpoint().copy()
        recorder.rows.write()
        is_due_a_save = due(config.checkpoint.every_env_steps, CHECKPOINTS_A_RUN)
        recorder.save(is_latest=is_due_a_save or recorder.is_late_to_save)
        recorder.rows.announce()

    def on_late_evaluation(self, evaluation: Evaluation, is_best: bool) -> None:
        if row := self._evaluated_row:
            row.values = {**row.values, **evaluation_row(evaluation)}
            row.is_best = is_best
            row.lacks_evaluation = False
        self._recorder.rows.write()
        if is_best and self._evaluated is not None:
            self._recorder.save_as_best(self.trainee, self._evaluated)
        self._evaluated_row = None
        self._evaluated = None

    def on_pause(self, is_best: bool) -> None:
        self.owes_best |= is_best
        self._recorder.save(is_latest=True)
        self._recorder.saver.wait()

    def on_early_end(self) -> None:
        if self.meter.steps:  # for the record until a resume, which completes the row instead
            self._add_row(evaluation=None, is_best=False)
        self._recorder.rows.write(is_ending=True)
        self._recorder.rows.announce()

    def _add_row(self, evaluation: Evaluation | None, is_best: bool) -> NewRow:
        values = self.meter.row() | evaluation_row(evaluation)
        self.meter = Meter()
        values["time/elapsed"] = self._recorder.elapsed
        return self._recorder.rows.add(self.trainee, values, is_best)
