"""What the system can tell us of a TCP port: whether it is free, and who is on it."""

import errno
import socket
from typing import Any

import psutil

IPV4_LOOPBACK = "127.0.0.1"
IPV6_LOOPBACK = "::1"
# A listener on any of these would get calls that are meant for "localhost".
LOCAL_ADDRESSES = (IPV4_LOOPBACK, IPV6_LOOPBACK, f"::ffff:{IPV4_LOOPBACK}", "0.0.0.0", "::")
LAST_PORT = 65_535


def is_free(port: int) -> bool:
    """Whether we can listen on it, and nobody else does."""
    if port > LAST_PORT or listening_error(IPV4_LOOPBACK, port):
        return False
    error = listening_error(IPV6_LOOPBACK, port)  # any other error means that there is no IPv6
    if error and error.errno == errno.EADDRINUSE:
        return False
    # Windows lets us have loopback while another program listens on every address.
    return not _listeners(port)


def listening_error(address: str, port: int) -> OSError | None:
    """What a trial of listening there raises."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        return error
    return None


def holder_of(port: int) -> str | None:
    """The process that listens on it, as in "python (process 1234)", if the system will say."""
    for listener in _listeners(port):
        if listener.pid:
            try:
                return f"{psutil.Process(listener.pid).name()} (process {listener.pid})"
            except (psutil.Error, OSError):  # another user's, or one that has just ended
                return f"process {listener.pid}"
    return None


def has_hung_up(port: int, caller_port: int) -> bool:
    """Whether a connection to a port of our own is known to be closed."""
    try:
        connections = psutil.Process().net_connections("tcp")
    except (psutil.Error, OSError):
        return False
    ours = [each for each in connections if each.laddr and each.laddr.port == port]
    if not any(each.status == psutil.CONN_LISTEN for each in ours):
        return False  # a list that lacks even our listener proves nothing
    return not any(each.raddr and each.raddr.port == caller_port for each in ours)


def _listeners(port: int) -> list[Any]:
    try:
        connections = psutil.net_connections("tcp")
    except (psutil.Error, OSError):  # macOS shows this list to root alone
        return []
    return [
        each
        for each in connections
        if each.status == psutil.CONN_LISTEN
        and each.laddr
        and each.laddr.port == port
        and each.laddr.ip in LOCAL_ADDRESSES
    ]
