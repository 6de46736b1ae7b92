"""Several Gymnasium envs stepped one after another, in this process or in a worker.

Gymnasium's vector envs are not used: they start a process for every copy, cannot ask a copy for
its action mask within the step, and spend much of a cheap env's time on merging infos.
"""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.gym.descriptions import Description, describe

MASK_KEY = "action_mask"
OLD_RESET = re.compile(
    r"reset\(\) got an unexpected keyword argument|values to unpack \(expected 2"
)
NEW_RESET = "Gymnasium's reset(seed=None, options=None) must give (observation, info)."
NEW_STEP = (
    "The env's step() gives four values, as in the old Gym. Gymnasium's gives five: observation,"
    " reward, terminated, truncated and info."
)


class Report(NamedTuple):
    """Every copy after a step. One whose episode ended has already started the next."""

    observations: list[Any]
    rewards: list[float]
    masks: dict[int, NDArray[np.bool_]]  # by copy, for those that gave one
    # The copy, whether it was cut off, its final observation, and its score if the env gave one.
    ended: list[tuple[int, bool, Any, float | None]]

    def extend(self, later: "Report") -> None:
        first = len(self.observations)
        self.observations.extend(later.observations)
        self.rewards.extend(later.rewards)
        self.masks.update({first + index: mask for index, mask in later.masks.items()})
        self.ended.extend((first + index, *rest) for index, *rest in later.ended)  # type: ignore[misc]


class GymBatch:
    """Copies of a Gymnasium env, each of which restarts when its episode ends."""

    def __init__(self, make_env: Callable[[], gymnasium.Env[Any, Any]], copies: int) -> None:
        self.envs = [make_env() for _ in range(copies)]
        self._mask_methods = [
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
            for env in self.envs
        ]

    def describe(self, max_entities: int) -> dict[str, Description]:
        env = self.envs[0]
        return {
            "observation": describe(
                env.observation_space, is_action=False, max_entities=max_entities
            ),
            "action": describe(env.action_space, is_action=True),
        }

    def reset(self, seeds: Sequence[int]) -> Report:
        report = Report([], [], {}, [])
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            try:
                first = env.reset(seed=seed)
            except (TypeError, ValueError) as error:
                if OLD_RESET.search(str(error)):
                    raise UserError(f"{NEW_RESET} {error}") from error
                raise
            if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)):
                raise UserError(NEW_RESET)
            self._note(report, index, *first)
        return report

    def step(self, actions: Sequence[Any]) -> Report:
        report = Report([], [], {}, [])
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            try:
                observation, reward, terminated, truncated, info = env.step(action)
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):  # which a wrapper may be the first to meet
                    raise UserError(NEW_STEP) from error
                raise
            report.rewards.append(reward if type(reward) is float else as_reward(reward))
            if terminated or truncated:
                final = copy.deepcopy(observation)  # since reset may write into the same array
                report.ended.append((index, not terminated, final, _recorded_score(env, info)))
                observation, info = env.reset()
            self._note(report, index, observation, info)
        return report

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _note(self, report: Report, index: int, observation: Any, info: Mapping[str, Any]) -> None:
        """With the allowed choices, from whichever of the three usual places the env has them."""
        report.observations.append(observation)
        if MASK_KEY in info:
            mask = info[MASK_KEY]
        elif isinstance(observation, dict) and MASK_KEY in observation:
            mask = observation[MASK_KEY]
        else:
            method = self._mask_methods[index]
            mask = method() if method else None
        if mask is not None:
            report.masks[index] = flat_mask(mask)


def flat_mask(mask: Any) -> NDArray[np.bool_]:
    """One row of booleans, from a flat mask or from one mask for each branch."""
    if isinstance(mask, list | tuple) and np.ndim(mask[0]):
        mask = np.concatenate(mask)
    values = np.ravel(mask)
    if values.dtype != np.bool_ and not (values >= 0).all():  # 0 and -inf would be read backwards
        raise UserError(
            "An action mask holds 1 or True for an allowed choice, and 0 for any other."
        )
    return values.astype(np.bool_)


def _recorded_score(env: gymnasium.Env[Any, Any], info: Mapping[str, Any]) -> float | None:
    """RecordEpisodeStatistics keeps the true return, whatever reward wrappers lie outside it."""
    episode = info.get("episode")
    if isinstance(episode, Mapping) and "r" in episode:
        return as_reward(episode["r"])
    while isinstance(env, gymnasium.Wrapper):  # a time limit outside it ends episodes unseen
        if isinstance(env, gymnasium.wrappers.RecordEpisodeStatistics):
            return as_reward(env.episode_returns)
        env = env.env
    return None


def as_reward(reward: Any) -> float:
    if not isinstance(reward, np.ndarray):
        return float(reward)
    if reward.size != 1:
        raise UserError(f"The env's reward has shape {reward.shape}; it must be one number.")
    return float(reward.item())
