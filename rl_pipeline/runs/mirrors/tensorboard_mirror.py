"""Mirroring a run's metrics for TensorBoard."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.recorder import Listener
from rl_pipeline.runs.terminal import optional


@contextmanager
def tensorboard_mirror(folder: RunFolder, first_step: int) -> Iterator[Listener]:
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run logs again whatever had been logged after its last checkpoint.
    writer = SummaryWriter(str(folder.tensorboard), purge_step=first_step + 1)

    def log(row: Mapping[str, Any]) -> None:
        with optional("TensorBoard's file could not be written"):
            for name, value in row.items():
                if name != "env_steps" and value is not None:
                    writer.add_scalar(name, value, row["env_steps"])

    try:
        yield log
    finally:
        with optional("TensorBoard's file could not be closed"):
            writer.close()
