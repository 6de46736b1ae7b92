"""Starting the copies of a Unity build, and restarting those that fail."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.host import EnvStopped, Host
from rl_pipeline.envs.unity.link import BusyPortError, Call, GrpcLink, Link
from rl_pipeline.envs.unity.player import Player, Stage
from rl_pipeline.envs.unity.process import PlayerProcess, find_executable

QUIT_SECONDS = 3.0
SUSPICIOUS_SECONDS = 0.05  # a silence after which it is worth asking whether the process lives
FIRST_LOAD_RESTARTS = 2  # for a build that has never worked, and is most likely set up wrong

logger = logging.getLogger(__name__)


class BuildSupervisor:
    """A `Supervisor` for builds. Each player is a process of ours, with a port of its own."""

    def __init__(
        self,
        settings: PlayerSettings,
        host: Host,
        new_player: Callable[[int, Link], Player],
        deliver: Callable[[Call], None],
        explain_silence: Callable[[Player], str],
    ) -> None:
        self._settings = settings
        self._host = host
        self._new_player = new_player
        self._deliver = deliver
        self._explain_silence = explain_silence
        self._executable = find_executable(str(settings.executable))
        self._processes: dict[Player, PlayerProcess] = {}
        self._launches = 0
        self._restarts = 0
        self._restart_times: list[float] = []  # those within env.restart_window
        self._failures_in_a_row: Counter[int] = Counter()  # by copy, with no decision in between
        self._has_worked = host.has_run_before
        self._cleanup = ExitStack()
        self._log_prefix = host.log_prefix or Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
            "player",
        )

    def start(self, copy: int) -> Player:
        link = self._open_link(copy)
        try:
            player = self._new_player(copy, link)
            headless = [] if self._has_graphics(copy) else ["-nographics", "-batchmode"]
            arguments = [*headless, "--mlagents-port", str(link.port), *self._settings.args]
            log_stem = self._log_prefix.with_name(f"{self._log_prefix.name}-{self._launches}")
            self._processes[player] = PlayerProcess(self._executable, arguments, log_stem)
        except BaseException:
            link.close()
            raise
        self._launches += 1
        return player

    def check(self, player: Player) -> Player:
        if player.stage is Stage.QUIT and self._host.is_watched:
            raise EnvStopped
        failure = self._failure(player)
        return self._restart(player, failure) if failure else player

    def take_statistics(self) -> list[Statistic]:
        return []

    def close(self) -> None:
        with self._cleanup:
            for player in self._processes:
                player.link.say_goodbye()  # to all of them first, so that they quit side by side
                is_listening = player.stage in (Stage.RUNNING, Stage.WAITING)
                self._cleanup.callback(self._end, player, QUIT_SECONDS if is_listening else 0)

    def _open_link(self, copy: int) -> GrpcLink:
        if self._settings.base_port is not None:
            with suppress(BusyPortError):  # the build is told its port, so any other will do
                return GrpcLink(self._settings.base_port + copy, self._deliver)
        return GrpcLink(None, self._deliver)

    def _has_graphics(self, copy: int) -> bool:
        if self._settings.no_graphics_monitor:
            return copy == 0 and not self._host.has_run_before  # a run's first env is for training
        return not self._settings.no_graphics

    def _end(self, player: Player, patience: float) -> None:
        player.link.say_goodbye()
        self._processes.pop(player).close(patience)
        player.link.close()

    def _failure(self, player: Player) -> str | None:
        if player.stage is Stage.QUIT:
            return "quit"
        connected = player.stage is not Stage.CONNECTING
        is_overdue = player.stage is not Stage.WAITING and player.waited >= SUSPICIOUS_SECONDS
        if is_overdue and (ending := self._processes[player].ending()):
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

    def _restart(self, player: Player, failure: str) -> Player:
        process = self._processes[player]
        has_died = player.stage is Stage.QUIT or process.ending() is not None
        self._has_worked |= any(each.has_decided for each in self._processes)
        self._end(player, patience=0)
        stop = "" if failure.endswith(("?", ".")) else "."
        report = f"The build {self._executable} {failure}{stop}"

        limit = self._settings.max_restarts
        in_a_row = 0 if player.has_decided else self._failures_in_a_row[player.copy]
        if not self._has_worked and (not has_died or in_a_row >= min(FIRST_LOAD_RESTARTS, limit)):
            raise UserError(f"{report}\n{process.log_tail()}")
        now = monotonic()
        window = self._settings.restart_window
        self._restart_times = [time for time in self._restart_times if now - time < window]
        if reached := self._limit_reached(in_a_row):
            raise UserError(f"{report} Builds have been restarted {reached}.\n{process.log_tail()}")

        self._restarts += 1
        self._restart_times.append(now)
        self._failures_in_a_row[player.copy] = in_a_row + 1
        recent = len(self._restart_times)
        # The total makes the line new to the terminal, which leaves out repeats.
        total = f" That makes {self._restarts} in all." if self._restarts > recent else ""
        logger.warning(f"{report} Restarting it ({recent} of {limit}).{total}")
        return self.start(player.copy)

    def _limit_reached(self, in_a_row: int) -> str | None:
        settings = self._settings
        lifetime = settings.max_lifetime_restarts
        if lifetime is not None and self._restarts >= lifetime:
            return f"{_times(lifetime)} in all, which is env.max_lifetime_restarts"
        if len(self._restart_times) >= settings.max_restarts:
            when = f"in {settings.restart_window:g} s (env.restart_window)"
        elif in_a_row >= settings.max_restarts:
            when = "in a row"
        else:
            return None
        return f"{_times(settings.max_restarts)} {when}, which is env.max_restarts"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
