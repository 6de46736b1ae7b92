"""Setting this process up for the size of a run's network."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rl_pipeline.config.limits import MEGABYTE, usable_cores
from rl_pipeline.config.schema import Config
from rl_pipeline.training.seeding import global_randomness, restore_global_randomness

WIDE_LAYER = 512
WIDE_SIGNAL = 256  # narrower, since a reward model is never on the fused backend
# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
USUAL_TRIM_THRESHOLD = 64 * MEGABYTE  # where glibc's own ends up, once large blocks are freed

_holds_freed_memory = False


def prepare_process(config: Config) -> int:
    """Gives the threads that the run may keep busy. PyTorch gets them only where they pay."""
    threads = config.threads or usable_cores()
    torch.set_num_threads(threads if config.threads else 1)
    if is_large(config):
        prepare_for_a_large_network(threads)
    return threads


def is_large(config: Config) -> bool:
    widths = getattr(config.model, "encoder_hidden_size_list", ())
    of_signals = [max(each.encoder_hidden_size_list) for each in config.signals.values()]
    is_wide = max(widths, default=0) >= WIDE_LAYER or max(of_signals, default=0) >= WIDE_SIGNAL
    return bool(getattr(config.model, "kernel_size", None)) or is_wide


def prepare_for_a_large_network(threads: int) -> None:
    torch.set_num_threads(threads)
    _hold_freed_memory(True)


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Whatever a run sets for the whole process is put back, for the program that called it."""
    threads = torch.get_num_threads()
    randomness = global_randomness()
    path = list(sys.path)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        restore_global_randomness(randomness)
        sys.path[:] = path
        _hold_freed_memory(False)


def _hold_freed_memory(holds: bool) -> None:
    """By default each large activation goes back to the system when it is freed.

    Faulting its pages in again takes a third of a CNN's step.
    """
    global _holds_freed_memory
    if holds != _holds_freed_memory and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
        libc.mallopt(M_TRIM_THRESHOLD, 512 * MEGABYTE if holds else USUAL_TRIM_THRESHOLD)
        _holds_freed_memory = holds
