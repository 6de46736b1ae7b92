"""A policy's past selves, with their Elo ratings and how the learner fares against each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from rl_pipeline.config.policies import SelfPlaySettings
from rl_pipeline.training.trained import Weights

ELO_SCALE = 400  # a lead of this much means odds of ten to one
RECORD_GAMES = 100  # about how many of its latest games a snapshot's record rests on
LEAST_PRIORITY = 0.01  # so that a beaten snapshot is still met, in case that has been unlearnt


def expected_result(rating: float, opponents_rating: float) -> float:
    return 1 / (1 + 10 ** ((opponents_rating - rating) / ELO_SCALE))


@dataclass
class Snapshot:
    """The actor as it once was. Its fields are keys of a checkpoint."""

    weights: Weights
    updates: int  # that the policy had had
    rating: float | None  # None: it stands for the latest policy, and shares that one's rating
    # The learner's record against it. It starts as one draw, and older games fade.
    points: float = 0.5
    games: float = 1.0

    def note_result(self, result: float) -> None:
        kept = 1 - 1 / RECORD_GAMES
        self.points = kept * self.points + result
        self.games = kept * self.games + 1

    @property
    def priority(self) -> float:
        """(1 - the learner's mean result)^2, as in AlphaStar's prioritised fictitious self-play."""
        return max((1 - self.points / self.games) ** 2, LEAST_PRIORITY)


class Pool:
    """The snapshots of one policy, by number: its window, and any others that are still playing."""

    def __init__(self, settings: SelfPlaySettings) -> None:
        self.settings = settings
        self.rating = settings.initial_elo  # the learner's
        self.snapshots: dict[int, Snapshot] = {}
        self.window: list[int] = []  # oldest first
        self._count = 0

    def save(self, weights: Weights, updates: int) -> None:
        """Add a past self, with the learner's present rating."""
        self.window.append(self._add(Snapshot(weights, updates, self.rating)))
        del self.window[: -self.settings.window]

    def latest(self, updates: int) -> int | None:
        """The copy of the latest policy, if one has been made since its last update."""
        copies = (n for n, s in self.snapshots.items() if s.rating is None and s.updates == updates)
        return next(copies, None)

    def add_latest(self, weights: Weights, updates: int) -> int:
        return self._add(Snapshot(weights, updates, rating=None))

    def draw(self, generator: torch.Generator) -> int | None:
        """One from the window, or None for the latest policy."""
        if torch.rand((), generator=generator) < self.settings.play_against_latest_model_ratio:
            return None
        return self.window[
            int(torch.multinomial(torch.tensor(self.odds()), 1, generator=generator))
        ]

    def odds(self) -> list[float]:
        """Of each in the window, relative to the others."""
        is_uniform = self.settings.sampling == "uniform"
        return [1.0 if is_uniform else self.snapshots[each].priority for each in self.window]

    def rating_of(self, number: int) -> float:
        rating = self.snapshots[number].rating
        return self.rating if rating is None else rating

    def note_game(self, number: int, learners_result: float, learners_gain: float) -> None:
        """One of these snapshots has played. It loses the rating that the learner gains."""
        snapshot = self.snapshots[number]
        snapshot.note_result(learners_result)
        if snapshot.rating is None:
            self.rating -= learners_gain
        else:
            snapshot.rating -= learners_gain

    def keep_only(self, playing: Collection[int]) -> None:
        """And those in the window."""
        kept = {*playing, *self.window}
        self.snapshots = {n: each for n, each in self.snapshots.items() if n in kept}

    def state_dict(self) -> dict[str, Any]:
        snapshots = {number: vars(each).copy() for number, each in self.snapshots.items()}
        window = list(self.window)
        return {
            "rating": self.rating,
            "snapshots": snapshots,
            "window": window,
            "count": self._count,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rating = state["rating"]
        self.snapshots = {number: Snapshot(**each) for number, each in state["snapshots"].items()}
        self.window = list(state["window"])[-self.settings.window :]
        self._count = state["count"]

    def _add(self, snapshot: Snapshot) -> int:
        self.snapshots[self._count] = snapshot
        self._count += 1
        return self._count - 1
