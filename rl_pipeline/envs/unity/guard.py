"""Runs a player, and ends it when the trainer ends, even if the trainer is killed outright.

    python guard.py OUTPUT_FILE EXECUTABLE [ARGUMENT ...]

The trainer holds our standard input open, and the system closes it however the trainer dies. We
print how the player ended. Only the standard library is imported, so that this starts at once.
"""

import contextlib
import ctypes
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from ctypes.wintypes import HANDLE

    # From winbase.h and winnt.h. Each structure is shown with the one field that we use.
    CREATE_SUSPENDED = 0x4
    PROCESS_ALL_ACCESS = 0x1FFFFF
    KILL_ON_JOB_CLOSE = 0x2000
    BASIC_ACCOUNTING = 1
    ACTIVE_PROCESSES = struct.Struct("40xI4x")
    EXTENDED_LIMITS = 9
    LIMIT_FLAGS = struct.Struct("16xI124x")

    EXIT_SECONDS = 10.0
    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    ntdll = ctypes.WinDLL("ntdll")

    def checked(result: int) -> int:
        """The result of a call to Windows, which is 0 if the call failed."""
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class ProcessTree:
        """A player and all that it starts, as a job object, which Windows ends if we are killed."""

        def __init__(self, command: Sequence[str], output: BinaryIO) -> None:
            self._job = HANDLE(checked(kernel32.CreateJobObjectW(None, None)))
            limits = LIMIT_FLAGS.pack(KILL_ON_JOB_CLOSE)
            checked(
                kernel32.SetInformationJobObject(self._job, EXTENDED_LIMITS, limits, len(limits))
            )
            # Suspended, so that it can start nothing before it is in the job.
            self.player = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=CREATE_SUSPENDED,
            )
            try:
                process = HANDLE(
                    checked(kernel32.OpenProcess(PROCESS_ALL_ACCESS, False, self.player.pid))
                )
                checked(kernel32.AssignProcessToJobObject(self._job, process))
            except OSError:
                self.player.kill()
                raise
            ntdll.NtResumeProcess(process)

        def end(self) -> None:
            kernel32.TerminateJobObject(self._job, 1)
            # Until they have gone they hold their files, which Windows will not move or delete.
            deadline = time.monotonic() + EXIT_SECONDS
            while self._count_running() and time.monotonic() < deadline:
                time.sleep(0.01)

        def _count_running(self) -> int:
            accounts = ctypes.create_string_buffer(ACTIVE_PROCESSES.size)
            checked(
                kernel32.QueryInformationJobObject(
                    self._job, BASIC_ACCOUNTING, accounts, len(accounts), None
                )
            )
            return ACTIVE_PROCESSES.unpack(accounts)[0]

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
