"""A thread pool with less latency than ThreadPoolExecutor, for work that takes microseconds."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[int], None]  # is given the number of a shard


class ThreadPool:
    """Runs the shards of a task in parallel. The caller's thread is one of the pool's.

    Idle threads sleep, so jobs side by side lose nothing to them.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._tasks: SimpleQueue[tuple[Task, range] | None] = SimpleQueue()
        self._results: SimpleQueue[BaseException | None] = SimpleQueue()
        for _ in range(size - 1):
            threading.Thread(target=self._work, daemon=True).start()

    def run(self, task: Task, shards: int) -> None:
        """Call the task once for each shard, and wait for them all.

        Shards that are a multiple of the pool's size apart never run at the same time.
        """
        threads = min(self.size, shards)
        if threads <= 1:
            for shard in range(shards):
                task(shard)
            return
        for thread in range(1, threads):
            self._tasks.put((task, range(thread, shards, threads)))
        try:
            for shard in range(0, shards, threads):
                task(shard)
        finally:  # or the next task would be given these results
            errors = [self._results.get() for _ in range(1, threads)]
        for error in filter(None, errors):
            raise error

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: dict[int, Result] = {}

        def task(index: int) -> None:
            results[index] = function(items[index])

        self.run(task, len(items))
        return [results[index] for index in range(len(items))]

    def close(self) -> None:
        for _ in range(self.size - 1):
            self._tasks.put(None)

    def _work(self) -> None:
        for task, shards in iter(self._tasks.get, None):
            try:
                for shard in shards:
                    task(shard)
            except BaseException as error:
                self._results.put(error)
            else:
                self._results.put(None)
