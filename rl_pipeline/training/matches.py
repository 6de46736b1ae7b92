"""Games between teams, in which the caller plays one team and opponents play the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    DRAW,
    Actions,
    ActionSpec,
    Agents,
    Decisions,
    Outcome,
    Step,
    rows_of,
)
from rl_pipeline.envs.roles import MultiEnv, RoleWrapper, Steps
from rl_pipeline.training.opponents import Player
from rl_pipeline.utils.state import pack

# Who plays an agent. Opponents have numbers from 0.
OURS = -1
NOBODY = -2  # it is between episodes

Member = tuple[str, int]  # a role and an agent
GameKey = tuple[Any, ...]


class Lineup(NamedTuple):
    """Who plays a game. The caller plays one team, and all of any role that has no opponent."""

    team: int
    opponents: Mapping[str, int]  # by role: the number of the one that plays its other teams

    def is_ours(self, role: str, team: int) -> bool:
        return team == self.team or role not in self.opponents


@dataclass(eq=False)
class Game:
    """One game, from the side of our team."""

    copy: int
    lineup: Lineup
    members: set[Member] = field(default_factory=set)  # of any team, whose episodes are under way
    our_roles: set[str] = field(default_factory=set)  # for which it has begun
    outcome: Outcome | None = None  # of the last of ours to end, with the team's result


class _Ended(NamedTuple):
    """An agent of any team whose outcome has come."""

    outcome: Outcome
    game: Game
    is_ours: bool


class Matchmaker(Protocol):
    """What decides each game's lineup, and hears how it went."""

    def lineup(self, copy: int) -> Lineup:
        """For a game that is starting."""

    def player(self, role: str, opponent: int) -> Player: ...

    def note_start(self, role: str, game: Game) -> None:
        """A game in which this role plays for our team has begun."""

    def note_result(self, role: str, lineup: Lineup, result: float) -> None:
        """Once for each game that our team played to its end."""

    def note_last_reward(self, team: int, result: float) -> None:
        """What any team's last reward in a game says of it, where the env gives no results."""

    def note_decisions(self, role: str, ours: int, theirs: int) -> None: ...


class Matches(RoleWrapper):
    """A `MultiEnv` that shows the caller only its own agents, and settles each game's result.

    A game keeps its lineup until all of its agents have ended, so an opponent changes only between
    episodes. Where a copy holds many games, a group counts as one, and so does an agent in none.
    """

    def __init__(self, env: MultiEnv, matchmaker: Matchmaker, one_game_a_copy: bool) -> None:
        super().__init__(env)
        self._matchmaker = matchmaker
        self._one_game_a_copy = one_game_a_copy
        self._games: dict[GameKey, Game] = {}
        self._game_of: dict[Member, GameKey] = {}
        self._played_by: dict[str, AgentTable] = {}
        self._action_specs: dict[str, ActionSpec] = {}
        self._asked: dict[str, NDArray[np.int64]] = {}  # who plays each row of the last decisions

    @property
    def lineups(self) -> list[Lineup]:
        """Of the games under way."""
        return [game.lineup for game in self._games.values()]

    def reset(self, seed: int) -> Steps:
        """Our agents that were under way are reported as dropped."""
        dropped = {role: self._leave(role, self._under_way(role)) for role in self._played_by}
        steps = super().reset(seed)
        return {role: replace(step, dropped=dropped.get(role)) for role, step in steps.items()}

    def step(self, actions: Mapping[str, Actions]) -> Steps:
        return super().step({role: self._joined(role, actions.get(role)) for role in self._asked})

    def pass_on(self, steps: Steps) -> Steps:
        # All endings come first: only then is it known which games are over.
        ending = {role: self._games_ending_in(role, step) for role, step in steps.items()}
        ours = {role: self._without_their_endings(role, step) for role, step in steps.items()}
        for role, step in ours.items():
            self._note_last_rewards(steps[role], ending[role])
            step.outcomes = self._with_results(role, step, ending[role])
        for role, step in ours.items():
            step.decisions = self._share_out(role, step.decisions)
        return ours

    def state_dict(self) -> dict[str, Any]:
        return {
            "games": [
                (
                    key,
                    game.copy,
                    game.lineup.team,
                    dict(game.lineup.opponents),
                    sorted(game.members),
                )
                for key, game in self._games.items()
            ],
            "played_by": pack(self._played_by),
            "asked": pack(self._asked),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._games = {
            key: Game(copy, Lineup(team, opponents), set(members))
            for key, copy, team, opponents, members in state["games"]
        }
        self._game_of = {each: key for key, game in self._games.items() for each in game.members}
        for role, table in state["played_by"].items():
            self._players_of(role).load_state_dict(table)
        self._asked = {role: asked.numpy() for role, asked in state["asked"].items()}

    def _players_of(self, role: str) -> AgentTable:
        if role not in self._played_by:
            self._played_by[role] = AgentTable(np.int64, fill=NOBODY)
            self._action_specs[role] = self.specs[role].action
        return self._played_by[role]

    def _under_way(self, role: str) -> Agents:
        return np.flatnonzero(self._players_of(role).values != NOBODY)

    def _games_ending_in(self, role: str, step: Step) -> list[_Ended]:
        """Where a copy is one game, an outcome may come later than the agent's own ending."""
        ending = []
        for outcome in step.outcomes:
            key = self._game_of.get((role, outcome.agent), ("copy", outcome.agent % self.copies))
            if (game := self._games.get(key)) is None:
                continue
            if outcome.team is None:
                is_ours = self._players_of(role).values[outcome.agent] == OURS
            else:
                is_ours = game.lineup.is_ours(role, outcome.team)
            ending.append(_Ended(outcome, game, is_ours))
        return ending

    def _without_their_endings(self, role: str, step: Step) -> Step:
        endings = step.endings
        if endings is not None:
            is_ours = self._players_of(role)[endings.agents] == OURS
            self._leave(role, endings.agents)
            endings = rows_of(endings, is_ours) if is_ours.any() else None
        dropped = None if step.dropped is None else self._leave(role, step.dropped)
        return replace(step, endings=endings, dropped=dropped)

    def _leave(self, role: str, agents: Agents) -> Agents:
        """Take these agents out of their games. Returns those of them that were ours."""
        players = self._players_of(role)[agents]
        self._players_of(role).clear(agents)
        for opponent in set(players.tolist()) - {OURS, NOBODY}:
            self._matchmaker.player(role, opponent).forget(agents[players == opponent])
        for agent in agents[players != NOBODY].tolist():
            key = self._game_of.pop((role, agent))
            self._games[key].members.remove((role, agent))
            if not self._games[key].members:
                del self._games[key]
        return agents[players == OURS]

    def _with_results(self, role: str, step: Step, ending: list[_Ended]) -> list[Outcome]:
        """Our outcomes. Of each game, only one of the last to end has the result."""
        outcomes = []
        settled = set()
        for outcome, game, is_ours in ending:
            if not is_ours:
                continue
            if game in settled or self._has_ours_under_way(game):
                outcomes.append(replace(outcome, result=None))
                continue
            settled.add(game)
            result = _last_rewards_sign(step, outcome) if outcome.result is None else outcome.result
            if result is not None:
                self._matchmaker.note_result(role, game.lineup, result)
            game.outcome = replace(outcome, result=DRAW if result is None else result)
            outcomes.append(game.outcome)
        return outcomes

    def _note_last_rewards(self, step: Step, ending: list[_Ended]) -> None:
        over = {game: outcome for outcome, game, _ in ending if not game.members}
        for outcome in over.values():
            result = _last_rewards_sign(step, outcome) if outcome.result is None else None
            if result is not None and outcome.team is not None:
                self._matchmaker.note_last_reward(outcome.team, result)

    def _has_ours_under_way(self, game: Game) -> bool:
        return any(self._played_by[role].values[agent] == OURS for role, agent in game.members)

    def _share_out(self, role: str, decisions: Decisions) -> Decisions:
        """Show the opponents their rows, and return ours."""
        table = self._players_of(role)
        players = table[decisions.agents]
        for row in np.flatnonzero(players == NOBODY).tolist():
            players[row] = self._seat(role, decisions, row)
        table[decisions.agents] = self._asked[role] = players

        for opponent in _opponents_among(players):
            theirs = rows_of(decisions, np.flatnonzero(players == opponent))
            self._matchmaker.player(role, opponent).observe(Step(theirs))
        ours = np.flatnonzero(players == OURS)
        self._matchmaker.note_decisions(role, len(ours), len(players) - len(ours))
        return decisions if len(ours) == len(players) else rows_of(decisions, ours)

    def _seat(self, role: str, decisions: Decisions, row: int) -> int:
        """Put an agent whose episode is starting in its game. Returns who plays it."""
        if decisions.team is None:
            raise UserError("The env's spec has teams, but its Decisions give no `team`.")
        agent = int(decisions.agents[row])
        copy = agent % self.copies
        group = 0 if decisions.group is None else int(decisions.group[row])
        key: GameKey = ("group", group) if group else ("agent", role, agent)
        if self._one_game_a_copy:
            key = ("copy", copy)
        if key not in self._games:
            self._games[key] = Game(copy, self._matchmaker.lineup(copy))
            # It counts even if it ends before our first turn, as when the other side folds.
            for each in self.specs if self._one_game_a_copy else ():
                self._enter(each, self._games[key])
        game = self._games[key]
        game.members.add((role, agent))
        self._game_of[role, agent] = key
        if not game.lineup.is_ours(role, decisions.team[row]):
            return game.lineup.opponents[role]
        self._enter(role, game)
        return OURS

    def _enter(self, role: str, game: Game) -> None:
        if role not in game.our_roles:
            game.our_roles.add(role)
            self._matchmaker.note_start(role, game)

    def _joined(self, role: str, ours: Actions | None) -> Actions:
        """Our actions and the opponents', in the order of the env's own decisions."""
        players = self._asked[role]
        pieces = {
            each: self._matchmaker.player(role, each).act() for each in _opponents_among(players)
        }
        if ours is not None:
            if not pieces:
                return ours
            pieces[OURS] = ours
        spec = self._action_specs[role]
        joined = Actions(
            np.zeros((len(players), spec.continuous), np.float32),
            np.zeros((len(players), len(spec.branches)), np.int64),
        )
        for player, actions in pieces.items():
            joined.continuous[players == player] = actions.continuous
            joined.discrete[players == player] = actions.discrete
        return joined


def _opponents_among(players: NDArray[np.int64]) -> list[int]:
    return sorted(set(players.tolist()) - {OURS})


def _last_rewards_sign(step: Step, outcome: Outcome) -> float | None:
    """ML-Agents' rule for who won. A game that was cut off has no winner."""
    if step.endings is None:
        return None
    rewards = step.endings.reward[(step.endings.agents == outcome.agent) & ~step.endings.cut_off]
    return float(1 + np.sign(rewards[0])) / 2 if len(rewards) else None
