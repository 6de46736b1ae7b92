"""Several Gymnasium envs stepped one after another, in this process or in a worker.

Gymnasium's vector envs are not used: they start a process for every copy, cannot ask a copy for
its action mask within the step, and spend much of a cheap env's time on merging infos.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.gym.spaces import Description, describe

MASK_KEY = "action_mask"


class Report(NamedTuple):
    """Every copy after a step. One whose episode ended has already started the next."""

    observations: list[Any]
    rewards: list[float]
    masks: dict[int, NDArray[np.bool_]]  # by copy, for those that gave one
    ended: list[tuple[int, bool, Any]]  # the copy, whether it was cut off, its final observation

    def extend(self, later: "Report") -> None:
        first = len(self.observations)
        self.observations.extend(later.observations)
        self.rewards.extend(later.rewards)
        self.masks.update({first + index: mask for index, mask in later.masks.items()})
        self.ended.extend((first + index, *rest) for index, *rest in later.ended)  # type: ignore[misc]


class GymBatch:
    def __init__(self, make_env: Callable[[], gymnasium.Env[Any, Any]], copies: int) -> None:
        self.envs = [make_env() for _ in range(copies)]
        self._mask_methods = [
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
            for env in self.envs
        ]

    def describe(self) -> dict[str, Description]:
        return {
            "observation": describe(self.envs[0].observation_space, is_action=False),
            "action": describe(self.envs[0].action_space, is_action=True),
        }

    def reset(self, seeds: Sequence[int]) -> Report:
        report = Report([], [], {}, [])
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self._note(report, index, *env.reset(seed=seed))
        return report

    def step(self, actions: Sequence[Any]) -> Report:
        report = Report([], [], {}, [])
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            report.rewards.append(reward if type(reward) is float else _as_float(reward))
            if terminated or truncated:
                # A copy, since reset may write into the same array.
                report.ended.append((index, not terminated, copy.deepcopy(observation)))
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
    return np.array(mask, np.bool_).ravel()


def _as_float(reward: Any) -> float:
    if not isinstance(reward, np.ndarray):
        return float(reward)
    if reward.size != 1:
        raise UserError(f"The env's reward has shape {reward.shape}; it must be one number.")
    return float(reward.item())
