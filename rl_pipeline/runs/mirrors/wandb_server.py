"""Reading runs and artifacts from the W&B server. The SDK does the paging and the retries."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from rl_pipeline.config.base import IN_WANDB
from rl_pipeline.config.errors import UserError
from rl_pipeline.runs.folder import Origin
from rl_pipeline.runs.mirrors.wandb_record import RECORD, artifact_name, rows_in
from rl_pipeline.runs.mirrors.wandb_session import session

ROWS_A_PAGE = 500
LARGEST_PAGE = 2**31 - 1  # in steps: the SDK sends it as GraphQL's Int
CHECKPOINT_FILE = re.compile(r"(best(_[^/\\:]+)?|latest)\.pt")


@dataclass(frozen=True)
class ServerRun:
    """One of our runs, as the server has it."""

    path: str  # ENTITY/PROJECT/ID
    folder_name: str
    config: dict[str, Any]
    origin: Origin
    summary: dict[str, Any]  # empty while it is under way
    rows: list[dict[str, Any]]
    has_every_row: bool
    film_file: str | None

    @property
    def artifact(self) -> str:
        project, _, run_id = self.path.rpartition("/")
        return f"{IN_WANDB}{project}/{artifact_name(run_id)}"

    def read_film(self) -> bytes | None:
        if self.film_file is None:
            return None
        with _api(f"{IN_WANDB}{self.path}") as api, tempfile.TemporaryDirectory() as folder:
            with api.run(self.path).file(self.film_file).download(folder) as file:
                name = file.name
            return Path(name).read_bytes()


def read_runs(reference: str) -> tuple[list[ServerRun], int]:
    """Those of wandb:ENTITY/PROJECT[/GROUP], and how many others there are that are not ours."""
    parts = reference.removeprefix(IN_WANDB).rstrip("/").split("/", 2)
    if len(parts) < 2 or not all(parts):
        raise UserError(f"Cannot read {reference}: write {IN_WANDB}ENTITY/PROJECT[/GROUP].")
    filters = {"group": parts[2]} if parts[2:] else None
    with _api(reference) as api:
        found = api.runs("/".join(parts[:2]), filters, lazy=False)
        # A run that starts while the pages are read can push another onto two of them.
        jobs = list({run.id: run for run in found if run.job_type != "comparison"}.values())
        runs = [run for run in jobs if {"options", "setting", "algo"} <= run.config.keys()]
        # The scans must outlive the session. A dropped one sends a request, and if W&B's process
        # answers that while we disconnect, it misses the order to exit, and we wait for ever.
        scans = [_history(run) for run in runs]
        ours = [_read(run, scan) for run, scan in zip(runs, scans, strict=True)]
    ours.sort(key=lambda run: (run.origin.sweep or run.folder_name, run.folder_name))
    return ours, len(jobs) - len(ours)


def _read(run: Any, history: Iterator[dict[str, Any]]) -> ServerRun:
    summary = dict(run.summary_metrics)
    film = summary.get("film")
    if RECORD in run.config:
        record = json.loads(run.config[RECORD])
        summary = json.loads(summary.get(RECORD) or "{}")
    else:
        record = _older_record(run)
    return ServerRun(
        f"{run.entity}/{run.project}/{run.id}",
        record["folder"],
        record["config"],
        Origin.model_validate(record["origin"]),
        summary,
        *rows_in(history),
        film_file=film.get("path") if isinstance(film, dict) else None,
    )


def _older_record(run: Any) -> dict[str, Any]:
    """A run of an earlier version has only what W&B itself keeps."""
    config = {key: value for key, value in run.config.items() if key not in ("options", "setting")}
    origin = {"id": run.id, "options": run.config["options"], "started_at": run.created_at}
    return {"config": config, "origin": origin, "folder": run.created_at}


def _history(run: Any) -> Iterator[dict[str, Any]]:
    """Every row: `history()` would give a sample, and naming keys would drop rows that lack one.

    A page is a range of steps, which are env steps here. The cache would hide a resume's rows.
    """
    steps = (run.history_keys or {}).get("lastStep", 0) + 1
    page_size = steps * ROWS_A_PAGE // max(run.history_line_count or 0, ROWS_A_PAGE)
    return run.scan_history(page_size=min(max(page_size, 1), LARGEST_PAGE), use_cache=False)


def download_policy(reference: str) -> Path:
    """A folder in the user's cache, with the checkpoints of wandb:ENTITY/PROJECT/NAME[:ALIAS]."""
    name = reference.removeprefix(IN_WANDB)
    if not re.fullmatch(r"[^/]+/[^/]+/[^/]+", name):
        raise UserError(
            f"Cannot read {reference}: write {IN_WANDB}ENTITY/PROJECT/ARTIFACT[:ALIAS]. A run with"
            " wandb.artifact=true prints the name of its own."
        )
    with _api(reference) as api:
        artifact = api.artifact(name if ":" in name else f"{name}:latest")
        entries = artifact.manifest.entries
        # A reference would have the SDK fetch from wherever its author chose.
        is_ours = all(CHECKPOINT_FILE.fullmatch(file) and not entries[file].ref for file in entries)
        if not (entries and is_ours):
            raise UserError(f"{reference} does not hold rl_pipeline's checkpoints, and only those.")
        version = hashlib.sha256(artifact.digest.encode()).hexdigest()[:16]
        folder = user_cache_path("rl_pipeline") / "artifacts" / version
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # a sweep's jobs may all want it at once
            artifact.download(str(folder / "checkpoints"), skip_cache=True)
    return folder


@contextmanager
def _api(reference: str) -> Iterator[Any]:
    import wandb
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    with session():
        try:
            yield wandb.Api()
        except UserError:
            raise
        except (wandb.Error, WandbApiFailedError, ValueError, OSError) as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise UserError(f"Cannot read {reference} from W&B: {cause}") from error
