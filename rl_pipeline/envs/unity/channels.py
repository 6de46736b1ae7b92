"""Side channels: engine settings and environment parameters out, the game's statistics in."""

import logging
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.unity.package import mlagents

_base = mlagents("side_channel")
_manager = mlagents("side_channel.side_channel_manager")
_Engine = mlagents("side_channel.engine_configuration_channel").EngineConfigurationChannel
_Parameters = mlagents("side_channel.environment_parameters_channel").EnvironmentParametersChannel
_Stats = mlagents("side_channel.stats_side_channel").StatsSideChannel

AGGREGATES = {"AVERAGE": "mean", "MOST_RECENT": "latest", "SUM": "sum", "HISTOGRAM": "mean"}

# A game's own channel is no fault of the user's, and the package would warn on every message.
logging.getLogger(_manager.__name__).disabled = True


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


def channel_manager(channels: Sequence[Any]) -> Any:
    return _manager.SideChannelManager(list(channels))


class SideChannels:
    """One player's. What is queued here goes out with its first reset."""

    def __init__(self, settings: PlayerSettings, extra: Sequence[TextChannel]) -> None:
        engine, parameters, self._stats = _Engine(), _Parameters(), _Stats()
        engine.set_configuration_parameters(**settings.engine.model_dump())
        for name, value in settings.parameters.items():
            parameters.set_float_parameter(name, value)
        self._manager = channel_manager([engine, parameters, self._stats, *extra])

    def outgoing(self) -> bytes:
        return bytes(self._manager.generate_side_channel_messages())

    def receive(self, data: bytes) -> list[Statistic]:
        if not data:
            return []
        self._manager.process_side_channel_message(data)
        return [
            Statistic(f"game/{name}", value, AGGREGATES[method.name])
            for name, values in self._stats.get_and_reset_stats().items()
            for value, method in values
        ]
