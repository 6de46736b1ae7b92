"""From a race game's frames to episodes: who decides, who has ended, and with what score."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    Actions,
    ActionSpec,
    Agents,
    Decisions,
    Endings,
    EnvSpec,
    Observations,
    Outcome,
    PartSpec,
    Step,
)
from rl_pipeline.envs.race.fields import ITEM_BRANCHES, Frame, RaceGame
from rl_pipeline.utils.state import Stateful

SCORE_A_METRE = 1e-6  # small enough only to break ties


def race_score(fields: NDArray[np.void]) -> NDArray[Any]:
    """The share of checkpoints passed, plus the share of the time limit left at the finish."""
    passed = fields["last_checkpoint_index"] + 1.0
    left = (fields["unpassed_checkpoints.checkpoint_index"] >= 0).sum(axis=1)
    time_left = np.maximum(1.0 - fields["current_time_normalized"], 0.0)
    return passed / np.maximum(passed + left, 1) + fields["reached_final_checkpoint"] * time_left


class Race(Stateful):
    """The env contract over any race game.

    A racer that is respawning or has finished makes no decisions, so whatever happens to it
    meanwhile falls to its last one. The observations are the game's fields plus `falls`, the count
    so far. The env's own reward is the gain in score. Each racer is a team of its own.
    """

    saved = ("game", "_falls", "_score", "_was_respawning", "_has_ended", "_deciding")

    def __init__(
        self, game: RaceGame, items: bool, players: int, measure_place: bool = False
    ) -> None:
        self.game = game
        self._players = players
        self._measures_place = measure_place
        self.can_be_restored = isinstance(game, Stateful)
        self.copies = game.copies
        self.set_parameters = game.set_parameters
        self._field_names = game.fields.names or ()
        parts = {name: PartSpec(game.fields[name].shape) for name in self._field_names}
        action = ActionSpec(2, ITEM_BRANCHES if items else ())
        counts = dict.fromkeys(["falls", *["rivals_beaten"] * measure_place], PartSpec(()))
        self.spec = EnvSpec(parts | counts, action, teams=tuple(range(players)))
        self._falls = AgentTable(np.float32)
        self._score = AgentTable(np.float64)  # as last reported
        self._was_respawning = AgentTable(np.bool_)
        self._has_ended = AgentTable(np.bool_)
        self._tables = (self._falls, self._score, self._was_respawning, self._has_ended)
        self._deciding: Agents = np.empty(0, np.int64)

    def reset(self, seed: int) -> Step:
        for table in self._tables:
            table.clear()
        return self._referee(self.game.reset(seed))

    def step(self, actions: Actions) -> Step:
        return self._referee(self.game.step(self._deciding, actions))

    def close(self) -> None:
        self.game.close()

    def _referee(self, frame: Frame) -> Step:
        racers = frame.racers
        if frame.dropped is not None:
            self._forget(frame.dropped)
        respawning = frame.fields["is_respawning"] > 0
        finished = frame.fields["reached_final_checkpoint"] > 0.5
        self._falls[racers] += respawning & ~self._was_respawning[racers]
        self._was_respawning[racers] = respawning

        in_episode = ~self._has_ended[racers]
        ends = in_episode & (finished | frame.race_over)
        decisions = Decisions(*self._report(frame, in_episode & ~ends & ~respawning))
        if self.spec.action.branches:  # with nothing in hand, neither button may be pressed
            decisions.mask = np.ones((len(decisions.agents), sum(ITEM_BRANCHES)), np.bool_)
            decisions.mask[:, 1::2] = decisions.observations["inventory_item_count"][:, None] > 0
        decisions.team = decisions.agents // self.copies
        self._deciding = decisions.agents
        endings = None
        outcomes = []
        if ends.any():
            agents, observations, reward = self._report(frame, ends)
            beaten = self._rivals_beaten(agents, observations)
            if self._measures_place:
                observations["rivals_beaten"] = beaten
            endings = Endings(agents, observations, reward, cut_off=~finished[ends])
            outcomes = self._outcomes(endings, beaten)
            self._has_ended[endings.agents] = True
        if frame.race_over.any():
            self._forget(racers[frame.race_over])
        return Step(decisions, endings, outcomes, frame.dropped, frame.statistics)

    def _forget(self, racers: Agents) -> None:
        for table in self._tables:
            table[racers] = 0

    def _report(
        self, frame: Frame, chosen: NDArray[np.bool_]
    ) -> tuple[Agents, dict[str, NDArray[Any]], NDArray[np.float32]]:
        racers = frame.racers[chosen]
        fields = frame.fields.compress(chosen)
        observations: dict[str, NDArray[Any]] = {name: fields[name] for name in self._field_names}
        observations["falls"] = self._falls[racers]
        if self._measures_place:  # until its race has ended
            observations["rivals_beaten"] = np.zeros(len(racers), np.float32)
        score = race_score(fields)
        reward = (score - self._score[racers]).astype(np.float32)
        self._score[racers] = score
        return racers, observations, reward

    def _rivals_beaten(self, racers: Agents, last: Observations) -> NDArray[np.float32]:
        """The share of its rivals that each of these racers ends ahead of. A tie counts half.

        Those who end together are ranked by score, and then by their distance from the target.
        """
        everyone = np.arange(self._players * self.copies)
        standing = np.where(self._has_ended[everyone], np.inf, -np.inf)
        is_racing = last["reached_final_checkpoint"] <= 0.5
        distance = np.linalg.norm(last["target_position"], axis=1) * is_racing
        standing[racers] = self._score[racers] - SCORE_A_METRE * distance.astype(np.float64)
        field = standing.reshape(self._players, self.copies)[:, racers % self.copies]
        own = standing[racers]
        beaten = (field < own).sum(axis=0) + ((field == own).sum(axis=0) - 1) / 2
        return (beaten / max(self._players - 1, 1)).astype(np.float32)

    def _outcomes(self, endings: Endings, beaten: NDArray[np.float32]) -> list[Outcome]:
        outcomes = []
        scores = self._score[endings.agents].tolist()
        for row, racer in enumerate(endings.agents.tolist()):
            finished = not endings.cut_off[row]
            figures = {"finish_rate": float(finished)}
            if finished:
                figures["finish_seconds"] = float(endings.observations["current_time"][row])
            figures["falls"] = float(endings.observations["falls"][row])
            track = self.game.track_name(racer)
            outcomes.append(Outcome(racer, scores[row], figures, track, result=float(beaten[row])))
        return outcomes
