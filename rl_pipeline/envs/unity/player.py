"""The conversation with one running game, from its handshake on."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_pipeline import __version__
from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import MEGABYTE, MESSAGE_BYTES
from rl_pipeline.envs.contract import Actions, ActionSpec, Statistic
from rl_pipeline.envs.unity.channels import SideChannels, TextChannel
from rl_pipeline.envs.unity.decoding import Record, decode_action_spec
from rl_pipeline.envs.unity.link import Link
from rl_pipeline.envs.unity.package import (
    CAPABILITIES,
    GO_ON,
    PROTOCOL_VERSION,
    RESET,
    STEP,
    UnityMessage,
)
from rl_pipeline.envs.unity.process import PlayerProcess

EDITOR_PORT = 5004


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
        deliver: Callable[[tuple["Player", bytes]], None],
    ) -> None:
        self.copy = copy
        self.channels = channels
        self.stage = Stage.CONNECTING
        self.records: dict[str, Records] = {}  # of the behaviours that have any
        self.action_specs: dict[str, ActionSpec] = {}  # can grow on any step
        self.statistics: list[Statistic] = []
        self.follows_reset = True  # whether these are the first records since one
        self.waited = 0.0  # seconds since it last asked for a decision that we wanted
        self.has_decided = False
        self.package_version: str | None = None  # of com.unity.ml-agents, from the handshake
        self.process: PlayerProcess | None = None
        self._settings = settings
        self._seed = seed
        self.side_channels = SideChannels(settings, seed, channels)
        self._wants_reset = False
        port = (settings.port or EDITOR_PORT) if settings.in_editor else None
        self._link = Link(port, lambda data: deliver((self, data)))
        self.port = self._link.port

    def launch(self, executable: Path, log_stem: Path) -> None:
        headless = ["-nographics", "-batchmode"] if self._settings.no_graphics else []
        arguments = [*headless, "--mlagents-port", str(self.port), *self._settings.args]
        self.process = PlayerProcess(executable, arguments, log_stem)

    def receive(self, data: bytes) -> None:
        if len(data) > MESSAGE_BYTES:
            raise UserError(
                f"The game sent {len(data) / MEGABYTE:,.0f} MB in one step, over the limit of"
                f" {MESSAGE_BYTES / MEGABYTE:g} MB. Lower env.num_areas, or compress its cameras."
            )
        message = UnityMessage.FromString(data)
        introduction = message.unity_output.rl_initialization_output
        has_started_again = self.stage is not Stage.CONNECTING and introduction.name
        if message.header.status != GO_ON or (
            has_started_again and not message.unity_output.HasField("rl_output")
        ):
            self.stage = Stage.QUIT
        elif self.stage is Stage.CONNECTING:
            self._shake_hands(introduction)
        elif self.stage is Stage.SHAKING_HANDS:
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

    def say_goodbye(self) -> None:
        self._link.say_goodbye()

    def close(self, patience: float) -> None:
        self.say_goodbye()
        if self.process is not None:
            self.process.close(patience)
        self._link.close()

    def _shake_hands(self, introduction: Any) -> None:
        version = introduction.communication_version
        if version.partition(".")[0] != PROTOCOL_VERSION.partition(".")[0]:
            raise UserError(
                f"The game speaks version {version or '0'} of the ML-Agents protocol, and we speak"
                f" {PROTOCOL_VERSION}. Build it with com.unity.ml-agents 1.0 or later."
            )
        self.package_version = introduction.package_version or None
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
        self._link.reply(reply.SerializeToString())

    def _read(self, output: Any) -> None:
        for brain in output.rl_initialization_output.brain_parameters:
            self.action_specs[brain.brain_name] = decode_action_spec(brain)
        self.statistics += self.side_channels.receive(output.rl_output.side_channel)
        self.records = {}
        for name in sorted(output.rl_output.agentInfos):
            records = Records([], [])
            for record in output.rl_output.agentInfos[name].value:
                (records.done if record.done else records.deciding).append(record)
            if any(records):
                self.records[name] = records
        self.stage = Stage.WAITING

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
        self._link.reply(reply.SerializeToString())
