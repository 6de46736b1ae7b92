"""The gRPC server that one player talks to. Unity calls; our reply is its next instruction."""

import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import grpc

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.unity.package import SERVICE, STOP, UnityMessage

WORKERS = 2  # the second takes a call from an Editor that has been stopped and started again
GOODBYE = UnityMessage(header={"status": STOP}).SerializeToString()
# gRPC would refuse a large message without our hearing of it, so Player checks the size instead.
NO_SIZE_LIMIT = [(f"grpc.max_{way}_message_length", -1) for way in ("receive", "send")]


class Link:
    """A gRPC server for one player, which passes its messages to and from our own thread."""

    def __init__(self, port: int | None, deliver: Callable[[bytes], None]) -> None:
        """With no port the system picks a free one, so that parallel jobs cannot clash."""
        self._deliver = deliver
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._closing = False
        self._threads = ThreadPoolExecutor(WORKERS)
        handler: Any = {"Exchange": grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(SERVICE, handler)],
            options=[*NO_SIZE_LIMIT, ("grpc.so_reuseport", 0)],
        )
        if port and not _can_listen(socket.AF_INET, "127.0.0.1", port):
            raise UserError(
                f"Port {port} is in use, perhaps by another trainer. Stop that, or set env.port."
            )
        # Loopback only. Unity dials "localhost", which may mean either family.
        self.port: int = self._server.add_insecure_port(f"127.0.0.1:{port or 0}")
        if _can_listen(socket.AF_INET6, "::1", self.port):
            self._server.add_insecure_port(f"[::1]:{self.port}")
        self._server.start()

    def reply(self, message: bytes) -> None:
        self._replies.put(message)

    def say_goodbye(self) -> None:
        """Answer the open call, or the next one, by telling the player to quit."""
        self._closing = True
        for _ in range(WORKERS):
            self._replies.put(GOODBYE)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(grace=1.0).wait()
        self._threads.shutdown()

    def _exchange(self, request: bytes, context: object) -> bytes:
        if self._closing:
            return GOODBYE
        self._deliver(request)
        return self._replies.get()


def _can_listen(family: socket.AddressFamily, host: str, port: int) -> bool:
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True
