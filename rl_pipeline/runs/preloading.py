"""Importing PyTorch and Numba cheaply, in a process that is ours."""

import gc
import sys
from importlib import import_module


def preload() -> None:
    """Their objects never become garbage, and searching them for it costs a run over a second.

    Call it before a user's module is imported: a file that a frozen one holds is never flushed.
    """
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import_module("rl_pipeline.runs.run")
            gc.freeze()
        finally:
            gc.enable()
