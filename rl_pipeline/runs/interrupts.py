"""Turning Ctrl-C and SIGTERM into a request to stop between updates."""

import signal
import threading
from typing import Any, Self

from rl_pipeline.runs.terminal import warn


class StopRequest:
    """The first signal asks; a second one interrupts at once."""

    def __init__(self) -> None:
        self._requested = False
        self._is_patient = True
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # the only one that gets signals
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def __call__(self) -> bool:
        return self._requested

    def act_at_once(self) -> None:
        """From now on there is no update to protect."""
        if self._requested:  # it came too late for the loop to see, but a sweep must still end
            raise KeyboardInterrupt
        self._is_patient = False

    def _handle(self, *signal_and_frame: object) -> None:
        if self._requested or not self._is_patient:
            raise KeyboardInterrupt
        self._requested = True
        # Not printed from here, since the signal may have arrived in the middle of another print.
        message = "Stopping after this update, to save it. Press Ctrl-C again to quit at once."
        threading.Thread(target=warn, args=(message,)).start()
