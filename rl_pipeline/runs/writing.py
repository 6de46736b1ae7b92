"""Writing files so that a crash or a full disk never leaves part of one."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rl_pipeline.config.errors import RunFailure


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailure(f"Cannot write {path}: {error.strerror or error}.") from error


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file atomically: a reader, or a crash, sees the old file or the new one."""
    partial = path.with_name(f"{path.name}.partial")
    with naming_failures(path):
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while a reader, such as a virus scanner, has the target open."""
    for pause in (0.1, 0.5, 1.0, 3.0):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity become null."""

    def plain(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: plain(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [plain(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=indent, default=float)
