"""Several Gymnasium envs stepped one after another, in this process or in a worker.

Single envs are not put in Gymnasium's vector envs: those start a process for every copy, cannot ask
a copy for its action mask within the step, and spend much of a cheap env's time on merging infos.
"""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.gym.descriptions import Description, describe_spaces
from rl_pipeline.envs.gym.info import Info, numeric_keys, read_numbers, read_success
from rl_pipeline.envs.gym.wrappers import OwnRewards, find_wrapper

MASK_KEY = "action_mask"
OLD_RESET = re.compile(
    r"reset\(\) got an unexpected keyword argument|values to unpack \(expected 2"
)
NEW_RESET = "Gymnasium's reset(seed=None, options=None) must give (observation, info)."
NEW_STEP = (
    "The env's step() gives four values, as in the old Gym. Gymnasium's gives five: observation,"
    " reward, terminated, truncated and info."
)


class Ended(NamedTuple):
    """One copy's last step of an episode."""

    copy: int
    cut_off: bool
    observation: Any
    recorded_return: float | None  # from beneath any reward wrappers, where that is known
    success: float  # this and `info` are NaN for a key that is absent
    info: list[float]
    info_keys: list[str]  # all that hold a number, if any that was asked for is absent

    @classmethod
    def of(
        cls,
        copy: int,
        cut_off: bool,
        observation: Any,
        returned: float | None,
        info: Info,
        keys: Sequence[str],
    ) -> Self:
        numbers = read_numbers(info, keys)
        available = list(numeric_keys(info)) if any(map(math.isnan, numbers)) else []
        success = read_success(info)
        return cls(copy, cut_off, observation, returned, success, numbers, available)


@dataclass(slots=True)
class Report:
    """Every copy after a step. One whose episode ended has started the next, or is `restarting`."""

    observations: Any  # a list, or `Stacked`
    rewards: Any  # a list, or an array
    masks: dict[int, NDArray[np.bool_]] = field(default_factory=dict)  # of the copies that gave one
    ended: list[Ended] = field(default_factory=list)
    info: list[list[float]] = field(default_factory=list)  # [copies, keys] with the observations
    restarting: Sequence[int] = ()  # copies that will spend the next step on their reset

    def extend(self, later: "Report") -> None:
        first = len(self.observations)
        self.observations.extend(later.observations)
        self.rewards.extend(later.rewards)
        self.masks.update({first + index: mask for index, mask in later.masks.items()})
        self.ended.extend(each._replace(copy=first + each.copy) for each in later.ended)
        self.info.extend(later.info)


class GymBatch:
    """Copies of a Gymnasium env, each of which restarts when its episode ends."""

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]], info_keys: Sequence[str]) -> None:
        if isinstance(envs[0], gymnasium.vector.VectorEnv):
            raise UserError("A vector env steps its own copies: leave out env.manager=subprocess.")
        self.envs = envs
        self._info_keys = info_keys
        self._mask_methods = [
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
            for env in self.envs
        ]

    def describe(self, max_entities: int) -> dict[str, Description]:
        env = self.envs[0]
        return describe_spaces(env.observation_space, env.action_space, max_entities)

    def reset(self, seeds: Sequence[int]) -> Report:
        report = Report([], [])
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
        report = Report([], [])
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
                returned = _own_return(env, info)
                report.ended.append(
                    Ended.of(index, not terminated, final, returned, info, self._info_keys)
                )
                observation, info = env.reset()
            self._note(report, index, observation, info)
        return report

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _note(self, report: Report, index: int, observation: Any, info: Mapping[str, Any]) -> None:
        """With the allowed choices, from whichever of the three usual places the env has them."""
        report.observations.append(observation)
        if self._info_keys:
            report.info.append(read_numbers(info, self._info_keys))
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


def recorded_return(info: Info) -> float | None:
    """RecordEpisodeStatistics keeps the true return, whatever reward wrappers lie outside it."""
    episode = info.get("episode")
    return as_reward(episode["r"]) if isinstance(episode, Mapping) and "r" in episode else None


def _own_return(env: gymnasium.Env[Any, Any], info: Info) -> float | None:
    """From beneath `env.wrappers`, since a recorder among those may see changed rewards."""
    own = find_wrapper(env, OwnRewards)
    if own is not None:
        env = own.env
        info = own.info
    if (recorded := recorded_return(info)) is not None:
        return recorded
    recorder = find_wrapper(env, gymnasium.wrappers.RecordEpisodeStatistics)
    if recorder is not None:  # a time limit outside it ends episodes unseen
        return as_reward(recorder.episode_returns)
    return None if own is None else as_reward(own.total)


def as_reward(reward: Any) -> float:
    if not isinstance(reward, np.ndarray):
        return float(reward)
    if reward.size != 1:
        raise UserError(f"The env's reward has shape {reward.shape}; it must be one number.")
    return float(reward.item())
