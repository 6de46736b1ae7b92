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
from pathlib import Path


def end_with_its_children(player: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        if player.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(player.pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # all gone already
            os.killpg(player.pid, signal.SIGKILL)


def die_with_the_guard() -> None:
    """In case we are killed outright ourselves. Only Linux offers it."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def main(output_file: str, *command: str) -> None:
    with Path(output_file).open("wb") as output:
        try:
            player = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_the_guard if sys.platform == "linux" else None,
            )
        except OSError as error:
            print(f"could not be started ({error.strerror})")
            return

    def wait_for_the_trainer() -> None:
        os.read(sys.stdin.fileno(), 1)
        end_with_its_children(player)

    signal.signal(signal.SIGTERM, lambda *_: end_with_its_children(player))
    threading.Thread(target=wait_for_the_trainer, daemon=True).start()
    code = player.wait()
    end_with_its_children(player)
    print(f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}")


if __name__ == "__main__":
    main(*sys.argv[1:])
