"""Where a run's processes find each other, and leave word of why they went."""

import json
import secrets
import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from time import monotonic, sleep
from typing import Any

from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from rl_pipeline.config.errors import RunFailure
from rl_pipeline.runs.distributed.launch import Launch
from rl_pipeline.runs.terminal import say

START_SECONDS = 600  # for every process to appear, and again for process 0 to start the run
QUIET_SECONDS = 20  # of waiting, after which we say what for
POLL_SECONDS = 0.05


class Meeting:
    """Messages in PyTorch's key-value store, which torchrun or else process 0 serves.

    torchrun keeps its store when it restarts the processes, so each attempt has keys of its own.
    """

    def __init__(self, launch: Launch, words: Sequence[str]) -> None:
        """Returns once every process has come. `words` are this one's command line."""
        self.launch = launch
        self._hint = "To have each task train by itself, set WORLD_SIZE=1." * launch.is_srun
        host = f"[{launch.address}]" if ":" in launch.address else launch.address
        url = f"tcp://{host}:{launch.port}"
        timeout = timedelta(seconds=START_SECONDS)
        self._lasting, _, _ = next(rendezvous(url, launch.rank, launch.size, timeout=timeout))
        self._attempt = secrets.token_hex(8) if launch.rank == 0 else self._ask_for_the_attempt()
        self.store = PrefixStore(self._attempt, self._lasting)

        self.post(f"process/{launch.rank}", [socket.gethostname(), list(words)])
        self.wait_until(self._has_everyone_come, f"all {launch.size} processes to start")
        introductions = [self.read(f"process/{rank}") for rank in range(launch.size)]
        self.hosts, self.commands = zip(*introductions, strict=True)

    def post(self, key: str, value: Any) -> None:
        """The first value for a key stands."""
        self.store.compare_set(key, "", json.dumps(value))

    def read(self, key: str) -> Any:
        """None if nothing has been posted."""
        return json.loads(self.store.get(key)) if self.store.check([key]) else None

    def remember_folder(self, folder: str) -> None:
        self._lasting.set(self._folder_key, json.dumps(folder))

    def remembered_folder(self) -> str | None:
        """Of the run that an earlier attempt at this command began."""
        key = self._folder_key
        return json.loads(self._lasting.get(key)) if self._lasting.check([key]) else None

    def name_of(self, rank: int) -> str:
        return f"process {rank} on {self.hosts[rank]}"

    def wait_until(
        self, is_ready: Callable[[], bool], what: str, seconds: float = START_SECONDS
    ) -> None:
        """It polls, since the store's own wait is deaf to Ctrl-C."""
        started = monotonic()
        has_spoken = False
        while not is_ready():
            waited = monotonic() - started
            if waited > seconds:
                raise RunFailure(f"Waited {seconds:g} s in vain for {what}.")
            if waited > QUIET_SECONDS and not has_spoken:
                say(f"Process {self.launch.rank} is waiting for {what}. {self._hint}")
                has_spoken = True
            sleep(POLL_SECONDS)

    @property
    def _folder_key(self) -> str:
        return f"folder/{json.dumps(self.commands[0])}"

    def _ask_for_the_attempt(self) -> str:
        """By a new token, so that the answer cannot be one from an earlier attempt."""
        token = secrets.token_hex(8)
        self._lasting.set(f"question/{self.launch.rank}", token)
        self.wait_until(lambda: self._lasting.check([f"answer/{token}"]), "process 0 to start")
        return self._lasting.get(f"answer/{token}").decode()

    def _has_everyone_come(self) -> bool:
        """Process 0 also answers those that have not."""
        ranks = range(self.launch.size)
        absent = [rank for rank in ranks if not self.store.check([f"process/{rank}"])]
        for rank in absent if self.launch.rank == 0 else ():
            if self._lasting.check([f"question/{rank}"]):
                token = self._lasting.get(f"question/{rank}").decode()
                self._lasting.set(f"answer/{token}", self._attempt)
        return not absent
