"""How training has gone so far, in rows like those of metrics.jsonl."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rl_pipeline.config.info_keys import SUCCESS_RATE
from rl_pipeline.diagnosis.play import Steps
from rl_pipeline.envs.contract import Outcome
from rl_pipeline.training.callbacks import Update

GROWTH = 0.04  # a row covers this share of the steps before it, so early changes are seen closely
MOST_LEVELS = 32  # in a row; where each episode has a level of its own, none is followed
METRICS = (
    *("policy/entropy", "policy/log_std", "policy/approx_kl", "train/learning_rate"),
    *("value/explained_variance", "value/mean", "value/target_mean"),
)
# Measures of episodes. Under each prefix a row has count, score_mean, score_std and score_max.
SCORE = "episode/"
REWARD = "episode_reward/"
LEVEL_SCORE = "level/"  # these two are followed by a level's name
LEVEL_SUCCESS = "level_success/"
SUCCESS_FIGURES = (SUCCESS_RATE, "finish_rate")

Row = Mapping[str, float]
Rows = Sequence[Row]


class History:
    """One policy's rows. It keeps its own, since `log.every_env_steps` may be very coarse."""

    def __init__(self, rows: Rows = ()) -> None:
        self._closed = list(rows)
        self._open: _OpenRow | None = None

    @property
    def rows(self) -> list[Row]:
        return self._closed + ([self._open.to_row()] if self._open else [])

    def add(self, update: Update, steps: Steps) -> None:
        row = self._open = self._open or _OpenRow(update.steps.start)
        row.add(update, steps)
        if row.steps >= GROWTH * row.start:
            self._closed.append(row.to_row())
            self._open = None


class _OpenRow:
    """Gathers the updates that make up one row."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.steps = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._metrics: dict[str, list[float]] = defaultdict(list)
        self._episodes: dict[str, list[float]] = defaultdict(list)  # by prefix

    def add(self, update: Update, steps: Steps) -> None:
        collected = update.collected
        self.steps += collected.steps
        sums = self._sums
        sums["updates"] += 1
        sums["env_calls"] += collected.env_calls
        sums["time/env"] += collected.env_seconds
        sums["time/inference"] += collected.inference_seconds
        sums["time/update"] += update.update_seconds
        for name in METRICS:
            if name in update.metrics:
                self._metrics[name].append(update.metrics[name])
        for name, total in collected.reward_terms.items():
            self._metrics[f"reward/{name}"].append(total / collected.steps)
        for statistic in collected.statistics:
            if statistic.name.startswith("lesson/"):
                sums[statistic.name] = statistic.value

        if len(lengths := steps.age[steps.is_last]):
            self._metrics[f"{SCORE}length"].append(float(lengths.mean()))
            self._episodes[REWARD] += steps.total[steps.is_last].tolist()
        for outcome in collected.outcomes:
            self._episodes[SCORE].append(outcome.score)
            sums["successes"] += outcome.figures.get(SUCCESS_RATE, 0)
            if outcome.level is not None:
                self._add_to_its_level(outcome)

    def _add_to_its_level(self, outcome: Outcome) -> None:
        self._episodes[f"{LEVEL_SCORE}{outcome.level}/"].append(outcome.score)
        for name in outcome.figures.keys() & SUCCESS_FIGURES:
            self._episodes[f"{LEVEL_SUCCESS}{outcome.level}/"].append(outcome.figures[name])

    def to_row(self) -> Row:
        row = {"env_steps": self.start + self.steps, "steps": self.steps, **self._sums}
        row |= {name: sum(values) / len(values) for name, values in self._metrics.items()}
        has_few_levels = sum(key.startswith(LEVEL_SCORE) for key in self._episodes) <= MOST_LEVELS
        for prefix, values in self._episodes.items():
            if values and (has_few_levels or prefix in (SCORE, REWARD)):
                scores = np.array(values, float)
                row[f"{prefix}count"] = len(scores)
                row[f"{prefix}score_mean"] = scores.mean()
                row[f"{prefix}score_std"] = scores.std()
                row[f"{prefix}score_max"] = scores.max()
        return {name: float(value) for name, value in row.items()}


class Standing(NamedTuple):
    """The episodes of some rows, taken together."""

    episodes: int
    mean: float
    std: float
    error: float  # the mean's standard error
    best: float
    env_steps: int  # at the last of the rows

    def lead_over(self, other: "Standing") -> float:
        """The difference of the means, in standard errors."""
        gap = self.mean - other.mean
        rounding = 1e-6 * max(abs(self.mean), abs(other.mean), 1e-6)
        return gap / max(math.hypot(self.error, other.error), rounding)


def with_episodes(rows: Rows, prefix: str) -> list[Row]:
    return [row for row in rows if row.get(f"{prefix}score_mean") is not None]


def standing_of(rows: Rows, prefix: str) -> Standing:
    """Each row must have episodes. Those of metrics.jsonl give only their count and mean."""
    counts = np.array([row[f"{prefix}count"] for row in rows])
    means = np.array([row[f"{prefix}score_mean"] for row in rows])
    stds = np.array([row.get(f"{prefix}score_std", 0) for row in rows])
    mean = np.average(means, weights=counts)
    between = np.average((means - mean) ** 2, weights=counts)
    variance = between + np.average(stds**2, weights=counts)
    # Episodes are not independent while the policy wanders, so the rows' own scatter counts too.
    error = math.sqrt(max(variance / counts.sum(), between / max(len(rows) - 1, 1)))
    best = max(row.get(f"{prefix}score_max", math.nan) for row in rows)
    steps = int(rows[-1]["env_steps"])
    return Standing(int(counts.sum()), float(mean), math.sqrt(variance), error, best, steps)


def values_of(rows: Rows, key: str) -> list[float]:
    return [row[key] for row in rows if row.get(key) is not None]


def total_of(rows: Rows, key: str) -> float:
    return sum(values_of(rows, key))
