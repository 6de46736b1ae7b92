"""The race in a real game, through MLGame3D's side channels."""

import json
import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_modest
from rl_pipeline.config.literals import to_python
from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.contract import Actions, Agents
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.race import mlgame3d
from rl_pipeline.envs.race.fields import ITEM_BRANCHES, Frame
from rl_pipeline.envs.race.structure import STAND_INS, Layout, bring_up_to_date, lay_out
from rl_pipeline.envs.unity.channels import TextChannel
from rl_pipeline.envs.unity.decoding import Dialect, Record, Sensor
from rl_pipeline.envs.unity.fleet import Fleet
from rl_pipeline.envs.unity.player import Player

STRUCTURE_PATIENCE = 50  # exchanges
NEEDED_BY_THE_RULES = (
    *("agent_position", "target_position", "last_checkpoint_index"),
    *("reached_final_checkpoint", "current_time"),
)

logger = logging.getLogger(__name__)


class _Channels(list[TextChannel]):
    """One player's, with what it has told us."""

    def __init__(self, settings: RaceSettings) -> None:
        self.structure: Any = None
        self.behaviours: list[str] = []  # one for each racer, in order
        self.parameters = to_python(settings.game_parameters)
        self.structure_channel = TextChannel(mlgame3d.STRUCTURE_CHANNEL, self._read_structure)
        control = TextChannel(mlgame3d.CONTROL_CHANNEL)
        players = ",".join(f"P{number + 1}:mlplay" for number in range(settings.players))
        control.send(mlgame3d.CONTROL_PLAYERS + players)
        control.send(f"{mlgame3d.SET_DECISION_PERIOD}{settings.physics.ticks_per_decision}")
        parameters = TextChannel(mlgame3d.PARAMETERS_CHANNEL, self._read_parameters)
        if self.parameters:
            text = json.dumps(self.parameters, default=np.ndarray.tolist)
            parameters.send(mlgame3d.SET_PARAMETERS + text)
        super().__init__([self.structure_channel, control, parameters])

    def _read_structure(self, text: str) -> None:
        self.structure = _from_json(text, "observation structure")

    def _read_parameters(self, text: str) -> None:
        if text.startswith(mlgame3d.CURRENT_PARAMETERS):
            self.parameters |= _from_json(text.partition(":")[2], "list of parameters")


def _from_json(text: str, what: str) -> Any:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The game's {what} is not valid JSON: {error}.") from error
    require_modest(content, f"The game's {what}")
    return content


def _channels(player: Player) -> _Channels:
    assert isinstance(player.channels, _Channels)
    return player.channels


class UnityRace:
    """A `RaceGame` in Unity builds.

    Each racer is a behaviour with one agent. A terminal record from any ends the whole race.
    """

    def __init__(self, copies: int, settings: RaceSettings, host: Host) -> None:
        self.copies = copies
        self._player_count = settings.players
        self._first_player: Player | None = None  # the one that the game was learnt from
        self._fleet = Fleet(
            settings,
            copies,
            host,
            make_channels=lambda: _Channels(settings),
            find_change=self._find_change,
            read_at_start={
                "env.players": settings.players,
                "env.physics.ticks_per_decision": settings.physics.ticks_per_decision,
                "env.game_parameters": settings.game_parameters,
            },
        )
        self.set_parameters = self._fleet.set_parameters
        self._has_items = settings.items
        try:
            self._learn_the_game()
        except BaseException:
            self.close()
            raise
        racers = settings.players * copies
        self._latest = np.zeros(racers, self.fields)  # for those with no record when a race ends
        self._racing = np.zeros(racers, np.bool_)
        self._waiting: list[Player] = []

    def reset(self, seed: int) -> Frame:
        self._racing[:] = False
        self._fleet.reset()
        return self._gather()

    def step(self, racers: Agents, actions: Actions) -> Frame:
        throttle = np.zeros((self._player_count * self.copies, 1, 2), np.float32)
        throttle[racers, 0] = actions.continuous
        buttons = np.zeros((len(throttle), 1, actions.discrete.shape[1]), np.int64)
        buttons[racers, 0] = actions.discrete
        for player in self._waiting:
            if self._is_over(player):
                player.reset()
                continue
            answers = {}
            for racer, name in self._racers(player):
                no_items = np.zeros((1, len(player.action_specs[name].branches)), np.int64)
                answers[name] = Actions(
                    throttle[racer], buttons[racer] if buttons.size else no_items
                )
            player.act(answers)
        return self._gather()

    def track_name(self, racer: int) -> str:
        return str(
            _channels(self._fleet.players[racer % self.copies]).parameters.get("map", "game")
        )

    def close(self) -> None:
        self._fleet.close()

    def _learn_the_game(self) -> None:
        player = self._first_to_send_a_structure()
        for name, action in player.action_specs.items():
            if action.continuous != 2:
                raise UserError(f"{name} has {action} actions, but a racer has 2 continuous ones.")
            if self._has_items and action.branches != ITEM_BRANCHES:
                raise UserError(
                    f"env.items needs discrete [2, 2] actions, but {name} has {action}."
                )
        if any(len(records.deciding) > 1 for records in player.records.values()):
            raise UserError("A racer is a behaviour with one agent, but this game's have several.")
        if len(player.action_specs) < self._player_count:
            logger.warning(
                f"env.players is {self._player_count}, but the game began with"
                f" {len(player.action_specs)}."
            )
        records = next(iter(player.records.values()))
        self._sensor = Sensor.of((records.deciding or records.done)[0].observations[0], Dialect())
        size = self._sensor.wire_shape[0]
        try:
            self._layout: Layout = lay_out(_channels(player).structure, size)[0]
        except ValueError as error:
            raise UserError(f"The game's observation structure is faulty: {error}.") from error
        for name in NEEDED_BY_THE_RULES + ("inventory_item_count",) * self._has_items:
            if name not in self._layout:
                raise UserError(f"The race needs the field {name}, which this game lacks.")
        self._parameters = _channels(player).parameters
        blank = self._to_fields(np.zeros((1, size), np.float32), np.zeros((1, 3)))
        for name, (parameter, _) in STAND_INS.items():
            if name not in blank:
                raise UserError(
                    f"The score needs the field {name}, which this game lacks."
                    f" Set env.game_parameters.{parameter}, and it will be worked out from that."
                )
        self.fields = np.dtype([(name, "f4", field.shape[1:]) for name, field in blank.items()])
        self._first_player = player

    def _find_change(self, player: Player) -> str:
        """How a restarted game differs from the one whose fields we read."""
        first = self._first_player
        if first is None:
            return ""
        for name in player.new_behaviours:
            done, deciding = player.records[name]
            shapes = [tuple(each.shape) for each in (deciding or done)[0].observations]
            if shapes[:1] != [self._sensor.wire_shape]:
                return f"{name} no longer observes {self._sensor.wire_shape[0]} numbers."
            action = player.action_specs[name]
            if action not in first.action_specs.values():
                return f"{name} has other actions now: {action}."
        if _channels(player).structure not in (None, _channels(first).structure):
            return "Its observation structure has other fields now."
        return ""

    def _first_to_send_a_structure(self) -> Player:
        for attempt in range(STRUCTURE_PATIENCE):
            players = self._fleet.gather().players
            for player in players:
                if _channels(player).structure is not None and player.records:
                    return player
            for player in players:
                if attempt == 0:
                    _channels(player).structure_channel.send(mlgame3d.REQUEST_STRUCTURE)
                player.act({})
        raise UserError(
            "The game sent no observation structure, so it is not an MLGame3D game."
            " For any other ML-Agents build, use env=unity."
        )

    def _to_fields(self, sensor: NDArray[Any], previous: NDArray[Any]) -> dict[str, NDArray[Any]]:
        raw = {name: sensor[:, indices] for name, indices in self._layout.items()}
        return bring_up_to_date(raw, previous, self._parameters)

    def _racers(self, player: Player) -> list[tuple[int, str]]:
        """Players are the behaviours in the order of their names. A late one displaces nobody."""
        names = _channels(player).behaviours
        names += sorted(player.action_specs.keys() - set(names))[: self._player_count - len(names)]
        return [(index * self.copies + player.copy, name) for index, name in enumerate(names)]

    @staticmethod
    def _is_over(player: Player) -> bool:
        """Endings that a reset itself brings about belong to the race before."""
        return not player.follows_reset and any(each.done for each in player.records.values())

    def _gather(self) -> Frame:
        self._waiting, lost_copies, statistics = self._fleet.gather()
        copy_of = np.arange(len(self._racing)) % self.copies
        dropped = np.flatnonzero(self._racing & np.isin(copy_of, lost_copies))
        self._racing[dropped] = False

        reporting: dict[int, Record] = {}
        over = np.zeros(len(self._racing), np.bool_)
        for player in self._waiting:
            is_over = self._is_over(player)
            over[player.copy :: self.copies] = is_over
            for racer, name in self._racers(player):
                if name in player.records:
                    done, deciding = player.records[name]
                    if deciding:
                        player.note_decision()
                    # Once the race is over, a decision beside an ending is from the next one.
                    if records := (done if is_over and done else deciding):
                        reporting[racer] = records[0]

        racers = np.array(list(reporting), np.int64)
        sensor = self._sensor.decode([record.observations[0] for record in reporting.values()])
        previous = self._latest["agent_position"][racers]
        for name, field in self._to_fields(sensor, previous).items():
            self._latest[name][racers] = field
        self._racing[racers[~over[racers]]] = True

        in_frame = over.copy()
        in_frame[racers] = True
        racers = np.flatnonzero(in_frame & self._racing)
        self._racing[over] = False
        lost = dropped if len(dropped) else None
        return Frame(racers, self._latest[racers], over[racers], lost, statistics)
