"""The target of `env=gym`. Each copy holds one agent."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from rl_pipeline.config.env_schema import GymSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import Actions, Decisions, Endings, Picture, Step, rows_of
from rl_pipeline.envs.gym.batch import GymBatch, Report
from rl_pipeline.envs.gym.episodes import Episodes, logged_metrics
from rl_pipeline.envs.gym.making import env_maker
from rl_pipeline.envs.gym.spaces import WIDE_BOUNDS, Spaces
from rl_pipeline.envs.gym.vector import VectorBatch
from rl_pipeline.envs.gym.workers import GymWorkers
from rl_pipeline.envs.host import Host

DEFAULT_FRAME_RATE = 30

logger = logging.getLogger(__name__)


class GymEnv:
    """Copies of any Gymnasium env, as an `Env`.

    All of them act on every step, except one that a vector env spends that step in resetting.
    """

    def __init__(
        self, copies: int, render: bool = False, host: Host | None = None, **settings: Any
    ) -> None:
        checked = GymSettings(**settings)
        host = host or Host()
        self.copies = 1 if render else copies
        self._reward_keys = list(host.info_keys)
        logged = [metric.key for metric in logged_metrics(checked).values()]
        self._info_keys = list(dict.fromkeys([*self._reward_keys, *logged]))
        self._batch = self._open(checked, render)
        try:
            self._spaces = Spaces(self._batch.describe(checked.max_entities))
        except BaseException:
            self.close()
            raise
        self.spec = self._spaces.spec
        if self._spaces.has_open_actions:
            logger.warning(
                "The action space has no bounds to scale to, so actions span only 2 units there."
                " Give its Box the bounds that actions really have."
            )
        if self._spaces.has_wide_actions:
            logger.warning(
                f"Actions are scaled to bounds that span {WIDE_BOUNDS:g} or more. If those stand"
                " for no bound, give the Box the bounds that actions really have."
            )
        self._agents = np.arange(self.copies)
        self._everyone = np.ones(self.copies, np.bool_)
        self._is_acting = self._everyone
        sums_rewards = bool(host.trained and host.trained.sums_rewards)
        self._episodes = Episodes(self.copies, checked, self._info_keys, sums_rewards)
        self._masks_given: set[bool] = set()  # whether each observation so far came with one

    def reset(self, seed: int) -> Step:
        self._episodes.clear()
        seeds = np.random.SeedSequence(seed).generate_state(self.copies).tolist()
        return Step(self._decisions(self._batch.reset(seeds), np.zeros(self.copies, np.float32)))

    def step(self, actions: Actions) -> Step:
        report = self._batch.step(self._for_the_batch(actions))
        exact_reward = np.asarray(report.rewards)
        if self._is_acting is not self._everyone:
            exact_reward = np.where(self._is_acting, exact_reward, 0)
        self._episodes.add_rewards(exact_reward, self._is_acting)
        if self._info_keys:
            self._episodes.add_info(self._step_info(report))
        reward = exact_reward.astype(np.float32)
        if not report.ended:
            return Step(self._decisions(report, reward))

        ended = np.array([each.copy for each in report.ended])
        endings = Endings(
            ended,
            self._spaces.encode([each.observation for each in report.ended]),
            reward[ended],
            np.array([each.cut_off for each in report.ended]),
            info=self._reward_info([each.info for each in report.ended]),
        )
        outcomes = [self._episodes.finish(each) for each in report.ended]
        reward[ended] = 0
        return Step(self._decisions(report, reward), endings, outcomes)

    @property
    def steps_per_second(self) -> float:
        return self._shown.metadata.get("render_fps") or DEFAULT_FRAME_RATE

    def render(self) -> Picture | None:
        with without_sound():
            picture = self._shown.render() if self._shown.render_mode == "rgb_array" else None
        if picture is None:
            return None
        return np.asarray(picture[0] if isinstance(self._shown, VectorEnv) else picture, np.uint8)

    def close(self) -> None:
        self._batch.close()

    def _open(self, settings: GymSettings, render: bool) -> GymBatch | GymWorkers | VectorBatch:
        make = env_maker(settings, self.copies, render)
        if settings.manager == "subprocess" and not render:
            return GymWorkers(make, self.copies, self._info_keys, settings.step_timeout)
        self._shown = first = make()
        if isinstance(first, VectorEnv):
            self.copies = first.num_envs
            return VectorBatch(first, self._info_keys)
        return GymBatch([first, *(make() for _ in range(self.copies - 1))], self._info_keys)

    def _for_the_batch(self, actions: Actions) -> Any:
        if not isinstance(self._batch, VectorBatch):
            return self._spaces.decode(actions)
        if self._is_acting is not self._everyone:  # the env ignores the action of one that resets
            action = self.spec.action
            padded = Actions(
                np.zeros((self.copies, action.continuous), np.float32),
                np.zeros((self.copies, len(action.branches)), np.int64),
            )
            padded.continuous[self._is_acting] = actions.continuous
            padded.discrete[self._is_acting] = actions.discrete
            actions = padded
        return self._spaces.decode_stacked(actions)

    def _step_info(self, report: Report) -> NDArray[np.float64]:
        """[copies, keys]: what came of each copy's action, which a reset's info did not."""
        values = np.array(report.info)
        values[~self._is_acting] = np.nan
        for ended in report.ended:
            values[ended.copy] = ended.info
        return values

    def _reward_info(self, rows: list[list[float]]) -> dict[str, NDArray[Any]] | None:
        if not self._reward_keys:
            return None
        return dict(zip(self._reward_keys, np.array(rows, np.float32).T, strict=False))

    def _decisions(self, report: Report, reward: NDArray[np.float32]) -> Decisions:
        observations = self._spaces.encode(report.observations)
        decisions = Decisions(self._agents, observations, reward, self._mask(report))
        decisions.info = self._reward_info(report.info)
        self._is_acting = self._everyone
        if not report.restarting:
            return decisions
        self._is_acting = self._everyone.copy()
        self._is_acting[report.restarting] = False
        return rows_of(decisions, self._is_acting)

    def _mask(self, report: Report) -> NDArray[np.bool_] | None:
        choices = sum(self.spec.action.branches)
        if not choices:
            return None
        given: Mapping[int, NDArray[np.bool_]] = report.masks
        if len(self._masks_given) < 2 and not report.restarting:
            self._masks_given |= {bool(given), len(given) == self.copies}
            if len(self._masks_given) == 2:
                logger.warning(
                    "The env gives an action mask with some observations and not with others, where"
                    " every choice is then allowed. Does reset() give one too?"
                )
        if not given:
            return None
        mask = np.ones((self.copies, choices), np.bool_)
        for agent, row in given.items():
            if len(row) != choices:
                raise UserError(
                    f"The env's action mask has {len(row)} entries, but its action space has"
                    f" {choices} choices."
                )
            mask[agent] = row
        return mask


@contextmanager
def without_sound() -> Iterator[None]:
    """A film needs no sound card. The video driver is left alone: on a dummy, some draw black."""
    is_unset = "SDL_AUDIODRIVER" not in os.environ
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        yield
    finally:
        if is_unset:
            del os.environ["SDL_AUDIODRIVER"]
