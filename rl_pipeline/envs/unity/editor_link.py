"""The server that the Unity Editor talks to, which lasts through any number of presses of Play."""

import threading
from collections.abc import Callable

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.unity import ports
from rl_pipeline.envs.unity.link import (
    GOODBYE,
    BusyPortError,
    Call,
    GrpcLink,
    goodbye_from,
    is_handshake,
)
from rl_pipeline.envs.unity.package import UnityMessage

WATCH_SECONDS = 0.5
LONGEST_HANDSHAKE = 1024  # bytes; longer messages need not be parsed to be told from one


class EditorLink(GrpcLink):
    """A link that delivers the calls of the latest Play only, and a goodbye if that one vanishes.

    Unity says goodbye on Stop, but not when it crashes or reloads its scripts.
    """

    def __init__(self, port: int, deliver: Callable[[Call], None]) -> None:
        self._last_call: Call | None = None
        self._peer = ""  # the address that it came from
        self._former_peers: set[str] = set()
        self._closed = threading.Event()
        try:
            super().__init__(port, deliver)
        except BusyPortError:
            raise UserError(_explain_busy(port)) from None
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        super().close()

    def _on_call(self, call: Call, peer: str) -> None:
        if len(call.data) <= LONGEST_HANDSHAKE and is_handshake(UnityMessage.FromString(call.data)):
            if self._last_call is not None:
                self._last_call.answer(GOODBYE)
            self._former_peers.add(self._peer)
            self._former_peers.discard(peer)
        elif peer in self._former_peers:  # such as a second Editor, which had been paused
            call.answer(GOODBYE)
            return
        self._peer = peer
        self._last_call = None if call.data == GOODBYE else call
        self._deliver(call)

    def _on_hang_up(self, call: Call) -> None:
        if call is self._last_call:
            self._last_call = None
            self._deliver(goodbye_from(self))

    def _watch(self) -> None:
        """Between calls gRPC reports nothing. A paused Editor keeps its connection open."""
        previous = None
        while not self._closed.wait(WATCH_SECONDS):
            with self._lock:
                call = self._last_call
                caller_port = self._peer.rpartition(":")[2]
            is_silent = call is previous
            previous = call
            if call and is_silent and ports.has_hung_up(self.port, int(caller_port)):
                with self._lock:
                    self._on_hang_up(call)


def _explain_busy(port: int) -> str:
    holder = ports.holder_of(port)
    return (
        f"Port {port} is in use{f' by {holder}' if holder else ', or reserved by the system'}."
        " The usual cause is another trainer, or mlagents-learn, that is still running: stop it."
        " Or choose another port, and set it both as env.port and in Unity, under"
        " Edit > Project Settings > ML-Agents > Editor Training Port."
    )
