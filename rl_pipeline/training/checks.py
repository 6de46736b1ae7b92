"""Stopping on bad data where it enters, while its source can still be named."""

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import ActionSpec, Step


def check_step(step: Step, action: ActionSpec) -> None:
    for batch in (step.decisions, step.endings):
        if batch is None:
            continue
        if not np.isfinite(batch.reward).all():
            raise FloatingPointError("The env gave a reward that is NaN or infinity.")
        for name, part in batch.observations.items():
            if part.dtype != np.uint8 and not np.isfinite(part).all():
                raise FloatingPointError(f"The observation part {name!r} holds NaN or infinity.")

    mask = step.decisions.mask
    if mask is not None and action.branches:
        first_choices = np.cumsum((0, *action.branches[:-1]))
        has_a_choice = np.logical_or.reduceat(mask, first_choices, axis=1)  # [N, branches]
        if not has_a_choice.all():
            row, branch = np.argwhere(~has_a_choice)[0]
            raise UserError(
                f"The action mask forbids every choice in branch {branch} for agent"
                f" {step.decisions.agents[row]}. It must allow at least one."
            )
