"""Runs a player, and ends it when the trainer ends, even if the trainer is killed outright.

    python guard.py OUTPUT_FILE EXECUTABLE [ARGUMENT ...]

The trainer holds our standard input open, and the system closes it however the trainer dies. We
print how the player ended. Only the standard library is imported, so that this starts at once.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    CREATE_SUSPENDED = 0x4
    UTILS = Path(__file__).parents[2] / "utils"

    class ProcessTree:
        """A player and all that it starts, as a job object."""

        def __init__(self, command: Sequence[str], output: BinaryIO) -> None:
            sys.path.append(str(UTILS))  # since the package itself needs site-packages
            job_object = import_module("job_object")
            self.player = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=CREATE_SUSPENDED,  # so that it starts nothing outside the job
            )
            try:
                self._job = job_object.JobObject(self.player.pid)
            except OSError:
                self.player.kill()
                raise
            self._job.resume()

        def end(self) -> None:
            self._job.end()

else:

    def die_with_the_guard() -> None:
        """In case we are killed outright ourselves. Only Linux offers it."""
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)

    class ProcessTree:
        """A player and all that it starts, as a process group."""

        def __init__(self, command: Sequence[str], output: BinaryIO) -> None:
            self.player = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_the_guard if sys.platform == "linux" else None,
            )

        def end(self) -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # all gone already
                os.killpg(self.player.pid, signal.SIGKILL)


def main(output_file: str, *command: str) -> None:
    with Path(output_file).open("wb") as output:
        try:
            tree = ProcessTree(command, output)
        except OSError as error:
            print(f"could not be started ({error.strerror})")
            return

    def wait_for_the_trainer() -> None:
        os.read(sys.stdin.fileno(), 1)
        tree.end()

    signal.signal(signal.SIGTERM, lambda *_: tree.end())
    threading.Thread(target=wait_for_the_trainer, daemon=True).start()
    code = tree.player.wait()
    tree.end()
    print(f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}")


if __name__ == "__main__":
    main(*sys.argv[1:])
