"""Stopping on bad data where it enters, while its source can still be named."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory
from rl_pipeline.envs.contract import ActionSpec, Decisions, Endings, EnvSpec, Observations

ROW_OVERHEAD = 64  # bytes of links, rewards and targets


def is_finite(values: NDArray[Any]) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # half the cost of all()


def check_decisions(decisions: Decisions, spec: EnvSpec) -> None:
    _check_rewards(decisions)
    if len(decisions.agents):
        _check_observations(decisions.observations, len(decisions.agents), spec)
    _check_mask(decisions, spec.action)


def check_endings(endings: Endings, spec: EnvSpec) -> None:
    _check_rewards(endings)
    # After a true ending no observation is needed, so an env may leave them all out.
    if len(endings.agents) and endings.observations:
        _check_observations(endings.observations, len(endings.agents), spec)


def check_reward_shape(batch: Decisions | Endings) -> None:
    if batch.reward.shape != batch.agents.shape:
        raise UserError(
            f"The env gave rewards of shape {batch.reward.shape} to {len(batch.agents)} agents."
        )


def _check_rewards(batch: Decisions | Endings) -> None:
    check_reward_shape(batch)
    if not is_finite(batch.reward):
        raise FloatingPointError("The env gave a reward that is NaN or infinity.")


def _check_observations(observations: Observations, agents: int, spec: EnvSpec) -> None:
    for name, declared in spec.observations.items():
        part = observations.get(name)
        if part is None:
            raise UserError(f"The env's spec has the part {name!r}, but its observation does not.")
        if part.shape[1:] != declared.shape or len(part) != agents:
            raise UserError(
                f"The observation part {name!r} has shape {part.shape}, but the env's spec says"
                f" {(agents, *declared.shape)}."
            )
        if part.dtype.kind == "f" and not is_finite(part):
            index = np.argwhere(~np.isfinite(part))[0, 1:].tolist()
            raise FloatingPointError(
                f"The observation part {name!r} holds NaN or infinity, at index {index}."
            )
        if declared.dtype == "uint8" != part.dtype and (part.astype(np.uint8) != part).any():
            raise UserError(
                f"The observation part {name!r} holds values that are not bytes, but the env's"
                " spec says uint8."
            )


def _check_mask(decisions: Decisions, action: ActionSpec) -> None:
    mask = decisions.mask
    if mask is not None and action.branches:
        if mask.shape != (len(decisions.agents), sum(action.branches)):
            raise UserError(
                f"The action mask has shape {mask.shape}, but there are {len(decisions.agents)}"
                f" agents with {sum(action.branches)} choices each."
            )
        first_choices = np.cumsum((0, *action.branches[:-1]))
        has_a_choice = np.logical_or.reduceat(mask, first_choices, axis=1)  # [N, branches]
        if not has_a_choice.all():
            row, branch = np.argwhere(~has_a_choice)[0]
            raise UserError(
                f"The action mask forbids every choice in branch {branch} for agent"
                f" {decisions.agents[row]}. It must allow at least one."
            )


def check_rollout_size(spec: EnvSpec, rows: int, memory_size: int) -> None:
    parts = spec.observations.values()
    action = spec.action
    row = sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts)
    row += 4 * (memory_size + action.continuous) + sum(action.branches) + ROW_OVERHEAD
    size = 2 * rows * row  # an update may work on a copy
    require_memory(size, f"A rollout of {rows:,} steps", "Lower algo.collect.n_sample.")
