"""Holding the Editor for a whole sweep, so that its jobs take turns on one press of Play.

Unity waits for each answer with no deadline. So between two jobs the relay leaves the Editor's last
call unanswered, and plays the handshake again for the next job. That job's first instruction is a
reset with its own settings, and it goes to the Editor as the answer to the waiting call.
"""

import json
import socket
import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rl_pipeline.envs.unity.editor_link import EditorLink
from rl_pipeline.envs.unity.link import GOODBYE, Call, is_handshake
from rl_pipeline.envs.unity.package import GO_ON, UnityMessage
from rl_pipeline.envs.unity.ports import IPV4_LOOPBACK
from rl_pipeline.envs.unity.relay_link import Frame, Kind, Setup, Wire

READY = UnityMessage(header={"status": GO_ON}).SerializeToString()  # a handshake's second call
NO_CALL = 0  # the number of a frame whose answer goes to nobody
POLL_SECONDS = 0.05


@dataclass(eq=False)
class _Job:
    """A job that has, or waits for, its turn."""

    wire: Wire
    setup: Setup
    has_editor: bool = False  # whether the Editor's calls go to it


@dataclass
class _Play:
    """What is known of the game, from a handshake until it stops."""

    introduction: Any  # its handshake, with the behaviours added: Unity describes each only once
    setup: Setup | None = None  # of the last job that gave it an instruction


class Relay:
    """A server for the Editor, which passes its calls to one job at a time."""

    def __init__(self, editor_port: int, say: Callable[[str], None]) -> None:
        self._editor_port = editor_port
        self._say = say
        self._lock = threading.Lock()  # the Editor and each job call us from threads of their own
        self._jobs: list[_Job] = []  # the first has its turn
        self._play: _Play | None = None
        self._call: Call | None = None  # the Editor's, until it is answered
        self._call_number = NO_CALL
        self._link = EditorLink(editor_port, self._on_call)
        self._server = socketserver.ThreadingTCPServer((IPV4_LOOPBACK, 0), self._serve)
        self._server.daemon_threads = True
        self.port: int = self._server.server_address[1]  # for the jobs
        threading.Thread(
            target=self._server.serve_forever, args=[POLL_SECONDS], daemon=True
        ).start()

    def close(self) -> None:
        """Tells the Editor to stop."""
        self._link.close()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, connection: socket.socket, *_: Any) -> Any:
        """Runs in a thread of its own for each job, until the job's env is closed."""
        wire = Wire(connection)
        frames = wire.frames()
        joining = next(frames, None)
        if joining is None:
            return
        job = _Job(wire, Setup(*json.loads(joining.data)))
        with self._lock:
            self._jobs.append(job)
            if job is self._jobs[0]:
                self._begin_turn()
        try:
            for frame in frames:
                with self._lock:
                    self._on_frame(job, frame)
        finally:
            with self._lock:
                had_turn = job is self._jobs[0]
                self._jobs.remove(job)
                if had_turn:
                    self._begin_turn()

    def _on_frame(self, job: _Job, frame: Frame) -> None:
        if frame.kind is Kind.NOTICE:
            self._say(frame.data.decode())
        elif self._play is not None and frame.number == self._call_number:
            self._play.setup = job.setup
            self._answer(frame.data)

    def _on_call(self, call: Call) -> None:
        message = UnityMessage.FromString(call.data)
        with self._lock:
            if is_handshake(message):
                self._play = _Play(message)
            elif self._play is None:  # from a game that we have no handshake of
                call.answer(GOODBYE)
                return
            elif message.header.status != GO_ON:
                call.answer(GOODBYE)
                self._play = None
            elif behaviours := message.unity_output.rl_initialization_output.brain_parameters:
                known = self._play.introduction.unity_output.rl_initialization_output
                known.brain_parameters.extend(behaviours)
            self._call = call if self._play else None
            self._call_number += 1
            if self._jobs and self._jobs[0].has_editor:
                self._jobs[0].wire.send(Frame(Kind.CALL, call.data, self._call_number))
            else:
                self._begin_turn()

    def _begin_turn(self) -> None:
        """Give the Editor to the first job, if both are ready."""
        if not self._jobs:
            return
        job = self._jobs[0]
        if self._play is None:
            self._say(f"Listening on port {self._editor_port}. Now press Play in the Unity Editor.")
        elif self._call is None:
            return  # the game is in mid-step or paused, and its next call brings us back here
        elif self._play.setup is None:  # so the waiting call is the handshake itself
            job.has_editor = True
            job.wire.send(Frame(Kind.CALL, self._call.data, self._call_number))
        elif conflicts := job.setup.conflicts_with(self._play.setup):
            self._answer(GOODBYE)
            self._say(
                f"The next job differs in {', '.join(conflicts)}, so the game must start afresh."
                " Press Play again in the Unity Editor."
            )
        else:
            job.has_editor = True
            job.wire.send(Frame(Kind.CALL, self._play.introduction.SerializeToString(), NO_CALL))
            job.wire.send(Frame(Kind.CALL, READY, self._call_number))

    def _answer(self, data: bytes) -> None:
        if self._call is not None:
            self._call.answer(data)
            self._call = None
        if data == GOODBYE:
            self._play = None
