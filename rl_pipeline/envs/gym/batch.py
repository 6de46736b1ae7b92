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
    """One copy after a step. If its episode ended, it has already started the next."""

    observation: Any
    mask: NDArray[np.bool_] | None
    reward: float = 0.0
    ended: bool = False
    cut_off: bool = False
    final_observation: Any = None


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

    def reset(self, seeds: Sequence[int]) -> list[Report]:
        return [self._start(index, seed) for index, seed in enumerate(seeds)]

    def step(self, actions: Sequence[Any]) -> list[Report]:
        reports = []
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            reward = _as_float(reward)
            if terminated or truncated:
                final = copy.deepcopy(observation)  # reset may write into the same array
                first = self._start(index, seed=None)
                report = Report(first.observation, first.mask, reward, True, not terminated, final)
            else:
                report = Report(observation, self._mask(index, observation, info), reward)
            reports.append(report)
        return reports

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _start(self, index: int, seed: int | None) -> Report:
        observation, info = self.envs[index].reset(seed=seed)
        return Report(observation, self._mask(index, observation, info))

    def _mask(self, index: int, observation: Any, info: Mapping[str, Any]) -> Any:
        """The allowed choices, from whichever of the three usual places the env keeps them in."""
        if MASK_KEY in info:
            mask = info[MASK_KEY]
        elif isinstance(observation, dict) and MASK_KEY in observation:
            mask = observation[MASK_KEY]
        else:
            method = self._mask_methods[index]
            mask = method() if method else None
        return None if mask is None else flat_mask(mask)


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
