"""Turning updates into the rows of metrics.jsonl."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rl_pipeline.config.info_keys import SUCCESS_RATE
from rl_pipeline.config.nested import flatten
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.utils.state import Stateful

if TYPE_CHECKING:
    from rl_pipeline.training.callbacks import Update  # which imports torch
    from rl_pipeline.training.scores import Evaluation

TIMES = ("time/env", "time/inference", "time/update")
POLICIES = "policies/"  # among several, a policy's keys start with policies/NAME/

Row = Mapping[str, Any]


def as_one_of_several(row: Row, name: str) -> dict[str, Any]:
    return {f"{POLICIES}{name}/{key}": value for key, value in row.items()}


def step_key_of(key: str) -> str:
    """The key in the same row that says at which step this one was measured."""
    if not key.startswith(POLICIES):
        return "env_steps"
    return f"{POLICIES}{key.split('/')[1]}/env_steps"


def evaluation_row(evaluation: "Evaluation | None") -> dict[str, Any]:
    flat = flatten(evaluation.to_dict() if evaluation else {})
    return {f"eval/{key}": flat[key] for key in flat if key not in ("deterministic", "competitive")}


def rows_by_policy(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Each policy's rows, as if it had been alone. An only policy has the name ""."""
    first_name = ""
    first: list[Row] = []
    others: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        name = next((key.split("/")[1] for key in row if key.startswith(POLICIES)), "")
        prefix = f"{POLICIES}{name}/" if name else ""
        own = {key.removeprefix(prefix): row[key] for key in row if key.startswith(prefix)}
        if "episode/count" in row or not name:  # the first policy's also stand at the top level
            first_name = name or first_name
            first.append(own)
        else:
            others[name].append(own)
    return ({first_name: first} if first else {}) | others


class Aggregator:
    """Combines the values that are given under each name: as a mean, a sum or the latest."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}
        self._counts: dict[str, int] = {}  # 0 for those that are not means

    def add(self, name: str, total: float, count: int = 1) -> None:
        self._totals[name] = self._totals.get(name, 0.0) + float(total)
        self._counts[name] = self._counts.get(name, 0) + count

    def add_statistic(self, statistic: Statistic) -> None:
        if statistic.aggregate == "latest":
            self._totals[statistic.name] = 0
        self.add(statistic.name, statistic.value, int(statistic.aggregate == "mean"))

    def values(self) -> dict[str, float]:
        return {name: total / (self._counts[name] or 1) for name, total in self._totals.items()}


class Meter(Aggregator, Stateful):
    """Gathers the updates that make up one row."""

    saved = ("steps", "_env_steps", "_totals", "_counts")

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0
        self._env_steps = 0  # of the whole run

    def add_update(self, update: "Update") -> None:
        collected = update.collected
        self.steps += len(update.steps)
        self._env_steps = update.steps.stop
        self.add("episode/count", len(collected.outcomes), 0)
        for outcome in collected.outcomes:
            self.add("episode/score_mean", outcome.score)
            for name, value in outcome.figures.items():
                self.add(f"episode/{name}", value)
        for name, total in collected.reward_terms.items():
            self.add(f"reward/{name}", total, collected.steps)
        if collected.reward_terms:
            self.add("train/reward_mean", sum(collected.reward_terms.values()), collected.steps)
        for name, value in update.metrics.items():
            self.add(name, value)
        for statistic in collected.statistics:
            self.add_statistic(statistic)
        seconds = (collected.env_seconds, collected.inference_seconds, update.update_seconds)
        for name, spent in zip(TIMES, seconds, strict=True):
            self.add(name, spent, 0)

    def row(self) -> dict[str, float]:
        row = self.values()
        row["episode/count"] = round(row["episode/count"])
        if (success := f"episode/{SUCCESS_RATE}") in row:  # an episode that does not say has failed
            row[success] = self._totals[success] / row["episode/count"]
        rate = self.steps / sum(row[name] for name in TIMES)
        return {"env_steps": self._env_steps, **row, "time/steps_per_second": rate}
