"""Several players side by side: none waits for the slowest, and one that fails is replaced."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import NamedTuple

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.parameters import Value, final_values
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.host import EnvStopped, Host
from rl_pipeline.envs.unity.channels import TextChannel
from rl_pipeline.envs.unity.player import Player, Stage
from rl_pipeline.envs.unity.process import find_executable, has_proxy_for_loopback

POLL_SECONDS = 0.05
# No more than this is counted between two looks at the clock. A longer gap was a laptop's sleep or
# our own update, and neither is the player's fault.
LONGEST_TICK = 0.25
QUIT_SECONDS = 3.0
FIRST_LOAD_RESTARTS = 2  # for a build that has never worked, and is most likely set up wrong
EDITORS_TOP_TIME_SCALE = 100

logger = logging.getLogger(__name__)


class Gathered(NamedTuple):
    """What the players have sent since they were last asked."""

    players: list[Player]  # each has records, and waits for `act` or `reset`
    lost_copies: list[int]  # restarted since the last time, so their agents are gone
    statistics: list[Statistic]


class Fleet:
    """The running copies of one game. It starts them, waits for them and replaces them."""

    def __init__(
        self,
        settings: PlayerSettings,
        copies: int,
        host: Host,
        make_channels: Callable[[], Sequence[TextChannel]] = tuple,
        explain_silence: Callable[[Player], str] = lambda player: "",
    ) -> None:
        """Returns once every player has sent its first records."""
        self._settings = settings
        self._host = host
        self._parameters = host.parameters or final_values(settings.parameters)
        self._make_channels = make_channels
        self._explain_silence = explain_silence
        self._executable = None if settings.in_editor else find_executable(str(settings.executable))
        self._inbox: SimpleQueue[tuple[Player, bytes]] = SimpleQueue()
        self._launches = self._restarts = 0
        self._restart_times: list[float] = []  # those within env.restart_window
        self._failures_in_a_row = [0] * copies  # with no decision in between
        self._has_worked = host.has_run_before
        self._lost_copies: list[int] = []
        self._held: set[Player] = set()  # have sent records that nobody has gathered yet
        self._last_look = monotonic()
        self._cleanup = ExitStack()
        self._log_prefix = host.log_prefix or Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
            "player",
        )
        self.players: list[Player] = []
        _warn_of_what_the_game_will_ignore(settings)
        try:
            for copy in range(copies):
                self.players.append(self._start(copy))
            self._wait_until(all)
        except BaseException:
            self.close()
            raise

    def gather(self) -> Gathered:
        """Every player that has records for us, waiting for the first if none has."""
        self._wait_until(any)
        players = [player for player in self.players if player.stage is Stage.WAITING]
        lost = self._lost_copies
        self._lost_copies = []
        self._held.clear()
        statistics = [Statistic("env/restarts", self._restarts, "latest")]
        for player in players:
            statistics += player.statistics
            player.statistics = []
        return Gathered(players, lost, statistics)

    def reset(self) -> None:
        self._lost_copies = []
        self._held.clear()
        for player in self.players:
            player.reset()

    def set_parameters(self, values: Mapping[str, Value]) -> None:
        self._parameters = values
        for player in self.players:
            player.side_channels.set_parameters(values)

    def close(self) -> None:
        players = self.players
        self.players = []
        with self._cleanup:
            for player in players:
                player.say_goodbye()
                is_listening = player.stage in (Stage.RUNNING, Stage.WAITING)
                self._cleanup.callback(player.close, QUIT_SECONDS if is_listening else 0)

    def _start(self, copy: int) -> Player:
        seed = (self._host.seed + self._launches) % 2**31
        player = Player(copy, self._settings, seed, self._make_channels(), self._inbox.put)
        player.side_channels.set_parameters(self._parameters)
        if self._executable is None:
            logger.info(f"Listening on port {player.port}. Now press Play in the Unity Editor.")
        else:
            prefix = self._log_prefix
            try:
                player.launch(self._executable, prefix.with_name(f"{prefix.name}-{self._launches}"))
            except BaseException:
                player.close(0)
                raise
        self._launches += 1
        return player

    def _wait_until(self, enough: Callable[[list[bool]], bool]) -> None:
        def is_ready() -> bool:
            return enough([player.stage is Stage.WAITING for player in self.players])

        while True:
            if not is_ready():
                try:
                    self._deliver(*self._inbox.get(timeout=POLL_SECONDS))
                except Empty:
                    if self._host.wants_to_stop():
                        raise KeyboardInterrupt from None
            while not self._inbox.empty():
                self._deliver(*self._inbox.get())
            self._replace_failures()
            if is_ready():
                return

    def _deliver(self, player: Player, data: bytes) -> None:
        if player in self.players:  # not a last word from one that has been replaced
            player.receive(data)

    def _replace_failures(self) -> None:
        now = monotonic()
        elapsed = min(now - self._last_look, LONGEST_TICK)
        self._last_look = now
        self._has_worked |= any(player.has_decided for player in self.players)
        for player in list(self.players):
            if player.stage is Stage.QUIT and (player.process is None or self._host.is_watched):
                raise EnvStopped
            if player in self._held:
                continue  # it is waiting for us, not we for it
            player.waited += elapsed
            if failure := self._failure(player):
                self._replace(player, failure)
            elif player.stage is Stage.WAITING:
                self._held.add(player)

    def _failure(self, player: Player) -> str | None:
        if player.process is None:
            return None  # the Editor may be paused for as long as its user likes
        if player.stage is Stage.QUIT:
            return "quit"
        connected = player.stage is not Stage.CONNECTING
        is_overdue = player.stage is not Stage.WAITING and player.waited >= POLL_SECONDS
        if is_overdue and (ending := player.process.ending()):
            return ending if connected or "started" in ending else f"{ending} before it connected"

        key = "step_timeout" if player.has_decided else "start_timeout"
        limit = getattr(self._settings, key)
        if player.waited <= limit:
            return None
        within = f"{limit:g} s (env.{key})"
        if not connected:
            return f"never connected in {within}. Does its first scene hold an ML-Agents Agent?"
        if player.has_decided:
            return f"asked for no decision in {within}"
        advice = self._explain_silence(player) or (
            "Its agents need a DecisionRequester, and Behavior Type set to Default"
        )
        return f"connected, but never asked for a decision in {within}. {advice}"

    def _replace(self, player: Player, failure: str) -> None:
        assert player.process is not None
        has_died = player.stage is Stage.QUIT or player.process.ending() is not None
        player.close(patience=0)
        stop = "" if failure.endswith(("?", ".")) else "."
        report = f"The build {self._executable} {failure}{stop}"
        in_a_row = 0 if player.has_decided else self._failures_in_a_row[player.copy]
        limit = self._settings.max_restarts
        window = self._settings.restart_window
        if not self._has_worked and (not has_died or in_a_row >= min(FIRST_LOAD_RESTARTS, limit)):
            raise UserError(f"{report}\n{player.process.log_tail()}")
        recent = [time for time in self._restart_times if monotonic() - time < window]
        if max(len(recent), in_a_row) >= limit:
            when = f"in {window:g} s (env.restart_window)" if len(recent) >= limit else "in a row"
            raise UserError(
                f"{report} Builds have been restarted {limit} times {when}, which is"
                f" env.max_restarts.\n{player.process.log_tail()}"
            )
        self._restarts += 1
        self._restart_times = [*recent, monotonic()]
        self._failures_in_a_row[player.copy] = in_a_row + 1
        logger.warning(f"{report} Restarting it ({len(recent) + 1} of {limit}).")
        self._lost_copies.append(player.copy)
        self.players[player.copy] = self._start(player.copy)


def _warn_of_what_the_game_will_ignore(settings: PlayerSettings) -> None:
    asked = settings.engine.time_scale
    used = max(min(asked, EDITORS_TOP_TIME_SCALE) if settings.in_editor else asked, 1)
    if used != asked:
        logger.warning(f"env.engine.time_scale is {asked:g}, but the game will use {used:g}.")
    if settings.in_editor and has_proxy_for_loopback(os.environ):
        logger.warning(
            "A proxy is set, and the Editor may try to reach us through it. If it does not"
            " connect, start Unity with no_proxy=localhost,127.0.0.1."
        )
