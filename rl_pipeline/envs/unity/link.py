"""The gRPC server that one player talks to. Unity calls; our reply is its next instruction."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

import grpc

from rl_pipeline.envs.unity import ports
from rl_pipeline.envs.unity.package import SERVICE, STOP, UnityMessage

WORKERS = 2  # the second takes a call from an Editor that has been stopped and started again
GOODBYE = UnityMessage(header={"status": STOP}).SerializeToString()  # the same from either side
# gRPC would refuse a large message without our hearing of it, so Player checks the size instead.
NO_SIZE_LIMIT = [(f"grpc.max_{way}_message_length", -1) for way in ("receive", "send")]


class Link(Protocol):
    """A way for a player's calls to reach us."""

    def say_goodbye(self) -> None:
        """We will answer no more calls."""

    def close(self) -> None: ...


@dataclass(eq=False, slots=True)
class Call:
    """One message from a player, which stands still until it is answered."""

    link: Link
    data: bytes
    answer: Callable[[bytes], None]  # only the first answer counts, and it reaches no later call


class BusyPortError(OSError):
    """The port that was asked for cannot be listened on."""


def goodbye_from(link: Link) -> Call:
    """Stands for the goodbye of a player that has gone without one."""
    return Call(link, GOODBYE, answer=lambda reply: None)


def is_handshake(message: Any) -> bool:
    """Whether it is a game's first. Later ones introduce behaviours, but only beside records."""
    output = message.unity_output
    return bool(output.HasField("rl_initialization_output") and not output.HasField("rl_output"))


class GrpcLink:
    """A gRPC server for one player, which passes its calls to our own thread."""

    def __init__(self, port: int | None, deliver: Callable[[Call], None]) -> None:
        """With no port the system picks a free one, so that parallel jobs cannot clash."""
        self._deliver = deliver
        self._lock = threading.Lock()
        self._open_calls: set[Call] = set()
        self._is_closing = False
        self._threads = ThreadPoolExecutor(WORKERS)
        handler: Any = {"Exchange": grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(SERVICE, handler)],
            options=[*NO_SIZE_LIMIT, ("grpc.so_reuseport", 0)],
        )
        self.port = self._listen(port)
        self._server.start()

    def say_goodbye(self) -> None:
        """Answer the open call, or the next one, by telling the player to quit."""
        with self._lock:
            self._is_closing = True
            for call in self._open_calls:
                call.answer(GOODBYE)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(grace=1.0).wait()
        self._threads.shutdown()

    def _listen(self, port: int | None) -> int:
        """On loopback only. Unity dials "localhost", which may mean either family."""
        if port and not ports.is_free(port):
            raise BusyPortError(port)
        try:
            port = self._server.add_insecure_port(f"{ports.IPV4_LOOPBACK}:{port or 0}")
        except RuntimeError as error:  # it was taken just after we looked
            raise BusyPortError(port) from error
        if not ports.listening_error(ports.IPV6_LOOPBACK, port):
            self._server.add_insecure_port(f"[{ports.IPV6_LOOPBACK}]:{port}")
        return port

    def _exchange(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        """Runs in a gRPC thread, for as long as the call is open."""
        answers: SimpleQueue[bytes] = SimpleQueue()
        call = Call(self, request, answers.put)
        release = partial(call.answer, GOODBYE)
        # Unity freezes until its goodbye is answered, and a call that has died needs no thread.
        if request == GOODBYE or not context.add_callback(release):
            release()
        with self._lock:
            if self._is_closing:
                return GOODBYE
            self._on_call(call, context)
            self._open_calls.add(call)
        answer = answers.get()
        with self._lock:
            self._open_calls.remove(call)
            if not context.is_active():
                self._on_hang_up(call)
        return answer

    def _on_call(self, call: Call, context: grpc.ServicerContext) -> None:
        self._deliver(call)

    def _on_hang_up(self, call: Call) -> None:
        """The caller has gone. If it is a build, its process tells better how it ended."""
