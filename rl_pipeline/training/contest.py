"""Judging a policy in a competitive game, where its mean score says nothing of its skill."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

from rl_pipeline.config.policies import PAST_SELVES
from rl_pipeline.envs.contract import Outcome
from rl_pipeline.training.evaluator import Evaluator, Side
from rl_pipeline.training.pool import Pool
from rl_pipeline.training.rivalry import Rivalry
from rl_pipeline.training.scores import Evaluation, as_results
from rl_pipeline.training.trained import LivePolicy, Weights, actor_weights


class Contest:
    """One policy's games against fixed opponents.

    Its score is its mean result against `opponents`, which never change. Those are soon beaten
    every time, so to be the best it must also do as well as the best so far against past selves.
    """

    def __init__(
        self,
        role: str,
        ours: Mapping[str, LivePolicy],  # all of the run's policies
        rivalry: Rivalry,
        opponents: Mapping[str, Side],
        evaluator: Evaluator | None,  # None: there are only training games
    ) -> None:
        self.pool: Pool | None = None  # in self-play
        self._role = role
        self._ours = ours
        self._rivalry = rivalry
        self._opponents = opponents
        self._evaluator = evaluator
        self._evaluations = 0
        self._past: dict[int, dict[str, Weights]] = {}  # every role's, by evaluation
        self._best: Weights | None = None

    @property
    def is_on(self) -> bool:
        config = self._ours[self._role].config
        is_asked_for = config.self_play is not None or bool(config.eval.opponents)
        return self._rivalry.is_zero_sum or (is_asked_for and self._rivalry.has_teams)

    def training_results(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return outcomes if self.pool is None else as_results(outcomes, PAST_SELVES)

    def evaluate(self, training_episodes: Evaluation) -> Evaluation:
        """With nothing fixed to play against, the latest policy counts as the best."""
        if self._evaluator is None:
            if self.pool is None:
                return replace(training_episodes, lead=0.0)
            lead = None if self._elo_shows_skill else 0.0
            rating = self.pool.rating
            return replace(training_episodes, is_competitive=True, rating=rating, lead=lead)
        if not self._rivalry.has_teams:
            return replace(self._evaluator.score(self._role, self._ours), lead=0.0)

        teams = self._rivalry.teams_of(self._role)
        evaluation = self._evaluator.results(self._role, self._ours, self._opponents, teams)
        lead = 0.0
        if self._best is not None:
            past = {f"past {number}": self._side(each) for number, each in self._past.items()}
            against_past = self._evaluator.results(self._role, self._ours, past, teams)
            best = {**self._ours, **self._side({self._role: self._best})}
            bests = self._evaluator.results(self._role, best, {**self._opponents, **past}, teams)
            lead = _mean(evaluation.scores + against_past.scores) - _mean(bests.scores)
        self._remember_these_policies()
        return replace(evaluation, lead=lead)

    def note_best(self) -> None:
        if self._evaluator is not None:
            self._best = actor_weights(self._ours[self._role].policy)

    def state_dict(self) -> dict[str, Any]:
        return {"evaluations": self._evaluations, "past": dict(self._past), "best": self._best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._evaluations = state["evaluations"]
        self._past = dict(state["past"])
        self._best = state["best"]

    @property
    def _elo_shows_skill(self) -> bool:
        """It also falls for a policy that has the weaker side, or whose draws read as losses."""
        teams = self._rivalry.teams_of(self._role)
        plays_every_side = all(self._rivalry.teams_of(each) == teams for each in self._ours)
        return plays_every_side and self._rivalry.has_fair_results

    def _side(self, weights: Mapping[str, Weights]) -> dict[str, LivePolicy]:
        return {role: self._ours[role].copy(each) for role, each in weights.items()}

    def _remember_these_policies(self) -> None:
        """Those that are kept stay spread over the run, and include the newest."""
        self._evaluations += 1
        now = {role: actor_weights(each.policy) for role, each in self._ours.items()}
        self._past[self._evaluations] = now
        while len(self._past) > self._ours[self._role].config.eval.past_selves:
            numbers = [0, *self._past]
            gaps = {
                middle: after - before
                for (before, middle), (_, after) in pairwise(pairwise(numbers))
            }
            del self._past[min(gaps, key=gaps.__getitem__, default=numbers[-1])]


def _mean(scores: Sequence[float]) -> float:
    return fmean(scores) if scores else 0.0
