"""The target of `env=unity`: one behaviour of any ML-Agents scene."""

import logging
from collections import defaultdict
from dataclasses import replace
from typing import Any

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.envs.contract import Actions, EnvSpec, Observations, Step
from rl_pipeline.envs.host import Driver, Host
from rl_pipeline.envs.unity.cast import Cast
from rl_pipeline.envs.unity.decoding import Dialect
from rl_pipeline.envs.unity.fleet import Fleet
from rl_pipeline.envs.unity.player import Player

LATE_EXCHANGES = 200
IMAGE_PATIENCE = 20  # batches of decisions

logger = logging.getLogger(__name__)


def _without_team(behaviour: str) -> str:
    return behaviour.partition("?team=")[0]


class UnityEnv:
    def __init__(self, copies: int, host: Host | None = None, **settings: Any) -> None:
        host = host or Host()
        self._settings = checked = UnitySettings(**settings)
        self.copies = copies
        self._trained_name = checked.behavior
        self._trained: Cast | None = None
        self._trained_spec = host.trained
        self._drivers: dict[str, Driver] = {}
        for name, run in checked.others.items():
            assert host.load_driver is not None
            self._drivers[name] = host.load_driver(run)
        self._driven: dict[str, Cast] = {}  # by the same keys as the drivers
        self._wants_to_stop = host.wants_to_stop
        self._met: set[str] = set()
        self._waiting: list[Player] = []
        self._answers: dict[Player, dict[str, Actions]] = defaultdict(dict)
        self._images = _ImageWatch() if checked.no_graphics and not checked.in_editor else None

        self._fleet = Fleet(checked, copies, host, explain_silence=self._explain_silence)
        self.set_parameters = self._fleet.set_parameters
        try:
            # The spec comes with a behaviour's first record, which may be long after the start.
            exchanges = 0
            while (first := self._gather()) is None:
                exchanges += 1
                if exchanges == LATE_EXCHANGES and (why := self._explain_silence(self._waiting[0])):
                    logger.warning(why)  # the Editor has no timeout that would say it
                self._answer()
        except BaseException:
            self.close()
            raise
        assert self._trained is not None
        self.spec = self._trained.spec
        self.settled = {"behavior": self._trained_name}
        self._first_step: Step | None = first

    def reset(self, seed: int) -> Step:
        """The game was seeded when it started. The first reset finds it fresh, and leaves it be."""
        step, self._first_step = self._first_step, None
        if step is None:
            self._fleet.reset()
            self._answers.clear()
            for cast in (self._trained, *self._driven.values()):
                assert cast is not None
                cast.drop(range(self.copies))
            for driver in self._drivers.values():
                driver.forget()
            step = self._gather()
        assert step is not None
        return step

    def step(self, actions: Actions) -> Step:
        assert self._trained is not None
        self._queue(self._trained, actions)
        self._answer()
        step = self._gather()
        assert step is not None
        if not len(step.decisions.agents) and self._wants_to_stop():
            raise KeyboardInterrupt  # our agents may all be gone, and the rollout never fill
        return step

    def close(self) -> None:
        self._fleet.close()

    def _gather(self) -> Step | None:
        """None until the trained behaviour has appeared."""
        self._waiting, lost, statistics = self._fleet.gather()
        for player in self._waiting:
            if not self._met.issuperset(player.records):
                self._meet(player)
        for name, cast in self._driven.items():
            step, driver = cast.read(self._waiting, lost), self._drivers[name]
            for gone in step.gone():
                driver.forget(gone)
            if len(step.decisions.agents):
                self._queue(cast, driver(step.decisions))
        if self._trained is None:
            return None

        step = self._trained.read(self._waiting, lost)
        for player in self._trained.askers:
            player.note_decision()
        if self._images and len(step.decisions.agents):
            self._images.look(step.decisions.observations, self._trained)
        return replace(step, statistics=statistics)

    def _queue(self, cast: Cast, actions: Actions) -> None:
        for player, behaviour, its_actions in cast.share_out(actions):
            self._answers[player][behaviour] = its_actions

    def _answer(self) -> None:
        for player in self._waiting:
            player.act(self._answers.pop(player, {}))

    def _meet(self, player: Player) -> None:
        """Decide who plays each new behaviour: we, a saved run, or nobody."""
        new = [behaviour for behaviour in player.records if behaviour not in self._met]
        self._met.update(new)
        driver_of = {
            behaviour: name
            for behaviour in new
            for name in (_without_team(behaviour), behaviour)
            if name in self._drivers and behaviour != self._trained_name
        }
        if self._trained_name is None:
            names = sorted({_without_team(each) for each in new if each not in driver_of})
            if len(names) > 1:
                raise UserError(
                    f"The scene has several behaviours: {', '.join(names)}. A run trains one:"
                    f" choose it, as in env.behavior={names[0]}"
                )
            self._trained_name = names[0] if names else None

        for behaviour in new:
            if behaviour in driver_of:
                self._hand_to_driver(player, behaviour, driver_of[behaviour])
            elif self._trained_name in (behaviour, _without_team(behaviour)):
                self._trained = self._join(self._trained, player, behaviour, self._trained_spec)
                logger.info(f"{behaviour} is played by the policy.")
            else:
                self._leave_idle(behaviour)

    def _leave_idle(self, behaviour: str) -> None:
        logger.info(f"{behaviour} is left idle. A saved run can drive it: see env.others.")
        name = _without_team(behaviour)
        if self._settings.behavior is None:
            logger.warning(
                f"{self._trained_name} is being trained only because it appeared before {name}."
                " Choose one with env.behavior."
            )
        if unused := sorted(self._drivers.keys() - self._driven.keys()):
            logger.warning(
                f"env.others names {', '.join(unused)}, not seen so far, but not {name}."
            )

    def _join(
        self, cast: Cast | None, player: Player, behaviour: str, trained: EnvSpec | None
    ) -> Cast:
        if cast is None:
            version = self._settings.package_version or player.package_version
            dialect = Dialect(version, is_legacy=trained is not None and trained.has_legacy_parts)
            return Cast(player, behaviour, self.copies, dialect)
        cast.admit(player, behaviour)
        return cast

    def _hand_to_driver(self, player: Player, behaviour: str, name: str) -> None:
        run, needed = self._settings.others[name], self._drivers[name].spec
        cast = self._driven[name] = self._join(self._driven.get(name), player, behaviour, needed)
        if needed != cast.spec:
            raise UserError(
                f"env.others: {run} cannot drive {behaviour}. It was trained on {needed},"
                f" and the behaviour has {cast.spec}."
            )
        logger.info(f"{behaviour} is driven by {run}.")

    def _explain_silence(self, player: Player) -> str:
        seen = {_without_team(behaviour) for behaviour in player.action_specs}
        if self._trained is None and self._trained_name and seen:
            advice = suggest(self._trained_name, seen)
            return f"The behaviour {self._trained_name} has not appeared. {advice}"
        return ""


class _ImageWatch:
    """With no graphics a camera renders nothing, and Unity does not say so."""

    def __init__(self) -> None:
        self._first: Observations | None = None  # of the images that have not changed yet
        self._looks = 0

    def look(self, observations: Observations, cast: Cast) -> None:
        if self._first is None:
            self._first = {name: part[0] for name, part in observations.items() if part.ndim == 4}
        self._first = {
            name: image
            for name, image in self._first.items()
            if (observations[name] == image).all()
        }
        self._looks += 1
        if self._looks == IMAGE_PATIENCE:
            for name in self._first:
                logger.warning(
                    f"The images from the sensor {cast.sensors[name].name or name} are constant."
                    " A camera renders nothing without graphics: set env.no_graphics=false."
                )
            self._first = {}
