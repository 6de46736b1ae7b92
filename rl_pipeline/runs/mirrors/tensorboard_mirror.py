"""Mirroring a run's metrics for TensorBoard."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import step_key_of
from rl_pipeline.runs.rows import Listener
from rl_pipeline.runs.terminal import optional

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


@contextmanager
def open_writer(folder: Path, first_step: int) -> Iterator["SummaryWriter"]:
    from torch.utils.tensorboard import SummaryWriter  # slow to import

    # TensorBoard reads files in the order of their names, which give the time only to the second.
    while any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
        time.sleep(0.05)
    # A resumed run logs again whatever had been logged after its last checkpoint.
    writer = SummaryWriter(str(folder), purge_step=first_step + 1)
    try:
        yield writer
    finally:
        with optional("TensorBoard's file could not be closed"):
            writer.close()


@contextmanager
def tensorboard_mirror(folder: RunFolder, first_step: int) -> Iterator[Listener]:
    def log(row: Mapping[str, Any]) -> None:
        with optional("TensorBoard's file could not be written"):
            for name, value in row.items():
                if name != step_key_of(name) and value is not None:
                    writer.add_scalar(name, value, row[step_key_of(name)])

    with open_writer(folder.tensorboard, first_step) as writer:
        yield log
