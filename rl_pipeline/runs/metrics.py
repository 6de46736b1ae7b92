"""Turning updates into the rows of metrics.jsonl."""

from rl_pipeline.training.callbacks import Update
from rl_pipeline.utils.state import Stateful

TIMES = ("time/env", "time/inference", "time/update")


class Meter(Stateful):
    """Gathers the updates that make up one row."""

    saved = ("steps", "_env_steps", "_totals", "_counts")

    def __init__(self) -> None:
        self.steps = 0
        self._env_steps = 0  # of the whole run
        self._totals: dict[str, float] = {}
        self._counts: dict[str, int] = {}  # for those that are means

    def add(self, update: Update) -> None:
        collected = update.collected
        self.steps += len(update.steps)
        self._env_steps = update.steps.stop
        self._add("episode/count", len(collected.outcomes), 0)
        for outcome in collected.outcomes:
            self._add("episode/score_mean", outcome.score)
            for name, value in outcome.figures.items():
                self._add(f"episode/{name}", value)
        for name, total in collected.reward_terms.items():
            self._add(f"reward/{name}", total, collected.steps)
        if collected.reward_terms:
            self._add("train/reward_mean", sum(collected.reward_terms.values()), collected.steps)
        for name, value in update.metrics.items():
            self._add(name, value)
        for statistic in collected.statistics:
            if statistic.aggregate == "latest":
                self._totals[statistic.name] = 0
            self._add(statistic.name, statistic.value, int(statistic.aggregate == "mean"))
        seconds = (collected.env_seconds, collected.inference_seconds, update.update_seconds)
        for name, spent in zip(TIMES, seconds, strict=True):
            self._add(name, spent, 0)

    def row(self) -> dict[str, float]:
        row = {name: total / (self._counts[name] or 1) for name, total in self._totals.items()}
        row["episode/count"] = round(row["episode/count"])
        rate = self.steps / sum(row[name] for name in TIMES)
        return {"env_steps": self._env_steps, **row, "time/steps_per_second": rate}

    def _add(self, name: str, total: float, count: int = 1) -> None:
        self._totals[name] = self._totals.get(name, 0.0) + float(total)
        self._counts[name] = self._counts.get(name, 0) + count
