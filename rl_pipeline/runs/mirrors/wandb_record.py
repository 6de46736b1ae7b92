"""What a W&B run holds so that it can be read back exactly as its folder would be.

W&B reorders a config's keys, turns 1.0 into 1, and never forgets a summary's key or a row. So the
config and the summary are also kept as JSON text, and each row has its number.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rl_pipeline.runs.folder import Origin

RECORD = "_record"  # the key of that text, in both the config and the summary
ROW = "row"  # a row's line in metrics.jsonl, from 0
ORIGIN_KEYS = {"id", "options", "sweep", "label", "stage", "started_at", "inputs"}


def config_record(config: Mapping[str, Any], origin: Origin, folder_name: str) -> str:
    kept = origin.model_dump(mode="json", include=ORIGIN_KEYS)
    return json.dumps({"config": config, "origin": kept, "folder": folder_name})


def artifact_name(run_id: str) -> str:
    return f"best-policy-{run_id}"


def rows_in(history: Iterable[Mapping[str, Any]]) -> tuple[list[dict[str, Any]], bool]:
    """The rows of metrics.jsonl, and whether all are there. A remade row replaces the old one."""
    rows: dict[int, dict[str, Any]] = {}
    for logged in history:
        row = {key: value for key, value in logged.items() if _is_a_metric(key, value)}
        if "time/elapsed" not in row:  # only the user's own wandb.log is in it
            continue
        number = int(row.pop(ROW, len(rows)))
        while rows and next(reversed(rows)) >= number:
            rows.popitem()
        rows[number] = row
    return list(rows.values()), list(rows) == list(range(len(rows)))


def _is_a_metric(key: str, value: Any) -> bool:
    """An exported history is a table, with NaN or null in the cells that a row did not fill."""
    return not key.startswith("_") and isinstance(value, int | float) and value == value
