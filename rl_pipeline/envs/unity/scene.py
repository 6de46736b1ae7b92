"""An ML-Agents scene, with its behaviours sorted into roles."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from rl_pipeline.config.env_schema import UnitySettings, without_team
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.envs.contract import Actions, EnvSpec, Step
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.roles import choose_role
from rl_pipeline.envs.unity.agents import RoleAgents
from rl_pipeline.envs.unity.decoding import Dialect, Sensor, sensors_of
from rl_pipeline.envs.unity.fleet import Fleet
from rl_pipeline.envs.unity.image_watch import ImageWatch
from rl_pipeline.envs.unity.player import Player
from rl_pipeline.utils.thread_pool import ThreadPool

LATE_EXCHANGES = 200
MOST_DECODING_THREADS = 4  # since a part of the work holds Python's lock

logger = logging.getLogger(__name__)


def _encodings(sensors: Mapping[str, Sensor]) -> list[tuple[bool, bool, bool]]:
    return [(each.is_png, each.channels_last, each.is_interleaved) for each in sensors.values()]


class UnityScene:
    """A `MultiEnv` over copies of one Unity game. `choose_role` sorts its behaviours into roles."""

    def __init__(
        self,
        settings: UnitySettings,
        copies: int,
        host: Host,
        others_trained: Mapping[str, EnvSpec],
    ) -> None:
        """`others_trained` has the spec that each policy in env.others was trained on."""
        self.copies = copies
        self._settings = settings
        self._host = host
        self._others_trained = others_trained
        self._roles: dict[str, RoleAgents] = {}
        self._ours: list[str] = []  # the roles that are not in env.others
        self._met: set[str] = set()
        self._waiting: list[Player] = []
        self._is_fresh = True
        self._exchanges = 0  # since the game last started
        is_headless = settings.no_graphics or settings.no_graphics_monitor
        self._watches_images = is_headless and not settings.in_editor
        self._images: dict[str, ImageWatch] = defaultdict(ImageWatch)
        self._fleet = Fleet(
            settings,
            copies,
            host,
            explain_silence=self._explain_silence,
            find_change=self._find_change,
        )
        self.set_parameters = self._fleet.set_parameters
        self._pool = ThreadPool(min(host.threads, MOST_DECODING_THREADS))

    @property
    def specs(self) -> dict[str, EnvSpec]:
        return {
            role: replace(agents.spec, behavior=role, teams=agents.teams)
            for role, agents in self._roles.items()
        }

    def reset(self, seed: int) -> dict[str, Step]:
        """The game was seeded when it started. The first reset finds it fresh, and leaves it be."""
        if not self._is_fresh:
            self._fleet.reset()
            for agents in self._roles.values():
                agents.drop(range(self.copies))
        self._is_fresh = False
        return self._gather()

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Step]:
        answers: dict[Player, dict[str, Actions]] = defaultdict(dict)
        for role, role_actions in actions.items():
            for player, behaviour, its_actions in self._roles[role].share_out(role_actions):
                answers[player][behaviour] = its_actions
        for player in self._waiting:
            player.act(answers[player])

        steps = self._gather()
        is_absent = self._ours and not any(len(steps[role].decisions.agents) for role in self._ours)
        if is_absent and self._host.wants_to_stop():
            raise KeyboardInterrupt  # our agents may all be gone, and the rollout never fill
        return steps

    def close(self) -> None:
        self._pool.close()
        self._fleet.close()

    def _gather(self) -> dict[str, Step]:
        self._waiting, lost, statistics = self._fleet.gather()
        self._exchanges = 1 if lost else self._exchanges + 1
        for player in self._waiting:
            if not self._met.issuperset(player.records):
                self._meet(player)
        steps = {role: agents.read(self._waiting, lost) for role, agents in self._roles.items()}

        is_late = self._exchanges == LATE_EXCHANGES
        if is_late and (why := self._explain_silence(self._waiting[0])):
            logger.warning(why)  # the Editor has no timeout that would say it

        for role in self._ours:
            agents = self._roles[role]
            for player in agents.askers:
                player.note_decision()
            decisions = steps[role].decisions
            if self._watches_images and len(decisions.agents):
                self._images[role].look(decisions.observations, agents.sensors)
            steps[role].statistics = statistics
        return steps

    def _meet(self, player: Player) -> None:
        """Give each new behaviour its role, if it has one."""
        settings = self._settings
        listed = [*settings.others, *self._host.behaviors]
        for behaviour in [each for each in player.records if each not in self._met]:
            self._met.add(behaviour)
            role = choose_role([behaviour, without_team(behaviour)], settings.behavior, listed)
            if role is None:
                logger.info(f"{behaviour} is left idle. A saved run can drive it: see env.others.")
            elif role in settings.others:
                self._join_other_role(role, player, behaviour)
            else:
                self._join(role, player, behaviour)
                self._ours += [role] * (role not in self._ours)
                logger.info(f"{behaviour} is played by the policy.")
        unused = sorted(settings.others.keys() - self._roles.keys())
        if unused and len({*map(without_team, self._met)}) > 1:
            logger.warning(f"env.others names {', '.join(unused)}, not seen so far.")

    def _join(self, role: str, player: Player, behaviour: str) -> None:
        if role in self._roles:
            self._roles[role].add_team(player, behaviour)
            return
        dialect = self._dialect(role, player)
        self._roles[role] = RoleAgents(player, behaviour, self.copies, dialect, self._pool)

    def _dialect(self, role: str, player: Player) -> Dialect:
        trained = self._others_trained.get(role, self._host.trained)
        version = self._settings.package_version or player.package_version
        return Dialect(version, is_legacy=trained is not None and trained.has_legacy_parts)

    def _find_change(self, player: Player) -> str:
        """How a restarted game no longer fits a role's policy. Idle behaviours may change."""
        for behaviour in player.new_behaviours:
            for role, agents in self._roles.items():
                if behaviour not in agents.behaviours:
                    continue
                done, deciding = player.records[behaviour]
                sensors = sensors_of((deciding or done)[0], self._dialect(role, player))
                parts = {name: sensor.part for name, sensor in sensors.items()}
                spec = EnvSpec(parts, player.action_specs[behaviour])
                if str(spec) != str(agents.spec):
                    return f"{behaviour} had {agents.spec}, and now has {spec}."
                if _encodings(sensors) != _encodings(agents.sensors):
                    return f"{behaviour} now sends its images in another compression or layout."
        return ""

    def _join_other_role(self, role: str, player: Player, behaviour: str) -> None:
        run = self._settings.others[role]
        trained = self._others_trained[role]
        self._join(role, player, behaviour)
        spec = self._roles[role].spec
        if trained != spec:
            raise UserError(
                f"env.others: {run} cannot drive {behaviour}. It was trained on {trained},"
                f" and the behaviour has {spec}."
            )
        logger.info(f"{behaviour} is driven by {run}.")

    def _explain_silence(self, player: Player) -> str:
        chosen = self._settings.behavior
        seen = {without_team(behaviour) for behaviour in player.action_specs}
        for wanted in [chosen] if chosen else self._ours:
            if seen and wanted not in {*seen, *player.action_specs}:
                advice = suggest(wanted, seen) + " It is chosen with env.behavior." * bool(chosen)
                return f"The behaviour {wanted} has not appeared. {advice}"
        return ""
