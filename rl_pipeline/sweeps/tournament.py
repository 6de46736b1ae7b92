"""Runs of a competitive game, played against each other."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import DRAW
from rl_pipeline.runs import terminal
from rl_pipeline.sweeps.ratings import fit_ratings, win_interval
from rl_pipeline.sweeps.results import Result

USUAL_GAMES = 100
MOST_RIVALS = 12  # that one run plays, or a large sweep's games would outlast its training


@dataclass(frozen=True)
class Rules:
    """How the games are played."""

    games: int = USUAL_GAMES  # for each pair
    trust: bool = False
    code_folders: Sequence[Path] = ()
    executable: str | None = None  # a build to play in, in place of the runs' own game


@dataclass(frozen=True)
class Tournament:
    """The results of each pair of runs that met, from the side of the first."""

    runs: Sequence[Result]
    results: dict[tuple[int, int], list[float]] = field(default_factory=dict)

    def standings(self) -> list[dict[str, Any]]:
        """For each run. Its `score` is the mean result to expect against all of the others."""
        count = len(self.runs)
        points, games, wins, draws = np.zeros((4, count, count))
        for (one, other), results in self.results.items():
            ours = np.array(results)
            for pair, seen in (((one, other), ours), ((other, one), 1 - ours)):
                points[pair] = seen.sum()
                games[pair] = len(seen)
                wins[pair] = (seen > DRAW).sum()
                draws[pair] = (seen == DRAW).sum()
        ratings = fit_ratings(points, games)
        return [
            {
                "run": run.location,
                "score": float(score),
                "rating": float(rating),
                "rating_interval": (float(rating - margin), float(rating + margin)),
                **_record(wins[place].sum(), draws[place].sum(), games[place].sum()),
            }
            for place, (run, score, rating, margin) in enumerate(
                zip(self.runs, ratings.expected_results(), *ratings, strict=True)
            )
        ]

    def pairs(self) -> list[dict[str, Any]]:
        return [
            {
                "run": self.runs[one].location,
                "opponent": self.runs[other].location,
                **_record(sum(each > DRAW for each in results), results.count(DRAW), len(results)),
            }
            for (one, other), results in self.results.items()
        ]


def _record(wins: float, draws: float, games: float) -> dict[str, Any]:
    """Among more than two teams, a win is to beat most of the others."""
    return {
        "games": int(games),
        "win_rate": float(wins / games),
        "win_interval": win_interval(int(wins), int(games)),
        "draw_rate": float(draws / games),
    }


def pairings(count: int) -> list[tuple[int, int]]:
    """Every pair or, among many, those at a few distances round a ring."""
    half = count // 2
    distances = {round(each) for each in np.linspace(1, half, min(half, MOST_RIVALS // 2))}
    pairs = itertools.combinations(range(count), 2)
    return [(a, b) for a, b in pairs if min(b - a, count - b + a) in distances]


def play_tournament(runs: Sequence[Result], rules: Rules) -> Tournament:
    """Each run's best policies play each side equally often, with sampled actions."""
    from rl_pipeline.runs import playing  # which imports torch
    from rl_pipeline.runs.saved import open_networks, open_policies
    from rl_pipeline.training.seeding import Stream

    changes: dict[str, Any] = {
        "eval": {"deterministic": False, "opponents": []},
        # Which sets the number of copies, so that each run's games on each side fill them.
        "env": {"n_evaluator_episode": math.ceil(rules.games / 4)},
    }
    game = {"executable": rules.executable} if rules.executable else {}
    with_game = changes | {"env": changes["env"] | game}
    host = open_policies(runs[0].checkpoints, with_game, rules.trust, rules.code_folders)
    if host.config.env.in_editor:
        raise UserError("They were trained in the Editor. Name a build of the scene with --env.")
    entrants = [
        open_networks(run.checkpoints, rules.trust, rules.code_folders, changes) for run in runs
    ]

    tournament = Tournament(runs)
    pairs = pairings(len(runs))
    terminal.say(f"Playing the runs against each other: {len(pairs)} x {rules.games} games.")
    envs = playing.factory_for(host.config, rules.trust)
    with playing.open_stage(envs, host.by_name, Stream.TOURNAMENT) as stage:
        if not stage.has_teams:
            raise UserError("All of the game's agents are on one team.")
        sides = [playing.as_opponent(each, stage.ours) for each in entrants]
        if any(side.keys() != stage.ours.keys() for side in sides):
            raise UserError("They do not all have a policy for each behaviour.")
        # One role speaks for each team.
        speakers = {
            team: role for role in reversed(list(stage.ours)) for team in stage.teams_of(role)
        }
        roles = list(dict.fromkeys(speakers.values()))
        games = math.ceil(rules.games / 2 / len(roles))
        seeds = itertools.count(stage.evaluator.seed, step=3)

        def results_of(one: int, other: int) -> list[float]:
            evaluator = replace(stage.evaluator, seed=next(seeds))
            results = []
            for role in roles:
                teams = [team for team in speakers if speakers[team] == role]
                rival = {"": sides[other]}
                results += evaluator.results(role, sides[one], rival, teams, games).scores
            return results

        for one, other in pairs:
            # From both points of view, since a game may show a win more plainly than a loss.
            results = results_of(one, other) + [1 - each for each in results_of(other, one)]
            tournament.results[one, other] = results
            if not results:
                raise UserError("No game between them began.")
    return tournament
