"""Standard output and error that cannot fail, so that printing never costs a run."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cached_property
from typing import Any, TextIO


class SafeStream:
    """Falls silent when its pipe or terminal has closed, or its disk is full."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream: Any = stream
        self._is_silent = stream is None  # as under pythonw.exe
        self.error: Exception | None = None

    def write(self, text: Any) -> int:
        try:
            self._call("write", text)
        except UnicodeEncodeError:  # a legacy code page
            encoding = getattr(self._stream, "encoding", None) or "ascii"
            self.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        self._call("flush")

    @cached_property
    def buffer(self) -> "SafeStream":
        return SafeStream(self._stream.buffer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _call(self, method: str, *arguments: Any) -> None:
        if self._is_silent:
            return
        try:
            getattr(self._stream, method)(*arguments)
        except UnicodeEncodeError:
            raise
        except (OSError, ValueError) as error:  # ValueError: the file was closed
            self._is_silent = True
            self.error = error

    def discard_the_rest(self) -> None:
        """In a process that is ours. Python would try its buffer again at exit, and fail there."""
        self.flush()
        if isinstance(self.error, OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextmanager
def safe_streams() -> Iterator[tuple[SafeStream, SafeStream]]:
    """They also serve whatever the user's env prints."""
    out: Any = SafeStream(sys.stdout)
    err: Any = SafeStream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        yield out, err
