"""Running a stand-in Editor beside the trainer that is being tested."""

import socket
import struct
import threading
from concurrent.futures import Future

import psutil
import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def _lists_connections():
    with socket.create_server(("127.0.0.1", 0)):
        return bool(psutil.Process().net_connections())


sees_connections = pytest.mark.skipif(
    not _lists_connections(), reason="this system, like Wine, does not list connections"
)


def meanwhile(function, *arguments, **keywords):
    """Calls it in a thread, and gives a function that waits for its result."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return lambda: future.result(timeout=120)


def user(editor, *plays):
    """Has the Editor make these plays in turn, and gives a function that says how each ended."""
    return meanwhile(lambda: [editor.play(**play) for play in plays])


def parameter(name, value):
    """As it is written on its side channel."""
    return struct.pack(f"<i{len(name)}sif", len(name), name.encode(), 0, value)


def time_scale(value):
    return struct.pack("<if", 2, value)
