"""The gRPC server that one player talks to. Unity calls; our reply is its next instruction."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from rl_pipeline.envs.unity import ports
from rl_pipeline.envs.unity.package import SERVICE, STOP, UnityMessage
from rl_pipeline.envs.unity.server import Request, Server

GOODBYE = UnityMessage(header={"status": STOP}).SerializeToString()  # the same from either side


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
        self._open_calls: dict[Request, Call] = {}
        self._is_closing = False
        self._server = Server(f"/{SERVICE}/Exchange", self._on_request, self._on_end)
        self.port = self._listen(port)
        self._server.start()

    def say_goodbye(self) -> None:
        """Answer the open call, or the next one, by telling the player to quit."""
        with self._lock:
            self._is_closing = True
            for call in self._open_calls.values():
                call.answer(GOODBYE)

    def close(self) -> None:
        self.say_goodbye()
        self._server.close()

    def _listen(self, port: int | None) -> int:
        """On loopback only. Unity dials "localhost", which may mean either family."""
        if port and not ports.is_free(port):
            raise BusyPortError(port)
        bound = self._server.listen(f"{ports.IPV4_LOOPBACK}:{port or 0}")
        if not bound:  # it was taken just after we looked
            raise BusyPortError(port)
        if not ports.listening_error(ports.IPV6_LOOPBACK, bound):
            self._server.listen(f"[{ports.IPV6_LOOPBACK}]:{bound}")
        return bound

    def _on_request(self, request: Request) -> None:
        call = Call(self, request.data, request.answer)
        with self._lock:
            if self._is_closing or request.data == GOODBYE:  # Unity freezes until that is answered
                call.answer(GOODBYE)
            if not self._is_closing:
                self._on_call(call, request.peer)
                self._open_calls[request] = call

    def _on_end(self, request: Request, has_hung_up: bool) -> None:
        with self._lock:
            call = self._open_calls.pop(request, None)
            if call is not None and has_hung_up:
                self._on_hang_up(call)

    def _on_call(self, call: Call, peer: str) -> None:
        self._deliver(call)

    def _on_hang_up(self, call: Call) -> None:
        """The caller has gone. If it is a build, its process tells better how it ended."""
