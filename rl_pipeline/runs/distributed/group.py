"""`Peers` over torch.distributed, with a clear end when one of them is lost."""

import faulthandler
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from time import monotonic, perf_counter, sleep
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rl_pipeline.backends.peers import Peers, Value
from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.config.spreading import cannot_spread
from rl_pipeline.runs.distributed.collectives import gathered, patient_threads, total_of
from rl_pipeline.runs.distributed.meeting import POLL_SECONDS, Meeting

ROLL_CALL_SECONDS = 3.0  # for the processes that are left to say so
GRACE_SECONDS = 15.0  # beyond the timeout, so that those who wait for a hung process speak first
STANDARD_ERROR = 2

Result = TypeVar("Result")


class _Lost(Exception):
    """A message did not get through."""


class Group(Peers):
    """The processes of a `Meeting`. They can talk only while they are `connected`."""

    def __init__(self, meeting: Meeting) -> None:
        self.meeting = meeting
        self.rank = meeting.launch.rank
        self.size = meeting.launch.size
        self._timeout = 0.0
        self._is_watched = False  # for a hang
        self._last_progress = -math.inf
        self._has_lost_touch = False
        self._on_gpus: Any = None  # NCCL's group, where that can be used
        self.heard_of_ctrl_c = False  # on another machine; see `share_ctrl_c`

    def refuse(self, what: str) -> None:
        """Raises, unless this is the only process."""
        if self.size > 1:
            raise cannot_spread(what)

    @contextmanager
    def connected(self, timeout: float, wants_to_stop: Callable[[], bool]) -> Iterator[None]:
        """However the block ends, the other processes hear of it, or give up after `timeout`."""
        self._timeout = timeout
        try:
            self._wait_for_everyone(wants_to_stop)
            self._is_watched = True
            self._call(self._connect)
            yield
        except _Lost as lost:
            self._has_lost_touch = True
            self._disconnect()
            raise self._explain(lost) from None
        except BaseException as error:
            self.report(error)
            raise
        finally:
            self._disconnect()

    def compare_notes(self, device: torch.device, facts: dict[str, str]) -> None:
        """Refuse processes that differ in any of these facts, and choose how gradients travel."""
        gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
        notes, gpus = zip(*self.gather((facts | {"device": device.type}, gpu)), strict=True)
        for rank, theirs in enumerate(notes):
            for name in theirs:
                if theirs[name] != notes[0].get(name):
                    raise UserError(
                        f"The {name} is {theirs[name]} in {self.meeting.name_of(rank)}, but"
                        f" {notes[0].get(name)} in process 0. It must be the same in all of them."
                    )
        # NCCL refuses processes that share a GPU. Gloo takes a GPU's tensors too, through the CPU.
        if gpu is not None and len(set(gpus)) == self.size and dist.is_nccl_available():
            timeout = timedelta(seconds=self._timeout)
            self._on_gpus = self._call(dist.new_group, backend="nccl", timeout=timeout)

    def gather(self, value: Value) -> list[Value]:
        return self._call(gathered, value)

    def broadcast(self, value: Value) -> Value:
        values = [value]
        self._call(dist.broadcast_object_list, values, src=0)
        return values[0]

    def sum(self, tensor: Tensor) -> Tensor:
        if not tensor.is_cuda:
            return self._call(total_of, tensor.cpu()).to(tensor.device)
        self._call(dist.all_reduce, tensor, group=self._on_gpus)
        return tensor

    def note_progress(self) -> None:
        """A process that hangs prints where, and exits. The others may have no way to end it."""
        if self._is_watched and monotonic() - self._last_progress > 1:
            self._last_progress = monotonic()
            limit = self._timeout + GRACE_SECONDS
            faulthandler.dump_traceback_later(limit, file=STANDARD_ERROR, exit=True)

    def report(self, error: BaseException | None) -> None:
        """Leave word of why this process goes, unless another has gone first."""
        if self._has_lost_touch:
            return
        ending = {"rank": self.rank, "kind": type(error).__name__, "message": str(error)}
        if isinstance(error, KeyboardInterrupt):
            ending["kind"] = KeyboardInterrupt.__name__
        _briefly(lambda: self.meeting.post("ending", ending), ROLL_CALL_SECONDS)

    def reported_error(self) -> BaseException | None:
        """What to raise here because of another process's `report`."""
        ending = self.meeting.read("ending")
        if ending is None or ending["kind"] == type(None).__name__:
            return None
        if ending["kind"] == KeyboardInterrupt.__name__:
            return KeyboardInterrupt()
        kind = FloatingPointError if ending["kind"] == FloatingPointError.__name__ else RunFailure
        name = self.meeting.name_of(ending["rank"])
        return kind(f"The run ends, since {name} failed with {ending['kind']}: {ending['message']}")

    def share_ctrl_c(self, was_pressed_here: bool) -> None:
        """Another machine's torchrun would take the end for a failure, and restart us."""
        if was_pressed_here:
            _briefly(lambda: self.meeting.post("ctrl_c", True), ROLL_CALL_SECONDS)
        elif self.meeting.launch.can_restart:
            was_pressed = _briefly(lambda: self.meeting.read("ctrl_c"), ROLL_CALL_SECONDS)
            self.heard_of_ctrl_c = bool(was_pressed)

    def _wait_for_everyone(self, wants_to_stop: Callable[[], bool]) -> None:
        """Before connecting, which can neither be interrupted nor notice that one has left."""
        meeting = self.meeting

        def are_all_ready() -> bool:
            if wants_to_stop():
                raise KeyboardInterrupt
            if error := self.reported_error():
                raise error
            return all(meeting.read(f"ready/{rank}") for rank in range(self.size))

        meeting.post(f"ready/{self.rank}", True)
        meeting.wait_until(are_all_ready, "the other processes to be ready", self._timeout)

    def _connect(self) -> None:
        timeout = timedelta(seconds=self._timeout)
        store = self.meeting.store
        with patient_threads():
            dist.init_process_group("gloo", None, timeout, self.size, self.rank, store)

    def _disconnect(self) -> None:
        """Which ends the wait of any process that is waiting for this one."""
        self._on_gpus = None
        if dist.is_initialized():
            dist.destroy_process_group()  # which may itself hang on a GPU, and so is watched
        self._is_watched = False
        faulthandler.cancel_dump_traceback_later()

    def _call(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        self.note_progress()
        started = perf_counter()
        failure = None
        try:
            result = function(*arguments, **options)
        except RuntimeError as error:
            failure = str(error)  # and not its traceback, which would keep the connections open
        if failure is not None:
            raise _Lost(failure)
        self.seconds += perf_counter() - started
        self.note_progress()
        return result

    def _explain(self, lost: _Lost) -> BaseException:
        found = _briefly(lambda: self._roll_call(lost), 2 * ROLL_CALL_SECONDS)
        return found or self._failure("the other processes", lost)

    def _roll_call(self, lost: _Lost) -> BaseException | None:
        meeting = self.meeting
        meeting.post(f"present/{self.rank}", True)
        deadline = monotonic() + ROLL_CALL_SECONDS
        while (reported := self.reported_error()) is None and monotonic() < deadline:
            sleep(POLL_SECONDS)
        absent = [rank for rank in range(self.size) if not meeting.read(f"present/{rank}")]
        if reported or not absent:
            return reported
        return self._failure(" and ".join(map(meeting.name_of, absent)), lost)

    def _failure(self, whom: str, lost: _Lost) -> RunFailure:
        return RunFailure(
            f"Process {self.rank} lost touch with {whom}. A process has died, a link is down, or a"
            f" wait was longer than distributed.timeout={self._timeout:g}.\nPyTorch says: {lost}"
        )


def _briefly(ask_the_store: Callable[[], Result], seconds: float) -> Result | None:
    """None if the store is gone, or is beyond a link that is down."""
    results = []

    def ask() -> None:
        with suppress(dist.DistError):
            results.append(ask_the_store())

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(seconds)
    return results[0] if results else None
