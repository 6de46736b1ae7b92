"""Self-play: one team learns at a time, while past selves play the others."""

import logging
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import torch

from rl_pipeline.envs.contract import Actions, Statistic
from rl_pipeline.envs.roles import MultiEnv, RoleWrapper, Steps
from rl_pipeline.training.callbacks import Callback
from rl_pipeline.training.collector import Collected
from rl_pipeline.training.matches import Game, Lineup, Matches
from rl_pipeline.training.opponents import PolicyPlayer
from rl_pipeline.training.pool import Pool, expected_result
from rl_pipeline.training.rivalry import Rivalry
from rl_pipeline.training.trained import actor_weights, load_actor_weights
from rl_pipeline.training.trainee import Trainee
from rl_pipeline.utils.state import Stateful

logger = logging.getLogger(__name__)


class PastSelves(Callback, Stateful):
    """One trainee's part in self-play: when it is saved, and which of its snapshots play."""

    saved = ("pool", "opponent", "steps_on_team", "_steps_since_save", "_steps_since_swap")

    def __init__(self, trainee: Trainee, rivalry: Rivalry, generator: torch.Generator) -> None:
        assert trainee.config.self_play is not None
        self.trainee = trainee
        self.pool = Pool(trainee.config.self_play)
        self.players: dict[int, PolicyPlayer] = {}  # by snapshot
        self.steps_on_team = 0
        self._rivalry = rivalry
        self._generator = generator
        self._spare_players: list[PolicyPlayer] = []  # since copying a network is slow
        self._steps_since_save = 0
        self._steps_since_swap = 0
        self._results: list[float] = []  # in this rollout
        self.pool.save(actor_weights(trainee.policy), trainee.counters.updates)
        self.opponent = self.pool.window[0]  # for the games that start from now on

    def note_decisions(self, ours: int, theirs: int) -> None:
        pool = self.pool
        updates = self.trainee.counters.updates
        self.steps_on_team += ours
        self._steps_since_save += ours
        self._steps_since_swap += theirs
        has_changed = updates != pool.snapshots[pool.window[-1]].updates
        if self._steps_since_save >= pool.settings.save_steps and has_changed:
            self._steps_since_save = 0
            pool.save(actor_weights(self.trainee.policy), updates)

    def note_result(self, result: float, gain: float) -> None:
        self.pool.rating += gain
        self._results.append(result)

    @property
    def is_due_a_swap(self) -> bool:
        return self._steps_since_swap >= self.pool.settings.swap_steps

    def swap(self) -> None:
        """The latest policy plays as a copy, since an update would change it in mid-episode."""
        pool = self.pool
        updates = self.trainee.counters.updates
        drawn = pool.draw(self._generator)
        if drawn is None:
            drawn = pool.latest(updates)
        if drawn is None:
            drawn = pool.add_latest(actor_weights(self.trainee.policy), updates)
        self.opponent = drawn
        self._steps_since_swap = 0

    def player(self, number: int) -> PolicyPlayer:
        if number not in self.players:
            if not self._spare_players:
                controller = self.trainee.live.copy().new_controller()
                self._spare_players.append(PolicyPlayer(controller, self._generator))
            player = self.players[number] = self._spare_players.pop()
            load_actor_weights(player.controller.policy, self.pool.snapshots[number].weights)
            player.forget()
        return self.players[number]

    @property
    def has_snapshots_to_spare(self) -> bool:
        return len(self.pool.snapshots) > len(self.pool.window) + len(self.players) + 1

    def keep_only(self, playing: set[int]) -> None:
        self.pool.keep_only({*playing, self.opponent})
        self._spare_players += [self.players.pop(each) for each in self.players.keys() - playing]

    def on_rollout_end(self, collected: Collected) -> None:
        if not self._rivalry.has_teams:
            logger.warning(
                "Self-play needs two teams, and all of the agents so far are on one. So there are"
                " no opponents, and the policy is judged by its score."
            )
        collected.statistics += [
            Statistic("self_play/elo", self.pool.rating, "latest"),
            Statistic("self_play/pool_size", len(self.pool.window), "latest"),
            *(Statistic("self_play/result", result) for result in self._results),
        ]
        self._results = []


class SelfPlay(RoleWrapper):
    """A `MultiEnv` that shows only the agents who learn. It is its own `Matchmaker`.

    A new team or opponent takes over in the games that start from then on, so no episode is lost.
    """

    def __init__(
        self,
        env: MultiEnv,
        rivalry: Rivalry,
        one_game_a_copy: bool,
        patience: int,
        generator: torch.Generator,
    ) -> None:
        """If no game starts in `patience` steps of the env, all are restarted to make a change."""
        self._matches = Matches(env, self, one_game_a_copy)
        super().__init__(self._matches)
        self.past_selves: dict[str, PastSelves] = {}  # by role
        self._rivalry = rivalry
        self._patience = patience
        self._generator = generator
        self._team: int | None = None  # that learns; None until the first game
        self._has_played = False  # whether a game has begun since that team's turn did
        self._waited: int | None = None  # steps since a change that no game has yet taken up
        self._silence = 0  # steps since the learning team's last decision
        self._absent: set[int] = set()  # teams that fell silent, and have not been heard since

    def add(self, trainee: Trainee) -> PastSelves:
        past_selves = PastSelves(trainee, self._rivalry, self._generator)
        self.past_selves[trainee.role] = past_selves
        trainee.callbacks.append(past_selves)
        return past_selves

    def step(self, actions: Mapping[str, Actions]) -> Steps:
        self._note_any_absence()
        self._make_changes()
        if self._waited is not None:
            self._waited += 1
            if self._waited > self._patience:
                logger.warning(
                    f"No game began in {self._patience:,} steps (eval.max_episode_steps), so the"
                    " game is reset to change opponents. A group's game ends only when none of its"
                    " members is left."
                )
                return self.reset(int(torch.randint(2**31, (), generator=self._generator)))
        return super().step(actions)

    # As a `Matchmaker`.

    def lineup(self, copy: int) -> Lineup:
        if self._team is None:
            self._team = min(self._teams_that_learn(), default=0)
        self._has_played = True
        self._waited = None
        return Lineup(self._team, {role: each.opponent for role, each in self.past_selves.items()})

    def player(self, role: str, opponent: int) -> PolicyPlayer:
        return self.past_selves[role].player(opponent)

    def note_start(self, role: str, game: Game) -> None:
        """Every game counts, so only its result matters."""

    def note_decisions(self, role: str, ours: int, theirs: int) -> None:
        if role not in self.past_selves:
            return
        self.past_selves[role].note_decisions(ours, theirs)
        if ours:
            self._silence = 0
            self._absent -= {self._team}
        if theirs and self._absent:
            self._absent -= self.past_selves[role].trainee.teams - {self._team}

    def note_last_reward(self, team: int, result: float) -> None:
        self._rivalry.note_last_reward(team, result)

    def note_result(self, role: str, lineup: Lineup, result: float) -> None:
        """Elo's rule with a K of 1, as in ML-Agents. Several opponents count as their mean."""
        opponents = [
            (self.past_selves[each].pool, number)
            for each, number in lineup.opponents.items()
            if self.past_selves[each].trainee.teams - {lineup.team}
        ]
        if role not in lineup.opponents or not opponents:
            return
        learner = self.past_selves[role]
        their_rating = fmean(pool.rating_of(number) for pool, number in opponents)
        gain = result - expected_result(learner.pool.rating, their_rating)
        learner.note_result(result, gain)
        for pool, number in opponents:
            pool.note_game(number, result, gain)

    # Saving. Each policy's `PastSelves` is saved with it.

    def state_dict(self, with_games: bool) -> dict[str, Any]:
        state: dict[str, Any] = {
            "team": self._team,
            "generator": self._generator.get_state(),
            "games": None,
        }
        if with_games:
            controllers = {
                role: {n: player.controller.state_dict() for n, player in each.players.items()}
                for role, each in self.past_selves.items()
            }
            games = {"matches": self._matches.state_dict(), "controllers": controllers}
            state["games"] = games | {"has_played": self._has_played, "waited": self._waited}
        return state

    def load_state_dict(self, state: Mapping[str, Any], with_games: bool) -> None:
        self._team = state["team"]
        self._generator.set_state(state["generator"])
        if with_games:
            games = state["games"]
            self._has_played = games["has_played"]
            self._waited = games["waited"]
            self._matches.load_state_dict(games["matches"])
            for role, each in self.past_selves.items():
                each.players.clear()
                for number, controller in games["controllers"][role].items():
                    each.player(number).controller.load_state_dict(controller)

    def _teams_that_learn(self) -> list[int]:
        trainees = [each.trainee for each in self.past_selves.values()]
        teams = {team for each in trainees if not each.counters.is_done for team in each.teams}
        return sorted(teams - self._absent)

    def _note_any_absence(self) -> None:
        """A turn is counted in the team's own steps, so one that has left would never end it."""
        self._silence += 1
        if self._silence > self._patience and self._team in self._teams_that_learn():
            assert self._team is not None
            self._absent.add(self._team)
            logger.warning(
                f"Team {self._team} asked for no decision in {self._patience:,} steps"
                " (eval.max_episode_steps), so it gives up its turn to learn until it is back."
            )

    def _make_changes(self) -> None:
        changes_team = self._has_played and self._is_due_a_team_change() and self._change_team()
        swapping = [
            each
            for each in self.past_selves.values()
            # One that now sits out has been learning since its last draw.
            if each.is_due_a_swap or (changes_team and self._team not in each.trainee.teams)
        ]
        for each in swapping:
            each.swap()
        for role, each in self.past_selves.items():
            if each in swapping or each.has_snapshots_to_spare:
                lineups = self._matches.lineups
                each.keep_only({game.opponents[role] for game in lineups if role in game.opponents})
        if self._waited is None and (changes_team or swapping):
            self._waited = 0
        self._has_played &= not changes_team

    def _is_due_a_team_change(self) -> bool:
        learning = [
            each
            for each in self.past_selves.values()
            if self._team in each.trainee.teams and not each.trainee.counters.is_done
        ]
        is_over = (each.steps_on_team >= each.pool.settings.steps_on_a_team for each in learning)
        return not learning or self._team in self._absent or any(is_over)

    def _change_team(self) -> bool:
        """To the next that has something left to learn. Returns whether there is another."""
        teams = self._teams_that_learn()
        before = self._team
        for each in self.past_selves.values():
            each.steps_on_team = 0
        later = [team for team in teams if before is None or team > before]
        self._team = next(iter(later or teams), before)
        self._silence = 0
        return self._team != before
