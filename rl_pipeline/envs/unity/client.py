"""The game's side of the protocol, for players that are not Unity."""

from collections.abc import Sequence
from typing import Any

import grpc

from rl_pipeline.envs.unity.channels import Switchboard, TextChannel
from rl_pipeline.envs.unity.package import (
    CAPABILITIES,
    GO_ON,
    PROTOCOL_VERSION,
    QUIT,
    SERVICE,
    UnityMessage,
)
from rl_pipeline.envs.unity.server import NO_SIZE_LIMIT


class Client:
    """A gRPC client that talks to a trainer as a Unity build does."""

    def __init__(self, port: int, channels: Sequence[TextChannel]) -> None:
        options = [*NO_SIZE_LIMIT, ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self._call = self._channel.unary_unary(
            f"/{SERVICE}/Exchange", UnityMessage.SerializeToString, UnityMessage.FromString
        )
        self._side_channels = Switchboard(channels)

    def shake_hands(self) -> int:
        """Returns the trainer's seed."""
        introduction = {
            "name": "AcademySingleton",
            "package_version": "3.0.0",
            "communication_version": PROTOCOL_VERSION,
            "capabilities": CAPABILITIES,
        }
        message = UnityMessage(
            header={"status": GO_ON}, unity_output={"rl_initialization_output": introduction}
        )
        return int(self._call(message).unity_input.rl_initialization_input.seed)

    def exchange(self, output: Any) -> Any:
        """Send a UnityOutputProto (None at first), and get the next instruction or None to quit."""
        if output is not None:
            output.rl_output.side_channel = self._side_channels.outgoing()
        reply = self._call(UnityMessage(header={"status": GO_ON}, unity_output=output))
        instruction = reply.unity_input.rl_input
        if reply.header.status != GO_ON or instruction.command == QUIT:
            return None
        self._side_channels.deliver(instruction.side_channel)
        return instruction
