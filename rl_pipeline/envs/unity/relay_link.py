"""A sweep job's link to the Editor, by way of the sweep's relay, and the frames that it carries."""

import json
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import NamedTuple, Self

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.envs.host import EnvStopped
from rl_pipeline.envs.unity.link import Call, goodbye_from
from rl_pipeline.envs.unity.ports import IPV4_LOOPBACK

RELAY_VARIABLE = "RL_PIPELINE_EDITOR_RELAY"  # in a job's environment: the relay's port
HEADER = struct.Struct("<BQI")  # a frame's kind, its call's number, and the length of its data


class Kind(IntEnum):
    """What a frame holds."""

    JOIN = 0  # from a job, first: its `Setup`
    CALL = 1  # to a job: a message of the Editor's
    ANSWER = 2  # from a job: its answer to the call of that number
    NOTICE = 3  # from a job: a line for the sweep's terminal


class Frame(NamedTuple):
    """One message between a job and the relay."""

    kind: Kind
    data: bytes
    number: int = 0


class Setup(NamedTuple):
    """What a job tells the game that cannot be taken back without a new press of Play."""

    read_at_start: dict[str, str]  # by key
    parameters: list[str]  # their names: a parameter can be changed, but never unset

    @classmethod
    def of(cls, settings: PlayerSettings, read_at_start: Mapping[str, object]) -> Self:
        values = {"env.num_areas": settings.num_areas, **read_at_start}
        return cls({key: repr(value) for key, value in values.items()}, list(settings.parameters))

    def conflicts_with(self, earlier: Self) -> list[str]:
        """The keys that keep this job from taking over a game that `earlier` set up."""
        values = self.read_at_start | earlier.read_at_start
        changed = [k for k in values if self.read_at_start.get(k) != earlier.read_at_start.get(k)]
        unset = [name for name in earlier.parameters if name not in self.parameters]
        return changed + [f"env.parameters.{name}" for name in unset]


class Wire:
    """A socket that carries frames. If the other end has gone, `frames` is what shows it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection

    def send(self, frame: Frame) -> None:
        with suppress(ConnectionError):
            self._socket.sendall(
                HEADER.pack(frame.kind, frame.number, len(frame.data)) + frame.data
            )

    def frames(self) -> Iterator[Frame]:
        """Until either end hangs up."""
        with suppress(ConnectionError), self._socket.makefile("rb") as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                kind, number, length = HEADER.unpack(header)
                data = stream.read(length)
                if len(data) == length:
                    yield Frame(Kind(kind), data, number)

    def hang_up(self) -> None:
        """The other end reads what is left, and then hangs up too."""
        with suppress(OSError):  # the other end was first
            self._socket.shutdown(socket.SHUT_WR)


class RelayLink:
    """A `Link` on which the Editor's calls come from the relay, starting with a handshake."""

    def __init__(self, port: int, setup: Setup, deliver: Callable[[Call], None]) -> None:
        self._deliver = deliver
        try:
            self._socket = socket.create_connection((IPV4_LOOPBACK, port))
        except ConnectionRefusedError as error:  # the sweep was killed while this job was loading
            raise EnvStopped from error
        self._wire = Wire(self._socket)
        self._wire.send(Frame(Kind.JOIN, json.dumps(setup).encode()))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def echo(self, line: str) -> None:
        """Show it in the sweep's own terminal."""
        self._wire.send(Frame(Kind.NOTICE, line.encode()))

    def say_goodbye(self) -> None:
        """To the relay only, which keeps the Editor for the next job."""
        self._wire.hang_up()

    def close(self) -> None:
        self.say_goodbye()
        self._reader.join()
        self._socket.close()

    def _read(self) -> None:
        for frame in self._wire.frames():
            self._deliver(Call(self, frame.data, partial(self._answer, frame.number)))
        self._deliver(goodbye_from(self))

    def _answer(self, number: int, data: bytes) -> None:
        self._wire.send(Frame(Kind.ANSWER, data, number))
