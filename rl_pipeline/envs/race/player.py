"""rl-race-player: the simulator, served as a Unity build with MLGame3D's channels would be.

It lets the whole Unity path, and other trainers, be tried with no Unity.
"""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import grpc
import numpy as np
from pydantic import ValidationError

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.envs.contract import Actions
from rl_pipeline.envs.race import mlgame3d
from rl_pipeline.envs.race.fields import LAYOUT, SENSOR_SIZE, STRUCTURE, Frame
from rl_pipeline.envs.race.rules import race_score
from rl_pipeline.envs.race.simulator import Simulator
from rl_pipeline.envs.unity.channels import TextChannel
from rl_pipeline.envs.unity.client import Client
from rl_pipeline.envs.unity.package import RESET, message_type

Output = message_type("UnityOutputProto")
ACTION_SPEC = {
    "num_continuous_actions": 2,
    "num_discrete_actions": 2,
    "discrete_branch_sizes": [2, 2],
}


class RacePlayer:
    """A process that plays the Unity build's part, with the simulator as its game."""

    def __init__(self, port: int, players: int, tracks: Sequence[str] | None) -> None:
        self._wanted: dict[str, Any] = {"players": players, "physics": {}}
        if tracks:
            self._wanted["tracks"] = list(tracks)
        self._structure = TextChannel(mlgame3d.STRUCTURE_CHANNEL, self._send_structure)
        self._parameters = TextChannel(mlgame3d.PARAMETERS_CHANNEL, self._set_parameters)
        self._ranking = TextChannel(mlgame3d.RANKING_CHANNEL)
        control = TextChannel(mlgame3d.CONTROL_CHANNEL, self._control)
        self._client = Client(port, [self._structure, self._parameters, self._ranking, control])
        self._settings: RaceSettings | None = None
        self._introduced: set[str] = set()
        self._speaks_mlgame3d = False  # other trainers would warn of every message

    def serve(self) -> None:
        self._seed = self._client.shake_hands()
        output = None
        while (instruction := self._client.exchange(output)) is not None:
            is_new_race = instruction.command == RESET or self._simulator.races["over"][0]
            output = self._report(self._start_race() if is_new_race else self._drive(instruction))

    def _send_structure(self, request: str = "") -> None:
        self._structure.send(json.dumps(STRUCTURE))

    def _control(self, text: str) -> None:
        if not self._speaks_mlgame3d:
            self._speaks_mlgame3d = True
            self._send_structure()
        value = text.partition(":")[2]
        if text.startswith(mlgame3d.CONTROL_PLAYERS) and value:
            self._wanted["players"] = len(value.split(","))
        elif text.startswith(mlgame3d.SET_DECISION_PERIOD):
            self._wanted["physics"]["ticks_per_decision"] = int(value)

    def _set_parameters(self, text: str) -> None:
        if not text.startswith(mlgame3d.SET_PARAMETERS):
            return
        for name, value in json.loads(text.partition(":")[2]).items():
            if name == "map" and isinstance(value, int):
                bundled = RaceSettings().tracks  # type: ignore[call-arg]
                if not 0 <= value < len(bundled):
                    raise UserError(f"There is no map {value}: they are 0 to {len(bundled) - 1}.")
                self._wanted["tracks"] = bundled[value]
            elif name == "map":
                self._wanted["tracks"] = value
            elif name == "items":
                self._wanted["items"] = bool(value)
            elif name == "max_time":
                self._wanted["physics"]["time_limit"] = value
            else:
                print(f"The simulator has no game parameter {name}.", flush=True)

    def _start_race(self) -> Frame:
        settings = RaceSettings(**self._wanted)
        if settings != self._settings:
            self._settings = settings
            self._simulator = Simulator(1, settings)
            self._names = [f"Racer?team={player}" for player in range(settings.players)]
            frame = self._simulator.reset(self._seed)
        else:
            frame = self._simulator.next_races()
        self._scores = np.zeros(settings.players)
        self._finish_seconds: dict[int, float] = {}
        current = {"map": self._simulator.track_name(0), "max_time": settings.physics.time_limit}
        if self._speaks_mlgame3d:
            self._parameters.send(mlgame3d.CURRENT_PARAMETERS + json.dumps(current))
        return frame

    def _drive(self, instruction: Any) -> Frame:
        answers = [instruction.agent_actions[name].value[0] for name in self._names]
        actions = Actions(
            np.array([answer.continuous_actions for answer in answers], np.float32),
            np.array([answer.discrete_actions for answer in answers], np.int64),
        )
        return self._simulator.step(np.arange(len(answers)), actions)

    def _report(self, frame: Frame) -> Any:
        """Every racer has a record on every step, and all end together. The reward is the score."""
        sensor = np.zeros((len(self._names), SENSOR_SIZE), "<f4")
        for field, indices in LAYOUT.items():
            sensor[:, indices] = frame.fields[field]
        scores = race_score(frame.fields)
        over = bool(frame.race_over[0])
        output = Output()
        for racer, name in enumerate(self._names):
            if name not in self._introduced:
                self._introduced.add(name)
                output.rl_initialization_output.brain_parameters.add(
                    brain_name=name, is_training=True, action_spec=ACTION_SPEC
                )
            gain = 0.0 if racer in self._finish_seconds else scores[racer] - self._scores[racer]
            self._scores[racer] += gain
            if frame.fields["reached_final_checkpoint"][racer]:
                self._finish_seconds.setdefault(racer, float(frame.fields["current_time"][racer]))
            observation = {
                "name": f"VectorSensor_size{SENSOR_SIZE}",
                "shape": [SENSOR_SIZE],
                "dimension_properties": [1],
                "float_data": {"data": sensor[racer].tobytes()},
            }
            output.rl_output.agentInfos[name].value.add(
                id=racer,
                reward=gain,
                done=over,
                max_step_reached=over and racer not in self._finish_seconds,
                observations=[observation],
            )
        if over and self._speaks_mlgame3d:
            self._send_ranking()
        return output

    def _send_ranking(self) -> None:
        rankings = [
            {
                "player_num": f"{racer + 1}P",
                "rank": place,
                "finished": racer in self._finish_seconds,
                "seconds": round(self._finish_seconds.get(racer, 0.0), 2),
                "score": round(self._scores[racer], 3),
            }
            for place, racer in enumerate(np.argsort(-self._scores).tolist(), start=1)
        ]
        self._ranking.send(mlgame3d.RANKING_DATA + json.dumps({"rankings": rankings}))


def main() -> None:
    parser = ArgumentParser(prog="rl-race-player", description=__doc__, allow_abbrev=False)
    parser.add_argument("--mlagents-port", type=int, required=True, help="given by the trainer")
    parser.add_argument("--players", type=int, default=1, help="unless the trainer says otherwise")
    parser.add_argument(
        "--track", action="append", help="a name, a file or `generated`; repeatable"
    )
    flags, _unitys_own = parser.parse_known_args()
    try:
        RacePlayer(flags.mlagents_port, flags.players, flags.track).serve()
    except (UserError, ValidationError) as error:
        sys.exit(f"Error: {error}")
    except grpc.RpcError as error:
        sys.exit(f"No trainer answers on port {flags.mlagents_port}: {error.details()}")
