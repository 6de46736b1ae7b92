"""What a run was made with, so that it can be made again."""

import platform
import shutil
import subprocess
from importlib import metadata
from typing import Any

from rl_pipeline import __version__

PACKAGES = ("torch", "numpy", "numba", "gymnasium", "hydra-core", "wandb")


def versions() -> dict[str, Any]:
    return {
        "rl_pipeline": __version__,
        "python": platform.python_version(),
        **{package: metadata.version(package) for package in PACKAGES},
        "git": _git_state(),
    }


def _git_state() -> dict[str, Any] | None:
    """Of the working folder; None outside a repository."""
    if shutil.which("git") is None:
        return None

    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", *arguments], capture_output=True, check=False).stdout.strip()

    commit = git("rev-parse", "--verify", "--quiet", "HEAD")
    if not commit:
        return None
    changes = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return {"commit": commit.decode(), "dirty": bool(changes)}
