"""The pool that shares out the fused backend's work and Unity's pictures."""

import threading
import time
from contextlib import closing

import pytest

from rl_pipeline.utils.thread_pool import ThreadPool


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_results_come_in_the_items_order(size, count):
    with closing(ThreadPool(size)) as pool:
        assert pool.map(str, range(count)) == list(map(str, range(count)))


def test_threads_that_run_together_have_numbers_of_their_own():
    together = threading.Barrier(3, timeout=60)
    numbers = set()
    with closing(ThreadPool(3)) as pool:
        pool.run(lambda shard, thread: (together.wait(), numbers.add(thread)), 3)
    assert numbers == {0, 1, 2}


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_any_thread_reaches_the_caller_and_no_later_task(failing):
    together = threading.Barrier(2, timeout=60)

    def task(shard, thread):
        together.wait()
        if thread == failing:
            raise ValueError("damaged")

    with closing(ThreadPool(2)) as pool:
        with pytest.raises(ValueError, match="damaged"):
            pool.run(task, 2)
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]


def test_no_shard_runs_on_after_the_caller_is_interrupted():
    together = threading.Barrier(2, timeout=60)
    started, finished = [], []

    def task(shard, thread):
        if shard < 2:
            together.wait()
        if thread == 0:
            raise KeyboardInterrupt
        started.append(shard)
        time.sleep(0.05)
        finished.append(shard)

    with closing(ThreadPool(2)) as pool, pytest.raises(KeyboardInterrupt):
        pool.run(task, 100)
    assert started == finished
    assert 0 < len(finished) < 99
