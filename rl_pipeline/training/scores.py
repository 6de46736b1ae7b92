"""Summing up episodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any, Self

from rl_pipeline.config.info_keys import SUCCESS_RATE
from rl_pipeline.envs.contract import DRAW, Outcome


def mean_metrics(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Each of the env's own metrics, averaged over the games that have it."""
    values = defaultdict(list)
    for outcome in outcomes:
        for name, value in outcome.figures.items():
            values[name].append(value)
    means = {name: fmean(seen) for name, seen in values.items()}
    if SUCCESS_RATE in means:  # some envs speak of success only when there is one
        means[SUCCESS_RATE] = sum(values[SUCCESS_RATE]) / len(outcomes)
    return means


def pack_outcomes(outcomes: Iterable[Outcome]) -> list[tuple[Any, ...]]:
    """As plain values, which a user's env may not have given."""
    return [
        (int(game.agent), float(game.score), {k: float(v) for k, v in game.figures.items()}, level)
        for game in outcomes
        for level in [None if game.level is None else str(game.level)]
    ]


def as_results(outcomes: Iterable[Outcome], opponent: str) -> list[Outcome]:
    """Those that have a result, with that as their score."""
    return [
        Outcome(game.agent, game.result, {**_rates(game), **game.figures}, opponent)
        for game in outcomes
        if game.result is not None
    ]


def _rates(game: Outcome) -> dict[str, float]:
    """Among more than two teams, only first place is a win."""
    return {
        "win_rate": float(game.result == 1),
        "draw_rate": float(game.result == DRAW),
        "loss_rate": float(game.result not in (1, DRAW)),
        "game_score": game.score,
    }


@dataclass(frozen=True)
class Evaluation:
    """The episodes that one policy played to be scored."""

    finished: Sequence[Outcome]
    capped: Sequence[float]  # the env's reward so far, in each game that had to be stopped
    deterministic: bool
    held_out_loss: float | None = None  # all there is to judge a clone by when it has no game
    is_competitive: bool = False  # if so, a score is a game's result and a level its opponent
    rating: float | None = None  # in self-play, where there are only training games to go by
    lead: float | None = None  # over the best so far, against the same opponents

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        finished = [Outcome(*game) for game in state["finished"]]
        return cls(**{**state, "finished": finished})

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
        if self.rating is not None:
            return self.rating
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
        if self.is_competitive:
            result["competitive"] = True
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
        key = "opponents" if self.is_competitive else "levels"
        return result | ({key: levels} if levels else {})
