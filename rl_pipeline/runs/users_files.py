"""Writing to places that users name, without losing what was there."""

import hashlib
import shutil
from itertools import count
from pathlib import Path

from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.runs.terminal import shown, warn
from rl_pipeline.runs.writing import naming_failures, write_whole


def keep_a_copy(path: Path) -> None:
    """Of a file that is about to be replaced, if there is one."""
    if not path.is_file():
        return
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    backup = next(name for name in names if not name.exists())
    with naming_failures(backup):
        shutil.copy2(path, backup)
    warn(f"{shown(path)} is replaced. What it held is kept as {backup.name}.")


def write_users_file(path: Path, content: bytes | str, is_remade: bool = False) -> None:
    """A failure is the user's to mend.

    A file that `is_remade` time and again, such as a report, is kept only if it is not as we
    last wrote it. A hidden file beside it remembers that.
    """
    data = content.encode() if isinstance(content, str) else content
    receipt = receipt_of(path)
    try:
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            known = {_digest(data), *([receipt.read_bytes()] if receipt.is_file() else [])}
            if path.is_file() and _digest(path.read_bytes()) not in known:
                keep_a_copy(path)
        write_whole(path, data)
        if is_remade:
            write_whole(receipt, _digest(data))
    except RunFailure as error:
        raise UserError(str(error)) from error


def receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
