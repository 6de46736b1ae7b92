"""Turning Ctrl-C and the signals that end a job into a request to stop between updates."""

import signal
import threading
from typing import Any, Self

from rl_pipeline.envs.host import STOP_SIGNALS
from rl_pipeline.runs.terminal import warn


class StopRequest:
    """A signal handler that notes a request to stop. Call it to ask whether there is one.

    A second Ctrl-C interrupts at once. Other repeats are ignored, since schedulers send several.
    """

    def __init__(self, message: str | None = "Stopping after this update, to save it.") -> None:
        self._message = message and f"{message} Press Ctrl-C again to quit at once."
        self.signals: set[int] = set()
        self._is_patient = True
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # the only one that gets signals
            for number in STOP_SIGNALS:
                if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def __call__(self) -> bool:
        return bool(self.signals)

    def act_at_once(self) -> None:
        """From now on there is no update to protect."""
        if self():  # it came too late for the loop to see, but a sweep must still end
            raise KeyboardInterrupt
        self._is_patient = False

    def _handle(self, number: int, frame: object) -> None:
        is_repeat = self()
        self.signals.add(number)
        if (is_repeat and number == signal.SIGINT) or not self._is_patient:
            raise KeyboardInterrupt
        if is_repeat or self._message is None:
            return
        # Not printed from here, since the signal may have arrived in the middle of another print.
        threading.Thread(target=warn, args=(self._message,)).start()
