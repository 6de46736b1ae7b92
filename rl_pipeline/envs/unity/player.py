"""The conversation with one running game, from its handshake on."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from rl_pipeline import __version__
from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import MEGABYTE, MESSAGE_BYTES
from rl_pipeline.envs.contract import Actions, ActionSpec, Statistic
from rl_pipeline.envs.unity.channels import SideChannels, TextChannel
from rl_pipeline.envs.unity.decoding import Record, decode_action_spec
from rl_pipeline.envs.unity.link import GOODBYE, Call, Link, is_handshake
from rl_pipeline.envs.unity.package import (
    CAPABILITIES,
    GO_ON,
    PROTOCOL_VERSION,
    RESET,
    STEP,
    UnityMessage,
)


class Stage(Enum):
    """How far the exchange with a player has come."""

    CONNECTING = auto()
    SHAKING_HANDS = auto()
    RUNNING = auto()  # the game has our instruction, and we await its records
    WAITING = auto()  # we have its records, and it awaits our instruction
    QUIT = auto()


class Records(NamedTuple):
    """One behaviour's, from one exchange. Endings precede decisions, whatever the order sent."""

    done: list[Record]
    deciding: list[Record]


class Player:
    """One running copy of a game, and the state of our exchange with it."""

    def __init__(
        self,
        copy: int,
        settings: PlayerSettings,
        seed: int,
        channels: Sequence[TextChannel],
        link: Link,
    ) -> None:
        self.copy = copy
        self.channels = channels
        self.link = link
        self.stage = Stage.CONNECTING
        self.records: dict[str, Records] = {}  # of the behaviours that have any
        self.new_behaviours: list[str] = []  # those for which these are the first records
        self.action_specs: dict[str, ActionSpec] = {}  # can grow on any step
        self.statistics: list[Statistic] = []
        self.follows_reset = True  # whether these are the first records since one
        self.waited = 0.0  # seconds since it last asked for a decision that we wanted
        self.has_decided = False
        self.package_version: str | None = None  # of com.unity.ml-agents, from the handshake
        self.next_handshake: Call | None = None  # of the game that has taken this one's place
        self._settings = settings
        self._seed = seed
        self.side_channels = SideChannels(settings, seed, channels)
        self._wants_reset = False
        self._behaviours: set[str] = set()  # that have had records
        self._call: Call | None = None  # the one that awaits our answer

    def receive(self, call: Call) -> None:
        data = call.data
        if len(data) > MESSAGE_BYTES:
            raise UserError(
                f"The game sent {len(data) / MEGABYTE:,.0f} MB in one step, over the limit of"
                f" {MESSAGE_BYTES / MEGABYTE:g} MB. Lower env.num_areas, or compress its cameras."
            )
        message = UnityMessage.FromString(data)
        if message.header.status != GO_ON:
            self.next_handshake = None
            if self.stage is not Stage.CONNECTING:  # or else it was meant for an earlier trainer
                self.stage = Stage.QUIT
            call.answer(GOODBYE)
        elif is_handshake(message):
            if self.stage is Stage.CONNECTING:
                self._call = call
                self._shake_hands(message.unity_output.rl_initialization_output)
            else:
                self.stage = Stage.QUIT
                self.next_handshake = call
        elif self.stage in (Stage.CONNECTING, Stage.QUIT):
            call.answer(GOODBYE)  # we know nothing of this game's behaviours
        else:
            self._call = call
            if self.stage is Stage.SHAKING_HANDS:
                self._instruct(RESET)
            else:
                self._read(message.unity_output)
                if self._wants_reset:
                    self._instruct(RESET)

    def note_decision(self) -> None:
        self.waited = 0.0
        self.has_decided = True

    def act(self, actions: Mapping[str, Actions]) -> None:
        """Rows match the deciding records by position. A behaviour that is not named gets zeros."""
        self._instruct(
            STEP,
            {
                name: actions.get(name) or self._zeros(name, len(records.deciding))
                for name, records in self.records.items()
                if records.deciding
            },
        )

    def reset(self) -> None:
        """Now if it is waiting for us, and otherwise in answer to its next records."""
        if self.stage is Stage.WAITING:
            self._instruct(RESET)
        elif self.stage is Stage.RUNNING:
            self._wants_reset = True

    def dismiss(self) -> None:
        """Answer its records by telling it to quit. The Editor then leaves Play mode."""
        self.stage = Stage.QUIT
        self._answer(GOODBYE)

    def _shake_hands(self, introduction: Any) -> None:
        version = introduction.communication_version
        if version.partition(".")[0] != PROTOCOL_VERSION.partition(".")[0]:
            raise UserError(
                f"The game speaks version {version or '0'} of the ML-Agents protocol, and we speak"
                f" {PROTOCOL_VERSION}. Build it with com.unity.ml-agents 1.0 or later."
            )
        self.package_version = introduction.package_version or None
        self._read_action_specs(introduction)  # a sweep's relay adds those sent to earlier jobs
        if self._settings.in_editor:  # Play was pressed in time, and the scene has yet to load
            self.waited = 0.0
        answer = {
            "seed": self._seed,
            "communication_version": PROTOCOL_VERSION,
            "package_version": __version__,
            "capabilities": CAPABILITIES,
            "num_areas": self._settings.num_areas,
        }
        reply = UnityMessage(
            header={"status": GO_ON}, unity_input={"rl_initialization_input": answer}
        )
        self.stage = Stage.SHAKING_HANDS
        self._answer(reply.SerializeToString())

    def _read(self, output: Any) -> None:
        self._read_action_specs(output.rl_initialization_output)
        self.statistics += self.side_channels.receive(output.rl_output.side_channel)
        self.records = {}
        for name in sorted(output.rl_output.agentInfos):
            records = Records([], [])
            for record in output.rl_output.agentInfos[name].value:
                (records.done if record.done else records.deciding).append(record)
            if any(records):
                self.records[name] = records
        self.new_behaviours = [name for name in self.records if name not in self._behaviours]
        self._behaviours.update(self.new_behaviours)
        self.stage = Stage.WAITING

    def _read_action_specs(self, introduction: Any) -> None:
        for brain in introduction.brain_parameters:
            self.action_specs[brain.brain_name] = decode_action_spec(brain)

    def _zeros(self, name: str, agents: int) -> Actions:
        spec = self.action_specs[name]
        return Actions(
            np.zeros((agents, spec.continuous), np.float32),
            np.zeros((agents, len(spec.branches)), np.int64),
        )

    def _instruct(self, command: int, actions: Mapping[str, Actions] | None = None) -> None:
        reply = UnityMessage(header={"status": GO_ON})
        instruction = reply.unity_input.rl_input
        instruction.SetInParent()
        instruction.command = command
        instruction.side_channel = self.side_channels.outgoing()
        for name, batch in (actions or {}).items():
            add = instruction.agent_actions[name].value.add
            for vector, choices in zip(
                batch.continuous.tolist(), batch.discrete.tolist(), strict=True
            ):
                # Packages from before hybrid actions read only the third field.
                add(
                    continuous_actions=vector,
                    discrete_actions=choices,
                    vector_actions_deprecated=vector + choices,
                )
        self.stage = Stage.RUNNING
        self.records = {}
        self.follows_reset = command == RESET
        self._wants_reset = False
        self._answer(reply.SerializeToString())

    def _answer(self, data: bytes) -> None:
        assert self._call is not None
        self._call.answer(data)
        self._call = None
