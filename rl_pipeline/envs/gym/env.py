"""The target of `env=gym`. Each copy holds one agent, and all of them act on every step."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.env_schema import GymSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import Actions, Decisions, Endings, Outcome, Picture, Step
from rl_pipeline.envs.gym.batch import GymBatch, Report
from rl_pipeline.envs.gym.making import find_env, make_env
from rl_pipeline.envs.gym.spaces import WIDE_BOUNDS, Spaces
from rl_pipeline.envs.gym.workers import GymWorkers
from rl_pipeline.envs.host import Host

DEFAULT_FRAME_RATE = 30

logger = logging.getLogger(__name__)


class GymEnv:
    """Copies of any Gymnasium env, as an `Env`."""

    def __init__(
        self, copies: int, render: bool = False, host: Host | None = None, **settings: Any
    ) -> None:
        checked = GymSettings(**settings)
        make_one = partial(make_env, find_env(checked.env_id), checked, render)
        self.copies = 1 if render else copies
        self._batch: GymBatch | GymWorkers
        if checked.manager == "subprocess" and not render:
            self._batch = GymWorkers(make_one, self.copies, checked.step_timeout)
        else:
            self._batch = GymBatch(make_one, self.copies)
            self._shown = self._batch.envs[0]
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
        self._scores = np.zeros(self.copies)
        self._sums_rewards = bool(host and host.trained and host.trained.sums_rewards)
        self._has_explained_score = False
        self._masks_given: set[bool] = set()  # whether each observation so far came with one

    def reset(self, seed: int) -> Step:
        self._scores[:] = 0
        self._steps = 0
        self._began = [0] * self.copies
        seeds = np.random.SeedSequence(seed).generate_state(self.copies).tolist()
        return Step(self._decisions(self._batch.reset(seeds), np.zeros(self.copies, np.float32)))

    def step(self, actions: Actions) -> Step:
        report = self._batch.step(self._spaces.decode(actions))
        self._steps += 1
        self._scores += (exact_reward := np.array(report.rewards))
        reward = exact_reward.astype(np.float32)
        if not report.ended:
            return Step(self._decisions(report, reward))

        copies, cut_off, final, recorded = zip(*report.ended, strict=True)
        ended = np.array(copies)
        endings = Endings(ended, self._spaces.encode(final), reward[ended], np.array(cut_off))
        outcomes = []
        for agent, score in zip(copies, recorded, strict=True):
            length = {"length": float(self._steps - self._began[agent])}
            outcomes.append(Outcome(agent, self._score(agent, score), length))
            reward[agent] = 0
            self._scores[agent] = 0
            self._began[agent] = self._steps
        return Step(self._decisions(report, reward), endings, outcomes)

    @property
    def steps_per_second(self) -> float:
        return self._shown.metadata.get("render_fps") or DEFAULT_FRAME_RATE

    def render(self) -> Picture | None:
        with without_sound():
            picture = self._shown.render() if self._shown.render_mode == "rgb_array" else None
        return None if picture is None else np.asarray(picture, np.uint8)

    def close(self) -> None:
        self._batch.close()

    def _score(self, agent: int, recorded: float | None) -> float:
        total = float(self._scores[agent])
        if recorded is None:
            if self._has_explained_score and not self._sums_rewards:
                logger.warning(
                    'Some episodes end with no info["episode"], so their scores are sums of rewards'
                    " in other units. Put RecordEpisodeStatistics outside whatever ends them."
                )
            return total
        differs = not math.isclose(recorded, total, rel_tol=1e-4, abs_tol=1e-4)
        if differs and not self._has_explained_score:
            self._has_explained_score = True
            if self._sums_rewards:
                logger.warning(
                    "As when this run began, its score is the sum of its rewards, which is not the"
                    ' env\'s info["episode"]["r"]. A new run would use that.'
                )
            else:
                logger.info('The score is info["episode"]["r"], and not the sum of the rewards.')
        return total if self._sums_rewards else recorded

    def _decisions(self, report: Report, reward: NDArray[np.float32]) -> Decisions:
        observations = self._spaces.encode(report.observations)
        return Decisions(self._agents, observations, reward, self._mask(report.masks))

    def _mask(self, given: Mapping[int, NDArray[np.bool_]]) -> NDArray[np.bool_] | None:
        choices = sum(self.spec.action.branches)
        if choices and len(self._masks_given) < 2:
            self._masks_given |= {bool(given), len(given) == self.copies}
            if len(self._masks_given) == 2:
                logger.warning(
                    "The env gives an action mask with some observations and not with others, where"
                    " every choice is then allowed. Does reset() give one too?"
                )
        if not (choices and given):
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
