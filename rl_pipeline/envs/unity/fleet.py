"""Several players side by side: none waits for the slowest, and one that is lost is replaced."""

import logging
from collections.abc import Callable, Mapping, Sequence
from queue import Empty, Queue
from time import monotonic
from typing import NamedTuple, Protocol

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.parameters import Value, final_values
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.host import RESTARTS, Host
from rl_pipeline.envs.unity.builds import BuildSupervisor
from rl_pipeline.envs.unity.channels import TextChannel
from rl_pipeline.envs.unity.editor import EditorSupervisor
from rl_pipeline.envs.unity.link import Call, Link
from rl_pipeline.envs.unity.player import Player, Stage

POLL_SECONDS = 0.05
# No more than this is counted between two looks at the clock. A longer gap was a laptop's sleep or
# our own update, and neither is the player's fault.
LONGEST_TICK = 0.25
EDITORS_TOP_TIME_SCALE = 100

logger = logging.getLogger(__name__)


class Supervisor(Protocol):
    """Where a fleet's players come from, and what is done when one is lost."""

    def start(self, copy: int) -> Player: ...

    def check(self, player: Player) -> Player:
        """The same player if all is well, or else its replacement. Raises if the run must end."""

    def take_statistics(self) -> list[Statistic]: ...

    def close(self) -> None: ...


class Gathered(NamedTuple):
    """What the players have sent since they were last asked."""

    players: list[Player]  # each has records, and waits for `act` or `reset`
    lost_copies: list[int]  # restarted since the last time, so their agents are gone
    statistics: list[Statistic]


class Fleet:
    """The running copies of one game. It waits for their records, and has them supervised."""

    def __init__(
        self,
        settings: PlayerSettings,
        copies: int,
        host: Host,
        make_channels: Callable[[], Sequence[TextChannel]] = tuple,
        explain_silence: Callable[[Player], str] = lambda player: "",
        find_change: Callable[[Player], str] = lambda player: "",
        read_at_start: Mapping[str, object] | None = None,
    ) -> None:
        """Returns once every player has sent its first records.

        The last two are for the Editor. `find_change` says how a player's records differ from those
        before a recompile, if they do. `read_at_start` has the settings, by key, that the game's
        own channels may take only once.
        """
        self._settings = settings
        self._host = host
        self._parameters = host.parameters or final_values(settings.parameters)
        self._make_channels = make_channels
        # Not SimpleQueue: its timed wait never ends if a signal handler runs past the deadline.
        self._inbox: Queue[Call] = Queue()
        self._starts = 0
        self._restarts = 0
        self._lost_copies: list[int] = []
        self._held: set[Player] = set()  # have sent records that nobody has gathered yet
        self._last_look = monotonic()
        self.players: list[Player] = []
        _warn_of_a_time_scale_out_of_range(settings)

        shared = (settings, host, self._new_player, self._inbox.put)
        self._supervisor: Supervisor = (
            EditorSupervisor(*shared, find_change, read_at_start or {})
            if settings.in_editor
            else BuildSupervisor(*shared, explain_silence)
        )
        try:
            for copy in range(copies):
                self.players.append(self._supervisor.start(copy))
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
        statistics = [Statistic(RESTARTS, self._restarts, "latest")]
        statistics += self._supervisor.take_statistics()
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
        self.players = []
        self._supervisor.close()

    def _new_player(self, copy: int, link: Link) -> Player:
        """It gets a seed of its own, and the parameters as they now stand."""
        seed = (self._host.seed + self._starts) % 2**31
        self._starts += 1
        player = Player(copy, self._settings, seed, self._make_channels(), link)
        player.side_channels.set_parameters(self._parameters)
        return player

    def _wait_until(self, enough: Callable[[list[bool]], bool]) -> None:
        def is_ready() -> bool:
            return enough([player.stage is Stage.WAITING for player in self.players])

        while True:
            if not is_ready():
                try:
                    self._deliver(self._inbox.get(timeout=POLL_SECONDS))
                except Empty:
                    if self._host.wants_to_stop():
                        raise KeyboardInterrupt from None
            while not self._inbox.empty():
                self._deliver(self._inbox.get())
            self._supervise()
            if is_ready():
                return

    def _deliver(self, call: Call) -> None:
        """The last word of a build that has been replaced goes to nobody."""
        for player in self.players:
            if player.link is call.link:
                player.receive(call)

    def _supervise(self) -> None:
        now = monotonic()
        elapsed = min(now - self._last_look, LONGEST_TICK)
        self._last_look = now
        for copy, player in enumerate(self.players):
            if player in self._held and player.stage is Stage.WAITING:
                continue  # it is waiting for us, not we for it
            player.waited += elapsed
            self.players[copy] = self._supervisor.check(player)
            if self.players[copy] is not player:
                self._restarts += 1
                if copy not in self._lost_copies:
                    self._lost_copies.append(copy)
            elif player.stage is Stage.WAITING:
                self._held.add(player)


def _warn_of_a_time_scale_out_of_range(settings: PlayerSettings) -> None:
    asked = settings.engine.time_scale
    used = max(min(asked, EDITORS_TOP_TIME_SCALE) if settings.in_editor else asked, 1)
    if used != asked:
        logger.warning(f"env.engine.time_scale is {asked:g}, but the game will use {used:g}.")
