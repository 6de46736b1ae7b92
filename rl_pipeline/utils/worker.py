"""A thread for work that should not keep the game waiting."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

# A step of the game needs the interpreter's lock about ten times, and by default a busy thread
# keeps it for 5 ms each time.
SWITCH_SECONDS = 1e-4


@contextmanager
def worker_thread(name: str) -> Iterator[Executor]:
    """It runs its jobs in order. Leaving the block waits for all of them."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, SWITCH_SECONDS))
    try:
        with ThreadPoolExecutor(1, name) as executor:
            yield executor
    finally:
        sys.setswitchinterval(usual)
