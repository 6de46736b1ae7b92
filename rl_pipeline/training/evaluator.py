"""Evaluating one policy of several: beside the others, and against fixed opponents."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from rl_pipeline.envs.contract import DRAW, Env
from rl_pipeline.envs.roles import MultiEnv, OneRole
from rl_pipeline.training.controller import play
from rl_pipeline.training.evaluation import evaluate
from rl_pipeline.training.matches import Game, Lineup, Matches
from rl_pipeline.training.opponents import Player, PolicyPlayer, RandomPlayer, WithPlayers
from rl_pipeline.training.scores import Evaluation, as_results
from rl_pipeline.training.seeding import own_global_randomness
from rl_pipeline.training.trained import Playable

Side = Mapping[str, Playable]  # the policies of one run, by role
RANDOM_PLAY: Side = {}


@dataclass
class Evaluator:
    """Scores policies in one env, always on the same episodes.

    No reward is shaped: an evaluation sees only the env's own reward and score.
    """

    env: MultiEnv
    seed: int
    wants_to_stop: Callable[[], bool] = lambda: False
    seeds_globally: bool = True  # which one thread of several must not do
    _is_abandoned: bool = False

    def abandon(self) -> None:
        """From another thread: end any evaluation at its next step, as Ctrl-C would."""
        self._is_abandoned = True

    def _must_stop(self) -> bool:
        return self._is_abandoned or self.wants_to_stop()

    def score(self, role: str, ours: Side) -> Evaluation:
        """With each of the other roles played by its own policy."""
        config = ours[role].config
        with self._evaluating(ours):
            env = self.as_seen_by(self.env, role, ours)
            if env is None:
                return Evaluation((), (), config.eval.deterministic)
            return evaluate(
                env,
                ours[role].new_controller(),
                config.env.n_evaluator_episode,
                config.eval.max_episode_steps,
                self.seed,
                config.eval.deterministic,
                self._must_stop,
            )

    def results(
        self,
        role: str,
        ours: Side,
        opponents: Mapping[str, Side],
        teams: Sequence[int],
        count: int | None = None,  # of games against each, if not env.n_evaluator_episode
    ) -> Evaluation:
        """Against each of the named opponents, and equally often on each of these teams."""
        config = ours[role].config
        # Where it is not known who plays whom, all of a round's games must have the same lineup.
        can_mix = config.env.has_one_game_a_copy and self.env.copies % len(teams) == 0
        rounds = [teams] if can_mix else [[team] for team in teams]
        count = count or config.env.n_evaluator_episode
        games_a_copy = math.ceil(count / len(rounds) / self.env.copies)
        finished = []
        endless = 0
        for name, theirs in opponents.items():
            for sides in rounds:
                with self._evaluating(ours):
                    games = self._play(role, ours, theirs, sides, games_a_copy)
                finished += as_results([game.outcome for game in games if game.outcome], name)
                endless += sum(map(_is_under_way, games))
        return Evaluation(
            finished, [DRAW] * endless, config.eval.deterministic, is_competitive=True
        )

    def as_seen_by(self, env: MultiEnv, role: str, ours: Side) -> Env | None:
        """The env for one role, with our other policies in it. None if that role never appears."""
        generator = torch.Generator().manual_seed(self.seed + 1)
        partners = {
            other: PolicyPlayer(
                each.new_controller(), None if each.config.eval.deterministic else generator
            )
            for other, each in ours.items()
            if other != role
        }
        env = WithPlayers(env, partners) if partners else env
        if role not in env.specs:
            env.reset(self.seed)
            for _ in range(ours[role].config.eval.max_episode_steps):
                if role in env.step({}):
                    break
        return OneRole(env, role) if role in env.specs else None

    def _play(
        self, role: str, ours: Side, theirs: Side, teams: Sequence[int], games_a_copy: int
    ) -> list[Game]:
        """The first games to start in each copy, since the first to end would be the shortest."""
        config = ours[role].config
        fixture = _Fixture(self._players(theirs, ours), teams, role, games_a_copy)
        env = self.as_seen_by(
            Matches(self.env, fixture, config.env.has_one_game_a_copy), role, ours
        )
        if env is None:
            return []
        fixture.start_counting()
        turns = play(env, ours[role].new_controller(), self.seed, config.eval.deterministic)
        under_way: list[Game] = []
        seen = 0
        quiet = 0  # steps since a game that counts began or ended
        for _ in turns:
            before = (seen, len(under_way))
            under_way = list(filter(_is_under_way, under_way + fixture.games[seen:]))
            seen = len(fixture.games)
            quiet = quiet + 1 if (seen, len(under_way)) == before else 0
            is_over = seen == games_a_copy * env.copies and not under_way
            if is_over or quiet > config.eval.max_episode_steps:
                break
            if self._must_stop():
                raise KeyboardInterrupt
        return fixture.games

    def _players(self, theirs: Side, ours: Side) -> dict[str, Player]:
        """One for each of our roles. Any that the opponent has no policy for plays at random.

        They sample their actions, or a game with no luck in it would always go the same way.
        """
        generator = torch.Generator().manual_seed(self.seed + 2)
        random = np.random.default_rng(self.seed)
        players: dict[str, Player] = {}
        for role, own in ours.items():
            if role in theirs:
                players[role] = PolicyPlayer(theirs[role].new_controller(), generator)
            else:
                players[role] = RandomPlayer(own.spec.action, random)
        return players

    @contextmanager
    def _evaluating(self, ours: Side) -> Iterator[None]:
        with ExitStack() as stack:
            if self.seeds_globally:
                stack.enter_context(own_global_randomness(self.seed))
            for each in ours.values():
                stack.enter_context(each.policy.eval_mode())
            yield


def _is_under_way(game: Game) -> bool:
    """One that was lost to a crash has neither an outcome nor members."""
    return game.outcome is None and bool(game.members)


class _Fixture:
    """A `Matchmaker` for games against one opponent. Each copy takes our teams in turn."""

    def __init__(
        self, players: Mapping[str, Player], teams: Sequence[int], role: str, games_a_copy: int
    ) -> None:
        self._players = players
        self._teams = teams
        self._role = role
        self._games_a_copy = games_a_copy
        self.start_counting()

    def start_counting(self) -> None:
        self.games: list[Game] = []  # those that count
        self._started: Counter[int] = Counter()  # by copy

    def lineup(self, copy: int) -> Lineup:
        team = self._teams[(copy + self._started[copy]) % len(self._teams)]
        return Lineup(team, dict.fromkeys(self._players, 0))

    def player(self, role: str, opponent: int) -> Player:
        return self._players[role]

    def note_start(self, role: str, game: Game) -> None:
        if role == self._role:
            self._started[game.copy] += 1
            if self._started[game.copy] <= self._games_a_copy:
                self.games.append(game)

    def note_result(self, role: str, lineup: Lineup, result: float) -> None:
        """The game's outcome has it too."""

    def note_last_reward(self, team: int, result: float) -> None:
        """Training has already checked those."""

    def note_decisions(self, role: str, ours: int, theirs: int) -> None:
        """Nothing here depends on them."""
