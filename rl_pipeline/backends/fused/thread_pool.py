"""Threads that share out lanes of work, with less delay than a ThreadPoolExecutor."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

Work = Callable[[int], None]  # is given a lane


class Crew:
    """The caller's thread is one of them. Idle ones sleep, so jobs side by side lose nothing."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._orders: SimpleQueue[tuple[Work, range] | None] = SimpleQueue()
        self._reports: SimpleQueue[BaseException | None] = SimpleQueue()
        for _ in range(size - 1):
            threading.Thread(target=self._serve, daemon=True).start()

    def run(self, work: Work, lanes: int) -> None:
        hands = min(self._size, lanes)
        for hand in range(1, hands):
            self._orders.put((work, range(hand, lanes, hands)))
        for lane in range(0, lanes, hands):
            work(lane)
        for _ in range(1, hands):
            if error := self._reports.get():
                raise error

    def close(self) -> None:
        for _ in range(self._size - 1):
            self._orders.put(None)

    def _serve(self) -> None:
        for work, lanes in iter(self._orders.get, None):
            try:
                for lane in lanes:
                    work(lane)
            except BaseException as error:
                self._reports.put(error)
            else:
                self._reports.put(None)
