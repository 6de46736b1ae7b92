"""How one run went, as read from its folder or from W&B."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rl_pipeline.config.info_keys import SUCCESS_RATE
from rl_pipeline.runs.folder import Origin
from rl_pipeline.runs.metrics import Row, rows_by_policy


@dataclass
class Result:
    """One run, with all that a comparison needs of it."""

    location: str  # its folder, or wandb:ENTITY/PROJECT/ID
    checkpoints: str  # where its policies can be opened from
    read_film: Callable[[], bytes | None]
    config: dict[str, Any]
    origin: Origin
    summary: dict[str, Any]
    rows: Sequence[Row]
    identity: dict[str, Any]  # its config, in which files of the same content have one name
    standing: dict[str, Any] | None = None  # in a tournament, which then gives its score
    is_rescored: bool = False

    @property
    def options(self) -> dict[str, str]:
        return self.origin.options

    @property
    def seed(self) -> int:
        return self.config["seed"]

    @property
    def status(self) -> str:
        """A run with no summary is under way, or was killed."""
        status = self.summary.get("status")
        return status if status in ("finished", "failed", "pruned") else "unfinished"

    @property
    def score(self) -> float | None:
        if self.standing is not None:
            return self.standing["score"]
        return self._score_in(self.summary)

    @property
    def policy_scores(self) -> dict[str, float | None]:
        """By name, where it has several policies."""
        return {name: self._score_in(own) for name, own in self.summary.get("policies", {}).items()}

    @property
    def is_competitive(self) -> bool:
        return bool(self.summary.get("competitive"))

    def focus_on(self, name: str | None) -> None:
        """Let one of its policies stand for it. By default that is the first."""
        rows = rows_by_policy(self.rows)
        if name is None:
            self.rows = next(iter(rows.values()), [])
            return
        own = self.summary.get("policies", {}).get(name, {})
        self.rows = rows.get(name) or (rows.get("", []) if own else [])
        self.summary = self.summary | {"eval": own.get("eval")}

    def score_by(self, name: str, sign: int) -> None:
        """Let another metric stand for its score, in the result and the curves."""

        def rescored(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
            if values.get(f"{prefix}score_mean") is None:
                return dict(values)
            value = values.get(prefix + name, 0.0 if name == SUCCESS_RATE else None)
            return {**values, f"{prefix}score_mean": None if value is None else sign * value}

        self.summary = self.summary | {"eval": rescored(self.summary.get("eval") or {})}
        self.rows = [rescored(rescored(row, "eval/"), "episode/") for row in self.rows]
        self.is_rescored = True

    def _score_in(self, entry: Mapping[str, Any]) -> float | None:
        score = (entry.get("eval") or {}).get("score_mean")
        return score if self.status == "finished" and isinstance(score, int | float) else None

    def series(self, along: str, key: str) -> list[tuple[float, float]]:
        return [(row[along], row[key]) for row in self.rows if row.get(key) is not None]
