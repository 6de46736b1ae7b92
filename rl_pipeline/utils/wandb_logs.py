"""Catching the user's own `wandb.log` calls where no W&B run is open."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

MOST_CAUGHT_ROWS = 10_000

Row = Mapping[str, Any]


class _Catcher:
    """Stands in for `wandb.log`."""

    def __init__(self) -> None:
        self.rows: deque[Row] = deque(maxlen=MOST_CAUGHT_ROWS)

    def __call__(self, data: Row, step: int | None = None, commit: bool | None = None) -> None:
        self.rows.append(dict(data))


@contextmanager
def catching_logs(imports: bool = False) -> Iterator[Sequence[Row]]:
    """With no run open, `wandb.log` would raise and end training. Gives its rows."""
    wandb: Any = import_module("wandb") if imports else sys.modules.get("wandb")
    if wandb is None or wandb.run is not None or isinstance(wandb.log, _Catcher):
        yield ()
        return
    original = wandb.log
    wandb.log = catcher = _Catcher()
    try:
        yield catcher.rows
    finally:
        if wandb.log is catcher:  # not if the user's code has since opened a run
            wandb.log = original


def pass_on(rows: Iterable[Row]) -> None:
    """Log the rows that were caught in another process, as if they had been logged in this one."""
    if wandb := sys.modules.get("wandb"):
        with catching_logs():
            for row in rows:
                wandb.log(row)
