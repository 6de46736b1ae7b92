"""The score and the metrics of each episode in copies of a Gymnasium env."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.env_schema import GymSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.info_keys import INFO, SUCCESS_RATE, InfoMetric
from rl_pipeline.envs.contract import Outcome
from rl_pipeline.envs.gym.batch import Ended
from rl_pipeline.envs.gym.info import AbsentKeys, advice

logger = logging.getLogger(__name__)


def logged_metrics(settings: GymSettings) -> dict[str, InfoMetric]:
    """By name: those of `env.log_info`, and the score if it is one."""
    names = [INFO + name.removeprefix(INFO) for name in settings.log_info]
    if settings.score_name.startswith(INFO):
        names.append(settings.score_name)
    return {name: InfoMetric.parse(name) for name in names}


class InfoTotals:
    """Each copy's running reductions of the `info` keys, over the steps that had them."""

    def __init__(self, copies: int, keys: Sequence[str]) -> None:
        self._keys = list(keys)
        self._counts = np.zeros((copies, len(keys)))
        names = ("last", "sum", "max", "min")
        self._totals = {name: np.empty((copies, len(keys))) for name in names}
        self.clear(slice(None))

    def clear(self, copies: int | slice) -> None:
        self._counts[copies] = 0
        for name, total in self._totals.items():
            total[copies] = 0 if name == "sum" else np.nan

    def add(self, values: NDArray[np.float64]) -> None:
        """`values` is [copies, keys], with NaN for a key that is absent."""
        totals = self._totals
        is_given = ~np.isnan(values)
        self._counts += is_given
        np.copyto(totals["last"], values, where=is_given)
        totals["sum"] += np.where(is_given, values, 0)
        np.fmax(totals["max"], values, out=totals["max"])
        np.fmin(totals["min"], values, out=totals["min"])

    def value(self, copy: int, metric: InfoMetric) -> float:
        """NaN if no step had the key, except for a sum."""
        place = copy, self._keys.index(metric.key)
        if metric.reduction == "mean":
            return float(self._totals["sum"][place] / (self._counts[place] or np.nan))
        return float(self._totals[metric.reduction][place])


class Episodes:
    """Follows the episode under way in each copy, and gives its `Outcome`."""

    def __init__(
        self, copies: int, settings: GymSettings, keys: Sequence[str], sums_rewards: bool
    ) -> None:
        """`keys` are those read from `info`. `sums_rewards` is as in `EnvSpec`."""
        self._settings = settings
        self._metrics = logged_metrics(settings)
        self._info = InfoTotals(copies, keys)
        self._absent = AbsentKeys(keys)
        self._rewards = np.zeros(copies)
        self._lengths = np.zeros(copies)
        self._sums_rewards = sums_rewards
        self._has_explained_score = False
        self._knows_of_success = False

    def clear(self, copies: int | slice = slice(None)) -> None:
        self._rewards[copies] = 0
        self._lengths[copies] = 0
        self._info.clear(copies)

    def add_rewards(self, rewards: NDArray[np.float64], acted: NDArray[np.bool_]) -> None:
        self._rewards += rewards
        self._lengths += acted

    def add_info(self, values: NDArray[np.float64]) -> None:
        self._info.add(values)
        self._absent.note(values)

    def finish(self, ended: Ended) -> Outcome:
        copy = ended.copy
        figures = {"length": float(self._lengths[copy])}
        if not math.isnan(ended.success):
            figures[SUCCESS_RATE] = float(ended.success != 0)
        for name, metric in self._metrics.items():
            if not math.isnan(value := self._info.value(copy, metric)):
                figures[name] = value
        score = self._return(ended)
        if self._settings.score is not None:
            figures["return"] = score
            score = self._settings.score_sign * self._chosen_score(ended, figures)
        self._absent.warn(ended.info_keys)
        self.clear(copy)
        return Outcome(copy, score, figures)

    def _chosen_score(self, ended: Ended, figures: dict[str, float]) -> float:
        name = self._settings.score_name
        if name == "reward":
            return float(self._rewards[ended.copy])
        if name == SUCCESS_RATE:
            if not (name in figures or self._knows_of_success):
                logger.warning(
                    'An episode ended with no number as info["is_success"] or info["success"], so'
                    " it scores 0."
                )
            self._knows_of_success = True
            return figures.get(name, 0.0)
        if name not in figures:
            key = self._metrics[name].key
            cure = "Give it in every episode, or score its .sum, which can be 0."
            raise UserError(
                f"env.score={self._settings.score}, but no info in a whole episode had the key"
                f" {key}. {cure if self._absent.has_met(key) else advice(key, ended.info_keys)}"
            )
        if math.isinf(figures[name]):
            raise UserError(f"env.score={self._settings.score} is infinite in an episode.")
        return figures[name]

    def _return(self, ended: Ended) -> float:
        """In the env's own units, where a reward wrapper has left a record of them."""
        total = float(self._rewards[ended.copy])
        if ended.recorded_return is None:
            if self._has_explained_score and not self._sums_rewards:
                logger.warning(
                    'Some episodes end with no info["episode"], so their scores are sums of rewards'
                    " in other units. Put RecordEpisodeStatistics outside whatever ends them."
                )
            return total
        differs = not math.isclose(ended.recorded_return, total, rel_tol=1e-4, abs_tol=1e-4)
        if differs and not self._has_explained_score:
            self._has_explained_score = True
            if self._sums_rewards:
                logger.warning(
                    "As when this run began, its score is the sum of its rewards, which is not the"
                    ' env\'s info["episode"]["r"]. A new run would use that.'
                )
            elif self._settings.score is None:
                logger.info(
                    'The score is the env\'s own return, as in info["episode"]["r"], and not the'
                    " sum of the rewards that reach the trainer."
                )
        return total if self._sums_rewards else ended.recorded_return
