"""Side channels: engine settings and environment parameters out, the game's statistics in."""

import struct
import uuid
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.parameters import Sampler, Value
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.unity.package import mlagents

_base = mlagents("side_channel")
_manager = mlagents("side_channel.side_channel_manager")
_Engine = mlagents("side_channel.engine_configuration_channel").EngineConfigurationChannel
_Parameters = mlagents("side_channel.environment_parameters_channel").EnvironmentParametersChannel
_Stats = mlagents("side_channel.stats_side_channel").StatsSideChannel

AGGREGATES = {"AVERAGE": "mean", "MOST_RECENT": "latest", "SUM": "sum", "HISTOGRAM": "mean"}

HEADER = struct.Struct("<16si")  # the channel's id, and the length of what follows


class TextChannel(_base.SideChannel):  # type: ignore[misc, name-defined]
    """A channel on which every message is one string."""

    def __init__(self, channel_id: str, on_text: Callable[[str], object] | None = None) -> None:
        super().__init__(uuid.UUID(channel_id))
        self._on_text = on_text

    def send(self, text: str) -> None:
        message = _base.OutgoingMessage()
        message.write_string(text)
        self.queue_message_to_send(message)

    def on_message_received(self, message: Any) -> None:
        if self._on_text is not None:
            self._on_text(message.read_string())


class Switchboard:
    """Carries several channels' messages in one stream of bytes.

    Incoming ones are not left to the package's manager. For each message on a channel that it does
    not know, such as a game's own, that adds one more logging handler, which it never frees.
    """

    def __init__(self, channels: Sequence[Any]) -> None:
        self._manager = _manager.SideChannelManager(list(channels))
        self._by_id = {channel.channel_id.bytes_le: channel for channel in channels}

    def outgoing(self) -> bytes:
        return bytes(self._manager.generate_side_channel_messages())

    def deliver(self, data: bytes) -> None:
        end = 0
        while end < len(data):
            channel_id, length = HEADER.unpack_from(data, end)
            start, end = end + HEADER.size, end + HEADER.size + max(length, 0)
            if channel := self._by_id.get(channel_id):
                channel.on_message_received(_base.IncomingMessage(data[start:end]))


class SideChannels(Switchboard):
    """One player's. What is queued here goes out with its first reset."""

    def __init__(self, settings: PlayerSettings, seed: int, extra: Sequence[TextChannel]) -> None:
        engine = _Engine()
        self._parameters = _Parameters()
        self._stats = _Stats()
        engine.set_configuration_parameters(**settings.engine.model_dump())
        self._seeds = count(seed)
        self._sent: dict[str, Value] = {}
        super().__init__([engine, self._parameters, self._stats, *extra])

    def set_parameters(self, values: Mapping[str, Value]) -> None:
        """A sampler runs in the game, which draws from it on every read."""
        channel = self._parameters
        for name, value in values.items():
            if value == self._sent.get(name):
                continue
            self._sent[name] = value
            seed = next(self._seeds) % 2**31
            if not isinstance(value, Sampler):
                channel.set_float_parameter(name, value)
            elif value.uniform:
                channel.set_uniform_sampler_parameters(name, *value.uniform, seed)
            elif value.gaussian:
                channel.set_gaussian_sampler_parameters(name, *value.gaussian, seed)
            else:
                channel.set_multirangeuniform_sampler_parameters(name, value.intervals, seed)

    def receive(self, data: bytes) -> list[Statistic]:
        if not data:
            return []
        self.deliver(data)
        return [
            Statistic(f"game/{name}", value, AGGREGATES[method.name])
            for name, values in self._stats.get_and_reset_stats().items()
            for value, method in values
        ]
