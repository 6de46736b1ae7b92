"""Keeping a run going in the Unity Editor, through Stop, Play and recompiles."""

import logging
import math
import os
from collections.abc import Callable, Mapping
from time import perf_counter

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.host import PAUSED_SECONDS, EnvStopped, Host
from rl_pipeline.envs.unity.editor_link import EditorLink
from rl_pipeline.envs.unity.link import Call, Link
from rl_pipeline.envs.unity.player import Player, Stage
from rl_pipeline.envs.unity.process import has_proxy_for_loopback
from rl_pipeline.envs.unity.relay_link import RELAY_VARIABLE, RelayLink, Setup

logger = logging.getLogger(__name__)


class EditorSupervisor:
    """A `Supervisor` for the Editor. Each press of Play, and each recompile, is a new player."""

    def __init__(
        self,
        settings: PlayerSettings,
        host: Host,
        new_player: Callable[[int, Link], Player],
        deliver: Callable[[Call], None],
        find_change: Callable[[Player], str],
        read_at_start: Mapping[str, object],
    ) -> None:
        self._timeout = 0 if host.is_watched else settings.reconnect_timeout
        self._host = host
        self._new_player = new_player
        self._find_change = find_change
        self._interruptions = 0
        self._away_since: float | None = None  # None unless we wait for the Editor to come back
        self._patience = math.inf  # seconds; an Editor that is only paused is never timed out
        self._paused_seconds = 0.0  # not yet reported

        self._link: Link
        if relay_port := os.environ.get(RELAY_VARIABLE):
            # A sweep has the Editor, and asks for Play itself.
            setup = Setup.of(settings, read_at_start)
            self._link = RelayLink(int(relay_port), setup, deliver)
        else:
            self._link = EditorLink(settings.editor_port, deliver)
            self._tell(
                f"Listening on port {settings.editor_port}. Now press Play in the Unity Editor."
            )
        if has_proxy_for_loopback(os.environ):
            self._tell(
                "A proxy is set, and the Editor may try to reach us through it. If it does not"
                " connect, start Unity with no_proxy=localhost,127.0.0.1.",
                logging.WARNING,
            )

    def start(self, copy: int) -> Player:
        return self._new_player(copy, self._link)

    def check(self, player: Player) -> Player:
        if player.stage is Stage.QUIT:
            return self._replace(player, "The Editor has stopped")
        if player.stage is Stage.WAITING:
            if self._interruptions and (change := self._find_change(player)):
                return self._refuse(player, change)
            self._end_absence()
        elif player.waited > self._patience:
            self._tell(f"The Editor did not come back in {self._timeout:g} s, so the run ends.")
            raise EnvStopped
        return player

    def take_statistics(self) -> list[Statistic]:
        seconds = self._paused_seconds
        self._paused_seconds = 0.0
        return [Statistic(PAUSED_SECONDS, seconds, "sum")] if seconds else []

    def close(self) -> None:
        self._link.close()

    def _replace(self, player: Player, event: str) -> Player:
        if self._timeout == 0:
            raise EnvStopped
        self._interruptions += 1
        self._away_since = self._away_since or perf_counter()
        successor = self.start(player.copy)
        if player.next_handshake is not None:  # as after a recompile, which needs no Play
            successor.receive(player.next_handshake)
            return successor

        self._host.on_pause()
        self._patience = self._timeout or math.inf
        limit = "with no time limit" if self._timeout is None else f"{self._timeout:g} s"
        self._tell(
            f"{event} ({self._tally}). Press Play to carry on, or Ctrl-C to finish."
            f" Waiting {limit}."
        )
        return successor

    def _refuse(self, player: Player, change: str) -> Player:
        player.dismiss()
        self._tell(
            f"This run cannot go on in the changed scene ({self._tally}). {change} Undo the change,"
            " or finish this run and start a new one.",
            logging.WARNING,
        )
        return self._replace(player, "The Editor was told to stop")

    def _end_absence(self) -> None:
        if self._away_since is not None:
            self._paused_seconds += perf_counter() - self._away_since
            self._away_since = None
            self._patience = math.inf
            self._tell(
                f"The Editor is back ({self._tally}), and the run goes on with new episodes."
            )

    @property
    def _tally(self) -> str:
        """It also makes each line new to the terminal, which leaves out repeats."""
        return f"interruption {self._interruptions}"

    def _tell(self, message: str, level: int = logging.INFO) -> None:
        logger.log(level, message)
        if isinstance(self._link, RelayLink):  # a job's own output goes only to its log file
            self._link.echo(message)
