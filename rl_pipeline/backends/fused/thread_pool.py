"""A thread pool with less latency than ThreadPoolExecutor, for work that takes microseconds."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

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
        if shards == 1:
            task(0)
            return
        threads = min(self.size, shards)
        for thread in range(1, threads):
            self._tasks.put((task, range(thread, shards, threads)))
        for shard in range(0, shards, threads):
            task(shard)
        for _ in range(1, threads):
            if error := self._results.get():
                raise error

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
