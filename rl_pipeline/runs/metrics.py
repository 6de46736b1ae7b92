"""Turning updates into the rows of metrics.jsonl."""

from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import fmean

from rl_pipeline.envs.contract import Outcome
from rl_pipeline.training.loop import Update
from rl_pipeline.training.scores import mean_figures

AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    "mean": lambda values: sum(values) / len(values),
    "sum": sum,
    "latest": lambda values: values[-1],
}


class Meter:
    """Gathers the updates that make up one row."""

    def __init__(self) -> None:
        self.steps = 0
        self._env_steps = 0  # of the whole run
        self._figures: dict[str, list[float]] = defaultdict(list)
        self._aggregates: dict[str, str] = {}
        self._outcomes: list[Outcome] = []
        self._reward_terms: Counter[str] = Counter()
        self._seconds = {"env": 0.0, "inference": 0.0, "update": 0.0}

    def add(self, update: Update) -> None:
        self.steps += len(update.steps)
        self._env_steps = update.steps.stop
        for name, value in update.figures.items():
            self._figures[name].append(float(value))
        for statistic in update.collected.statistics:
            self._figures[statistic.name].append(statistic.value)
            self._aggregates[statistic.name] = statistic.aggregate
        self._outcomes += update.collected.outcomes
        self._reward_terms.update(update.collected.reward_terms)
        self._seconds["env"] += update.collected.env_seconds
        self._seconds["inference"] += update.collected.inference_seconds
        self._seconds["update"] += update.update_seconds

    def row(self) -> dict[str, float]:
        row: dict[str, float] = {"env_steps": self._env_steps, "episode/count": len(self._outcomes)}
        if self._outcomes:
            row["episode/score_mean"] = fmean(outcome.score for outcome in self._outcomes)
            row |= _prefixed("episode", mean_figures(self._outcomes))
        row |= {f"reward/{name}": sum_ / self.steps for name, sum_ in self._reward_terms.items()}
        row["train/reward_mean"] = self._reward_terms.total() / self.steps
        for name, values in self._figures.items():
            row[name] = AGGREGATES[self._aggregates.get(name, "mean")](values)
        row["time/steps_per_second"] = self.steps / sum(self._seconds.values())
        return row | _prefixed("time", self._seconds)


def _prefixed(prefix: str, figures: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in figures.items()}
