"""A thread pool with less latency than ThreadPoolExecutor, for work that takes microseconds."""

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[int, int], None]  # is given the number of a shard, and that of its thread
Outcomes = SimpleQueue[BaseException | None]  # one for each shard that a helper has run


class ThreadPool:
    """Runs the shards of a task in parallel. The caller's thread is the pool's number 0.

    Idle threads sleep, so jobs side by side lose nothing to them. Each takes the next shard when
    it is free, so nothing waits for a thread that is slow to wake.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._jobs: SimpleQueue[tuple[Task, Iterator[int], Outcomes] | None] = SimpleQueue()
        for thread in range(1, size):
            threading.Thread(target=self._help, args=[thread], daemon=True).start()

    def run(self, task: Task, shards: int) -> None:
        """Call the task once for each shard, and wait for them all."""
        if shards == 1:
            task(0, 0)
            return
        waiting = iter(range(shards))  # Python's lock hands each number to only one thread
        outcomes: Outcomes = SimpleQueue()
        for _ in range(min(self.size, shards) - 1):
            self._jobs.put((task, waiting, outcomes))
        try:
            for shard in waiting:
                shards -= 1
                task(shard, 0)
        finally:  # after an error, no more shards start, and those under way are waited for
            shards -= len(list(waiting))
            errors = [outcomes.get() for _ in range(shards)]
        for error in filter(None, errors):
            raise error

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: dict[int, Result] = {}

        def task(index: int, thread: int) -> None:
            results[index] = function(items[index])

        self.run(task, len(items))
        return [results[index] for index in range(len(items))]

    def close(self) -> None:
        for _ in range(self.size - 1):
            self._jobs.put(None)

    def _help(self, thread: int) -> None:
        for task, waiting, outcomes in iter(self._jobs.get, None):
            for shard in waiting:
                try:
                    task(shard, thread)
                except BaseException as error:
                    outcomes.put(error)
                else:
                    outcomes.put(None)


NO_THREADS = ThreadPool(1)  # which does everything in the caller's
