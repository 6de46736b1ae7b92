"""A gRPC server for one method, whose requests may be answered later and from any thread.

It is built on grpcio's binding of its C core, which is not public, so pyproject.toml limits its
version. grpcio's own server keeps a thread for each open request, and with a fast game the
hand-overs between those threads take a sixth of a run.
"""

import logging
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

core: Any = import_module("grpc._cython.cygrpc")

# gRPC would refuse a large message without our hearing of it, so Player checks the size instead.
NO_SIZE_LIMIT = [(f"grpc.max_{way}_message_length", -1) for way in ("receive", "send")]
GRACE_SECONDS = 1.0  # for the last answers to go out
NO_FLAGS = 0

logger = logging.getLogger(__name__)


class Request:
    """One call of the method. Its caller waits until it is answered."""

    def __init__(self, call: Any) -> None:
        self.data = b""
        self.peer: str = call.peer().decode()  # the address that it came from
        self._call = call  # None once it can be answered no more
        self._lock = threading.Lock()

    def answer(self, data: bytes) -> None:
        """Only the first answer counts."""
        self._finish(core.StatusCode.ok, core.SendMessageOperation(data, NO_FLAGS))

    def refuse(self, code: int) -> None:
        self._finish(code)

    def forget(self) -> None:
        """The server cannot shut down while a call is held."""
        with self._lock:
            self._call = None

    def _finish(self, code: int, *message: Any) -> None:
        operations = (
            core.SendInitialMetadataOperation(None, NO_FLAGS),
            *message,
            core.SendStatusFromServerOperation(None, code, b"", NO_FLAGS),
        )
        with self._lock:
            if self._call is not None:
                self._call.start_server_batch(operations, None)
                self._call = None


class Server:
    """Calls `on_request` for each request, and later `on_end`, both in the server's own thread."""

    def __init__(
        self,
        method: str,
        on_request: Callable[[Request], None],
        on_end: Callable[[Request, bool], None],  # with whether its caller hung up
    ) -> None:
        self._method = method.encode()
        self._on_request = on_request
        self._on_end = on_end
        self._events = core.CompletionQueue()  # each is tagged with the function that handles it
        self._server = core.Server((*NO_SIZE_LIMIT, ("grpc.so_reuseport", 0)), False)
        self._server.register_completion_queue(self._events)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._lock = threading.Lock()
        self._is_closing = False
        self._due = 1  # what the thread must wait for: the shutdown, and each call's end

    def listen(self, address: str) -> int:
        """Gives the port, or 0 if it cannot be had."""
        return int(self._server.add_http2_port(address.encode()))

    def start(self) -> None:
        self._server.start()
        self._accept_another()
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            if self._is_closing:
                return
            self._is_closing = True
            self._server.shutdown(self._events, self._count_off)
        self._thread.join(GRACE_SECONDS)
        self._server.cancel_all_calls()
        self._thread.join()
        self._server.destroy()

    def _serve(self) -> None:
        while self._due:
            self._handle(self._events.poll())

    def _handle(self, event: Any) -> None:
        if event.tag is not None:
            event.tag(event)

    def _accept_another(self) -> None:
        with self._lock:
            if not self._is_closing:
                self._due += 1
                self._server.request_call(self._events, self._events, self._on_call)

    def _on_call(self, event: Any) -> None:
        if not event.success:  # the server is shutting down
            self._count_off(event)
            return
        is_known = event.call_details.method == self._method
        receive = (core.ReceiveMessageOperation(NO_FLAGS),)
        event.call.start_server_batch(receive, partial(self._on_message, event.call, is_known))
        self._accept_another()

    def _on_message(self, call: Any, is_known: bool, event: Any) -> None:
        request = Request(call)
        data = event.batch_operations[0].message()
        if data is None or not is_known:
            request.refuse(core.StatusCode.unimplemented)
        else:
            request.data = data
            try:
                self._on_request(request)
            except Exception:  # such as for a stranger's message, which must not end the server
                logger.exception(f"A message from {request.peer} could not be read.")
                request.refuse(core.StatusCode.unknown)
        await_end = (core.ReceiveCloseOnServerOperation(NO_FLAGS),)
        call.start_server_batch(await_end, partial(self._on_close, request))

    def _on_close(self, request: Request, event: Any) -> None:
        request.forget()
        self._count_off(event)
        try:
            self._on_end(request, event.batch_operations[0].cancelled())
        except Exception:  # without this thread, the server could never shut down
            logger.exception(f"The end of a call from {request.peer} could not be handled.")

    def _count_off(self, event: Any) -> None:
        self._due -= 1
