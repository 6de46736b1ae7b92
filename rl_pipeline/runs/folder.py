"""The files of a run, which are its record."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import yaml

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config

FORMAT_VERSION = 1


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A reader, or a crash, sees the old file or the new one, and never part of one."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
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
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=indent, default=float)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.curves = path / "curves.png"
        self.film = path / "film.gif"
        self.player_logs = path / "player_logs"
        self.latest = path / "checkpoints" / "latest.pt"
        self.best = path / "checkpoints" / "best.pt"

    def require_unused(self) -> None:
        for path in (self.config, self.metrics, self.summary, self.latest.parent):
            if path.exists():
                raise self._already_used(path)

    def claim(self, config: Config) -> None:
        """Write config.yaml, which only one run can be the first to do."""
        self.require_unused()
        try:
            self.latest.parent.mkdir(parents=True)
            with self.config.open("x", encoding="utf-8") as file:
                yaml.safe_dump(config.to_dict(), file, sort_keys=False, allow_unicode=True)
        except FileExistsError as error:
            raise self._already_used(Path(error.filename)) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def append_metrics(self, row: Mapping[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(to_json(row) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        if not self.metrics.exists():
            return []
        return [json.loads(line) for line in self.metrics.read_text("utf-8").splitlines()]

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        with atomic_write(self.summary) as file:
            file.write(to_json(summary, indent=2).encode() + b"\n")

    def _already_used(self, path: Path) -> UserError:
        return UserError(
            f"{self.path} already holds {path.name}, and a run is never overwritten."
            " Choose another folder."
        )
