"""A natively batched env: a Gymnasium `VectorEnv`, in any of its autoreset modes."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.gym.batch import MASK_KEY, Ended, Report, flat_mask, recorded_return
from rl_pipeline.envs.gym.descriptions import Description, describe_spaces
from rl_pipeline.envs.gym.info import Info, info_of_copy, read_numbers
from rl_pipeline.envs.gym.parts import Stacked
from rl_pipeline.envs.gym.wrappers import OwnVectorRewards, find_wrapper

logger = logging.getLogger(__name__)


class VectorBatch:
    """A vector env, with the methods of a `GymBatch`. Its actions are stacked, not listed."""

    def __init__(self, env: VectorEnv[Any, Any, Any], info_keys: Sequence[str]) -> None:
        self.env = env
        self._info_keys = info_keys
        self._mode = _autoreset_mode(env)
        self._own_rewards = find_wrapper(env, OwnVectorRewards)
        self._own_returns = np.zeros(env.num_envs)
        # Gymnasium's vector recorder clears every copy's total whenever one copy is reset.
        recorder = find_wrapper(self._own_rewards or env, RecordEpisodeStatistics)
        self._trusts_records = recorder is None or self._mode != AutoresetMode.DISABLED
        inner: Any = env.unwrapped
        self._is_of_single_envs = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self._mask_method = getattr(inner, "action_masks", None)
        if self._is_of_single_envs and inner.call("has_wrapper_attr", "action_masks")[0]:
            self._mask_method = lambda: inner.call("action_masks")

    def describe(self, max_entities: int) -> dict[str, Description]:
        env = self.env
        return describe_spaces(env.single_observation_space, env.single_action_space, max_entities)

    def reset(self, seeds: Sequence[int]) -> Report:
        self._own_returns[:] = 0
        seed: Any = list(seeds) if self._is_of_single_envs else seeds[0] >> 1  # as C++'s int32
        observations, infos = self.env.reset(seed=seed)
        if not isinstance(infos, Mapping):
            raise UserError("A vector env's info must be one dict. Leave out DictInfoToList.")
        return self._report(observations, [infos] * len(seeds), np.zeros(len(seeds)), [])

    def step(self, actions: Any) -> Report:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        rewards = self._checked(rewards)
        terminated = np.asarray(terminated, np.bool_)
        is_over = terminated | np.asarray(truncated, np.bool_)
        if self._own_rewards is not None:
            self._own_returns += self._own_rewards.latest
        over = np.flatnonzero(is_over).tolist()
        ended = [self._ended(each, not terminated[each], observations, infos) for each in over]

        sources = [infos] * len(rewards)  # for each copy, the infos that go with its observation
        if over and self._mode == AutoresetMode.DISABLED:
            observations, first_infos = self.env.reset(options={"reset_mask": is_over})
            for each in over:
                sources[each] = first_infos
        report = self._report(observations, sources, rewards, ended)
        if self._mode == AutoresetMode.NEXT_STEP:
            report.restarting = over
        return report

    def close(self) -> None:
        self.env.close()

    def _checked(self, rewards: Any) -> NDArray[np.float64]:
        values = np.array(rewards, np.float64)
        if values.shape != (self.env.num_envs,):
            raise UserError(
                f"The vector env gave rewards of shape {values.shape}, and not one for each of its"
                f" {self.env.num_envs} copies."
            )
        return values

    def _ended(self, index: int, cut_off: bool, observations: Any, infos: Info) -> Ended:
        info = info_of_copy(infos, index)
        final = _row_of(observations, index, self.env.single_observation_space)
        if self._mode == AutoresetMode.SAME_STEP:
            if "final_obs" not in info:
                raise UserError(
                    "The vector env's autoreset_mode is SameStep, so it must give an episode's last"
                    ' observation as info["final_obs"].'
                )
            final = info["final_obs"]
            info = info.get("final_info", info)
        returned = self._own_return(index, infos)
        self._own_returns[index] = 0
        return Ended.of(index, cut_off, copy.deepcopy(final), returned, info, self._info_keys)

    def _own_return(self, index: int, infos: Info) -> float | None:
        """From beneath `env.wrappers`, since a recorder among those may see changed rewards."""
        own = self._own_rewards
        info = info_of_copy(infos if own is None else own.infos, index)
        # A single env's record goes under "final_info" in SameStep. A vector wrapper's never does.
        for holder in (info.get("final_info", {}), info) if self._trusts_records else ():
            if (recorded := recorded_return(holder)) is not None:
                return recorded
        return None if own is None else float(self._own_returns[index])

    def _report(
        self, observations: Any, sources: Sequence[Info], rewards: Any, ended: list[Ended]
    ) -> Report:
        report = Report(Stacked(observations), rewards, ended=ended)
        masks = None
        if isinstance(observations, Mapping) and MASK_KEY in observations:
            masks = observations[MASK_KEY]
        elif self._mask_method is not None:
            masks = self._mask_method()
        if masks is not None:
            report.masks = {index: flat_mask(mask) for index, mask in enumerate(masks)}
        if self._info_keys or any(MASK_KEY in infos for infos in sources):
            for index, infos in enumerate(sources):
                info = info_of_copy(infos, index)
                report.info.append(read_numbers(info, self._info_keys))
                if MASK_KEY in info:
                    report.masks[index] = flat_mask(info[MASK_KEY])
        return report


def _row_of(stacked: Any, index: int, space: Space[Any]) -> Any:
    """One copy's value, from those of all. `space` is one copy's."""
    if isinstance(space, spaces.Dict):
        return {key: _row_of(stacked[key], index, item) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row_of(stacked[key], index, item) for key, item in enumerate(space))
    return stacked[index]


def _autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """The attribute comes first, since envs of one class may share their metadata."""
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        logger.warning(
            'The vector env has no metadata["autoreset_mode"], so it is taken to be NextStep: the'
            " step after an episode's last one only resets that copy."
        )
    try:
        return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
    except ValueError:
        modes = ", ".join(each.value for each in AutoresetMode)
        raise UserError(
            f"The vector env's autoreset_mode is {mode!r}, not one of {modes}."
        ) from None
