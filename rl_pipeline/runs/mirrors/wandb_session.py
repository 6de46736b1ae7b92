"""Sharing W&B's process-wide state with the user's own code."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from rl_pipeline.config.schema import WandbSettings
from rl_pipeline.runs.terminal import optional
from rl_pipeline.utils import job_object

QUIET = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
SERVICE_VARIABLE = "WANDB_SERVICE"  # W&B sets it when it starts its background process


def is_off(settings: WandbSettings) -> bool:
    """As far as can be told without importing wandb, which takes seconds."""
    mode = os.environ.get("WANDB_MODE") if settings.mode == "auto" else settings.mode
    return mode == "disabled"


def has_open_runs() -> bool:
    import wandb

    return wandb.run is not None or wandb.setup().most_recent_active_run is not None


@contextmanager
def session() -> Iterator[Any]:
    """Gives W&B's settings. A session that we started is ended, so our settings end with it."""
    import wandb

    is_ours = SERVICE_VARIABLE not in os.environ and wandb.run is None
    hooks = sys.exit, sys.excepthook  # which W&B replaces
    unset = QUIET.keys() - os.environ.keys()
    os.environ.update({name: QUIET[name] for name in unset})
    try:
        with _tying_new_processes_to_ours():
            settings = wandb.setup().settings
        with _logs_in_utf8():
            yield settings
    finally:
        try:
            if is_ours and not has_open_runs():
                wandb.teardown()
                sys.exit, sys.excepthook = hooks
        finally:
            for name in unset:
                os.environ.pop(name, None)


@contextmanager
def _tying_new_processes_to_ours() -> Iterator[None]:
    """W&B's background process would outlive a killed run on Windows, and keep its files open.

    It ends when it is given a new parent, which an orphan on Windows never is.
    """
    if sys.platform == "win32":
        before = set(psutil.Process().children())
        yield
        for child in set(psutil.Process().children()) - before:
            with optional("W&B's process may outlive this one"):
                job_object.JobObject(child.pid)
    else:
        yield


class _Utf8Switch(logging.Handler):
    """A handler that only switches the log files of the handlers after it to UTF-8."""

    def emit(self, record: logging.LogRecord) -> None:
        for handler in logging.getLogger("wandb").handlers:
            stream = handler.stream if isinstance(handler, logging.FileHandler) else None
            if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":
                stream.reconfigure(encoding="utf-8")


@contextmanager
def _logs_in_utf8() -> Iterator[None]:
    """W&B opens its debug.log in the system's code page, which may not spell a run's name.

    It opens the file and writes the name within `wandb.init`, so only a handler can come between.
    """
    logger = logging.getLogger("wandb")
    switch = _Utf8Switch()
    logger.addHandler(switch)
    try:
        yield
    finally:
        logger.removeHandler(switch)
