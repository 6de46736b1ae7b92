"""The files of a run, which are its record."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import yaml
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import parse_plain_yaml, read_bytes, read_text
from rl_pipeline.config.shell import command_line
from rl_pipeline.runs.writing import naming_failures, to_json, write_whole

# Each kind of file has a format of its own.
ORIGIN_FORMAT = 1
SUMMARY_FORMAT = 1
REPLACED_RUNS = ".replaced"  # the folder to which `learn --force` moves runs
Record = TypeVar("Record", bound=BaseModel)


def _new_id() -> str:
    """`wandb agent` has already chosen one for the run that it starts."""
    agents = "WANDB_SWEEP_ID" in os.environ and os.environ.get("WANDB_RUN_ID")
    return agents or secrets.token_hex(6)


class Origin(BaseModel):
    """run.json: what is known of a run when it starts, beyond its config."""

    format_version: int = ORIGIN_FORMAT
    id: str = Field(default_factory=_new_id, pattern=r"^[\w-]+$")  # also in W&B
    options: dict[str, str] = {}  # the option chosen in each group
    code_folders: list[Path] = []  # where the user's own classes were imported from
    sweep: str | None = None
    label: str | None = None  # what sets it apart in its sweep, other than the seed
    stage: str | None = None  # in its sweep: grid, trial or finalist
    versions: dict[str, Any] = {}
    started_at: str | None = None  # in UTC, as ISO 8601
    inputs: dict[str, str] = {}  # a digest of each file that its config names, by key
    trainer_file: dict[str, Any] = {}  # what `learn` was last given: its YAML, with its flags


def require_known_format(version: Any, newest: int, path: Path) -> None:
    if isinstance(version, int) and version > newest:
        raise UserError(
            f"{path} has format version {version}, and this rl_pipeline reads up to"
            f" {newest}. Upgrade rl_pipeline."
        )


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    try:
        content = json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it should hold one object.")
    require_known_format(content.get("format_version"), newest_format, path)
    return content


def read_record(path: Path, kind: type[Record]) -> Record:
    try:
        newest_format = kind.model_fields["format_version"].default
        return kind.model_validate(read_json(path, newest_format))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path} is damaged at {problem['loc']}: {problem['msg']}.") from None


class LockedFolder:
    """A folder with one writer at a time. The system frees the lock when its process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".lock")

    @contextmanager
    def locked(self, waits: bool = False) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=waits, poll_interval=1.0)
        except Timeout:
            raise UserError(f"Another process is still writing to {self.path}.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            self._lock.release()


class RunFolder(LockedFolder):
    """The paths of a run's files, and reading and writing them."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.config = path / "config.yaml"
        self.origin = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.curves = path / "curves.png"
        self.film = path / "film.gif"
        self.report = path / "report.html"
        self.check_report = path / "check.html"  # of a check, which is no part of the run
        self.player_logs = path / "player_logs"
        self.tensorboard = path / "tensorboard"
        self.checkpoints = path / "checkpoints"
        self.latest = self.checkpoints / "latest.pt"
        self.best = self.checkpoints / "best.pt"
        self.replay = self.checkpoints / "replay.pt"

    @property
    def has_begun(self) -> bool:
        """Whether `begin` was called. A config.yaml by itself may be the user's own file."""
        return self.config.is_file() and self.origin.is_file()

    def entries(self) -> list[Path]:
        """The files and folders that a run can have."""
        records = [self.config, self.origin, self.metrics, self.summary]
        weights = [self.latest, self.best, self.replay, *self.all_numbered()]
        weights.append(self.path / "policy.onnx")
        for name in self.names_with_a_best():
            weights += [self.best_of(name), self.path / f"policy_{name}.onnx"]
        pictures = [self.curves, self.film, self.report]
        logs = [self.player_logs, self.tensorboard, self.path / "wandb"]
        return [*records, *weights, *pictures, *logs]

    def best_of(self, name: str) -> Path:
        """Of one of several policies. The first one's is also best.pt."""
        return self.checkpoints / f"best_{name}.pt"

    def names_with_a_best(self) -> list[str]:
        return sorted(
            path.stem.removeprefix("best_") for path in self.checkpoints.glob("best_*.pt")
        )

    def numbered(self, env_steps: int) -> Path:
        return self.checkpoints / f"step_{env_steps:012}.pt"

    def all_numbered(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.checkpoints.glob(f"step_{'[0-9]' * 12}.pt"))

    def require_unused(self) -> None:
        records = [self.config, self.metrics, self.summary]
        for path in (*records, self.latest, self.best, *self.all_numbered()):
            if path.exists():
                raise UserError(
                    f"{self.path} already holds {path.name}, and a run is never overwritten."
                    " Choose another folder, or carry that run on with `resume`."
                )

    def require_checkpoints(self) -> None:
        """Of a run that must once have had some. Starting it again would replace its results."""
        if not any(self.checkpoints.glob("*.pt")):
            raise UserError(
                f"{self.checkpoints} is gone or empty, so the run cannot go on. Its results are"
                " left as they are. To train it again in a new folder:\n"
                f"  {command_line([f'experiment={self.config}'])}"
            )

    def begin(self, config: Mapping[str, Any], origin: Origin) -> None:
        """config.yaml is written last: a folder that has one can be resumed."""
        with naming_failures(self.checkpoints):
            self.checkpoints.mkdir(exist_ok=True)
            for stale in (self.summary, *self.checkpoints.glob("*.partial")):
                stale.unlink(missing_ok=True)
        write_whole(self.origin, origin.model_dump_json(indent=2) + "\n")
        self.write_config(config)

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_whole(self.config, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def read_config(self) -> dict[str, Any]:
        return parse_plain_yaml(read_text(self.config), self.config)

    def read_origin(self) -> Origin:
        return read_record(self.origin, Origin) if self.origin.exists() else Origin()

    def read_summary(self) -> dict[str, Any]:
        """Empty while the run is under way, or if it was killed."""
        return read_json(self.summary, SUMMARY_FORMAT) if self.summary.exists() else {}

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_whole(self.summary, to_json(summary, indent=2) + "\n")

    def append_metrics(self, row: Mapping[str, Any]) -> None:
        with naming_failures(self.metrics), self.metrics.open("ab") as file:
            file.write(to_json(row).encode() + b"\n")

    def flush_metrics(self) -> None:
        """So that after a power cut, a checkpoint is never ahead of the metrics."""
        with naming_failures(self.metrics), self.metrics.open("ab") as file:
            os.fsync(file.fileno())

    def keep_metrics(self, rows: int) -> None:
        write_whole(self.metrics, b"".join(line + b"\n" for line in self._metric_lines()[:rows]))

    def read_metrics(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self._metric_lines()]
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged: {error}") from None

    def _metric_lines(self) -> list[bytes]:
        """Whole ones: the last may be half written."""
        lines = read_bytes(self.metrics).split(b"\n")[:-1] if self.metrics.exists() else []
        return [line for line in lines if line.strip()]
