"""Windows' job objects, which end a set of processes together.

Only the standard library is imported, since the Unity guard loads this file by itself.
"""

import ctypes
import struct
import sys
import time

# From winnt.h. Each structure is given with the one field that we use.
PROCESS_ALL_ACCESS = 0x1FFFFF
KILL_ON_JOB_CLOSE = 0x2000
BASIC_ACCOUNTING = 1
ACTIVE_PROCESSES = struct.Struct("40xI4x")
EXTENDED_LIMITS = 9
LIMIT_FLAGS = struct.Struct("16xI124x")

EXIT_SECONDS = 10.0

if sys.platform == "win32":
    from ctypes.wintypes import HANDLE

    def _call(name: str, *arguments: object) -> int:
        """Call a function of Windows that gives 0 if it fails."""
        result = getattr(ctypes.WinDLL("kernel32", use_last_error=True), name)(*arguments)
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class JobObject:
        """A process and all that it goes on to start. Windows ends them when our process ends."""

        def __init__(self, pid: int) -> None:
            self._job = HANDLE(_call("CreateJobObjectW", None, None))
            limits = LIMIT_FLAGS.pack(KILL_ON_JOB_CLOSE)
            _call("SetInformationJobObject", self._job, EXTENDED_LIMITS, limits, len(limits))
            self._process = HANDLE(_call("OpenProcess", PROCESS_ALL_ACCESS, False, pid))
            _call("AssignProcessToJobObject", self._job, self._process)

        def resume(self) -> None:
            """Let the process run, if it was created suspended."""
            ctypes.WinDLL("ntdll").NtResumeProcess(self._process)

        def end(self) -> None:
            _call("TerminateJobObject", self._job, 1)
            # Until they have gone they hold their files, which Windows will not move or delete.
            deadline = time.monotonic() + EXIT_SECONDS
            while self._count_running() and time.monotonic() < deadline:
                time.sleep(0.01)

        def _count_running(self) -> int:
            found = ctypes.create_string_buffer(ACTIVE_PROCESSES.size)
            _call("QueryInformationJobObject", self._job, BASIC_ACCOUNTING, found, len(found), None)
            return ACTIVE_PROCESSES.unpack(found.raw)[0]
