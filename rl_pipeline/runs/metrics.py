"""Turning updates into the rows of metrics.jsonl."""

from rl_pipeline.envs.contract import Statistic
from rl_pipeline.training.callbacks import Update
from rl_pipeline.utils.state import Stateful

TIMES = ("time/env", "time/inference", "time/update")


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

    def add_update(self, update: Update) -> None:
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
        rate = self.steps / sum(row[name] for name in TIMES)
        return {"env_steps": self._env_steps, **row, "time/steps_per_second": rate}
