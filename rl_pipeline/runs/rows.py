"""Rows of metrics, on their way to the file and to the listeners."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import Row, as_one_of_several
from rl_pipeline.runs.terminal import ProgressDisplay
from rl_pipeline.runs.training import Training
from rl_pipeline.training.trainee import Trainee

Listener = Callable[[Mapping[str, Any]], None]  # is given each row of metrics


@dataclass
class NewRow:
    """One policy's row."""

    trainee: Trainee
    values: Row
    first_steps: int  # how far the run's first policy had come
    is_best: bool
    lacks_evaluation: bool = False


class RowQueue:
    """Passes rows on in order. One that awaits a background evaluation holds up the later ones."""

    def __init__(self, training: Training, folder: RunFolder, display: ProgressDisplay) -> None:
        self.listeners: list[Listener] = []
        self._training = training
        self._folder = folder
        self._display = display
        self.written = 0
        self._unwritten: deque[NewRow] = deque()
        self._unannounced: deque[NewRow] = deque()

    def start(self, written: int = 0, unwritten: Sequence[Row] = ()) -> None:
        """Cut the file back to a checkpoint's rows, and add those that were waiting in it."""
        self._folder.keep_metrics(written)
        for row in unwritten:
            self._folder.append_metrics(row)
        self.written = written + len(unwritten)

    @property
    def unwritten(self) -> list[Row]:
        return [self._as_written(each) for each in self._unwritten]

    def add(self, trainee: Trainee, values: Row, is_best: bool) -> NewRow:
        first_steps = self._training.trainer.first.counters.env_steps
        self._unwritten.append(row := NewRow(trainee, values, first_steps, is_best))
        return row

    def write(self, is_ending: bool = False) -> None:
        """Up to the first that lacks its evaluation, unless that will now never come."""
        while self._unwritten and (is_ending or not self._unwritten[0].lacks_evaluation):
            self._folder.append_metrics(self._as_written(self._unwritten[0]))
            self.written += 1
            self._unannounced.append(self._unwritten.popleft())

    def announce(self) -> None:
        """After any checkpoint, since a listener may end the run."""
        while self._unannounced:
            row = self._unannounced.popleft()
            self._display.show(row.trainee.name, row.values, row.is_best)
            for listener in self.listeners:
                listener(self._as_written(row))

    def _as_written(self, row: NewRow) -> Row:
        own = row.values
        if not self._training.has_several:
            return own
        top = {"env_steps": row.first_steps, "time/elapsed": own["time/elapsed"]}
        is_first = row.trainee is self._training.trainer.first
        return {**(own if is_first else top), **as_one_of_several(own, row.trainee.name)}
