"""Sums and gathers over Gloo. Small ones take two hops, however many processes there are.

Gloo's own `all_reduce` and `all_gather` go round a ring, so their delay grows with each process.
"""

import math
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

LARGE = 500_000  # numbers; beyond that copying costs more than hops, and the ring copies less


def total_of(tensor: Tensor) -> Tensor:
    """Each process adds up one piece, and sends that to all. So all get the very same numbers."""
    processes = dist.get_world_size()
    size = tensor.numel()
    if size > LARGE:
        dist.all_reduce(tensor)
        return tensor
    pieces = tensor.new_zeros(processes, math.ceil(size / processes))
    pieces.view(-1)[:size] = tensor.flatten()
    received = torch.empty_like(pieces)
    dist.all_to_all_single(received, pieces)
    dist.all_to_all_single(pieces, received.sum(dim=0).repeat(processes, 1))
    return pieces.view(-1)[:size].view(tensor.shape)


def gathered(value: Any) -> list[Any]:
    """Every process's value, by rank."""
    processes = dist.get_world_size()
    own = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
    lengths = torch.empty(processes, dtype=torch.int64)
    dist.all_to_all_single(lengths, torch.full_like(lengths, len(own)))
    sizes = lengths.tolist()
    received = own.new_empty(sum(sizes))
    dist.all_to_all_single(received, own.repeat(processes), sizes, [len(own)] * processes)
    return [pickle.loads(each.numpy().data) for each in received.split(sizes)]


@contextmanager
def patient_threads() -> Iterator[None]:
    """Threads that are started in the block do not push a running one off its core when they wake.

    One of Gloo's spins on a lock that another holds, which on busy cores costs milliseconds a hop.
    """
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):  # a sandbox may forbid it, which costs only speed
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
