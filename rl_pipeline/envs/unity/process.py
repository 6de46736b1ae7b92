"""Finding a build, and running it under a guard."""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.unity.package import mlagents

GUARD = Path(__file__).with_name("guard.py")
TAIL_LINES = 15
TAIL_BYTES = 8192
LOOPBACK = "localhost,127.0.0.1,::1"
PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")  # those that gRPC reads


def find_executable(name: str) -> Path:
    """A file, a build's name with no extension, a macOS app, a build's folder, or a command."""
    path = Path(name)
    found = path if path.is_file() else _look_up(path)
    if found is None and path.name == name:
        # Our own scripts folder first, where rl-race-player is even if the venv is not active.
        command = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
        found = Path(command) if command else None
    if found is None:
        raise UserError(
            f"env.executable: there is no Unity build at {path.absolute()}. Give the path of its"
            " .x86_64, .exe or .app, or `editor` to train in the Editor."
        )
    if not os.access(found, os.X_OK):
        raise UserError(f"env.executable: {found} may not be executed. Run chmod +x on it.")
    return found.absolute()


def _look_up(path: Path) -> Path | None:
    if not path.parent.is_dir():
        return None
    # ML-Agents' lookup deletes ".app" and ".exe" anywhere in a path, so it is shown only the name.
    with contextlib.chdir(path.parent):
        found = mlagents("env_utils").validate_environment_path(path.name)
    if found:
        return path.parent / found
    inside = list(path.glob("*.x86_64"))
    return inside[0] if len(inside) == 1 else None


def has_proxy_for_loopback(environment: Mapping[str, str]) -> bool:
    exempt = environment.get("no_grpc_proxy", environment.get("no_proxy", ""))
    return any(map(environment.get, PROXY_VARIABLES)) and "localhost" not in exempt


def _without_proxy_for_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """The game's gRPC would dial even localhost through a proxy."""
    usual = environment.get("no_proxy") or environment.get("NO_PROXY")
    exempt = {"no_proxy": usual, "no_grpc_proxy": environment.get("no_grpc_proxy") or usual}
    # On Windows a name stands once, in any case.
    kept = {k: v for k, v in environment.items() if os.name != "nt" or k.lower() not in exempt}
    return kept | {name: ",".join(filter(None, [exempt[name], LOOPBACK])) for name in exempt}


class PlayerProcess:
    """The process of one Unity build, with its log files."""

    def __init__(self, executable: Path, arguments: Sequence[str], log_stem: Path) -> None:
        log_stem.parent.mkdir(parents=True, exist_ok=True)
        self._logs = [log_stem.with_suffix(".out"), log_stem.with_suffix(".log")]
        lowered = [argument.lower() for argument in arguments]
        if "-logfile" in lowered[:-1]:
            self._logs[1] = Path(arguments[lowered.index("-logfile") + 1])
        else:
            arguments = [*arguments, "-logFile", str(self._logs[1].absolute())]
        self._ending: str | None = None
        python = [sys.executable, "-I", "-S", "-X", "utf8"]  # its report may be in any language
        # Apart from the terminal, so that Ctrl-C reaches only the trainer, which can then save.
        self._guard = subprocess.Popen(
            [*python, GUARD, self._logs[0], executable, *arguments],
            env=_without_proxy_for_loopback(os.environ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def ending(self) -> str | None:
        """How it ended, as in "exited with code 1"; None while it runs."""
        if self._ending is None and self._guard.poll() is not None:
            self.close(0)
        return self._ending

    def log_tail(self) -> str:
        lines = []
        for log in self._logs:
            if log.is_file():
                with log.open("rb") as file:
                    file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
                    text = file.read().decode(errors="replace")
                lines += [f"  | {line}" for line in text.splitlines() if line.strip()][-TAIL_LINES:]
        return "\n".join(["The end of its log:", *lines]) if lines else "Its log is empty."

    def close(self, patience: float) -> None:
        """Give it `patience` seconds to quit by itself, and then end it."""
        if self._ending is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._guard.wait(patience)
            report, _ = self._guard.communicate()  # closes its input, which is the signal
            self._ending = report.decode(errors="replace").strip() or "was killed"
