"""Setting this process up for the size of a run's network."""

import ctypes
import platform

import torch

from rl_pipeline.config.limits import MEGABYTE, usable_cores
from rl_pipeline.config.schema import Config

WIDE_LAYER = 512
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def prepare_process(config: Config) -> int:
    """Gives the threads that the run may keep busy. PyTorch gets them only where they pay."""
    threads = config.threads or usable_cores()
    widths = getattr(config.model, "encoder_hidden_size_list", ())
    is_large = getattr(config.model, "kernel_size", None) or max(widths, default=0) >= WIDE_LAYER
    torch.set_num_threads(threads if config.threads or is_large else 1)
    if is_large and platform.libc_ver()[0] == "glibc":
        # By default each large activation goes back to the system when it is freed, and faulting
        # its pages in again takes a third of a CNN's step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
        libc.mallopt(M_TRIM_THRESHOLD, 512 * MEGABYTE)
    return threads
