"""Summing up episodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any, Self

from rl_pipeline.envs.contract import Outcome


def mean_metrics(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Each of the env's own metrics, averaged over the games that have it."""
    values = defaultdict(list)
    for outcome in outcomes:
        for name, value in outcome.figures.items():
            values[name].append(value)
    return {name: fmean(seen) for name, seen in values.items()}


def pack_outcomes(outcomes: Iterable[Outcome]) -> list[tuple[Any, ...]]:
    """As plain values, which a user's env may not have given."""
    return [
        (int(game.agent), float(game.score), {k: float(v) for k, v in game.figures.items()}, level)
        for game in outcomes
        for level in [None if game.level is None else str(game.level)]
    ]


@dataclass(frozen=True)
class Evaluation:
    """The episodes that one policy played to be scored."""

    finished: Sequence[Outcome]
    capped: Sequence[float]  # the env's reward so far, in each game that had to be stopped
    deterministic: bool
    held_out_loss: float | None = None  # all there is to judge a clone by when it has no game

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        finished = [Outcome(*game) for game in state["finished"]]
        return cls(finished, state["capped"], state["deterministic"], state["held_out_loss"])

    def state_dict(self) -> dict[str, Any]:
        return vars(self) | {"finished": pack_outcomes(self.finished)}

    @property
    def scores(self) -> list[float]:
        """Capped games count as they stood: leaving them out would favour short ones."""
        return [outcome.score for outcome in self.finished] + list(self.capped)

    @property
    def score(self) -> float | None:
        return fmean(self.scores) if self.finished else None

    @property
    def ranking_score(self) -> float | None:
        """What the best policy is chosen by. Unlike the score, an endless game has one."""
        if self.held_out_loss is not None:
            return -self.held_out_loss
        return fmean(self.scores) if self.scores else None

    def to_dict(self) -> dict[str, Any]:
        """`eval` in the summary."""
        result = mean_metrics(self.finished) | {
            "score_mean": self.score,
            "score_std": pstdev(self.scores) if self.finished else None,
            "episodes": len(self.scores),
            "deterministic": self.deterministic,
            "capped_episodes": len(self.capped),
        }
        if self.held_out_loss is not None:
            result["held_out_loss"] = self.held_out_loss
        if self.capped:
            # The env's own metrics cover only games that ended, so a finish rate would flatter.
            unknown = dict.fromkeys(mean_metrics(self.finished))
            return result | unknown | {"capped_score_mean": fmean(self.capped)}
        by_level = defaultdict(list)
        for outcome in self.finished:
            if outcome.level is not None:
                by_level[outcome.level].append(outcome)
        levels = {
            level: {"score_mean": fmean(game.score for game in games), "episodes": len(games)}
            | mean_metrics(games)
            for level, games in sorted(by_level.items())
        }
        return result | ({"levels": levels} if levels else {})
