"""Steps from a replay buffer, as tensors for the networks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_pipeline.data.replay import ReplayBuffer, Sample
from rl_pipeline.data.rollout import Column, Rows
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.memory import Memory
from rl_pipeline.models.policy import Policy


class States(NamedTuple):
    """What a network reads to give an output for each of N steps."""

    inputs: Parts  # already scaled
    memory: Memory | None
    mask: Tensor | None  # [N, sum(branches)]
    lead_in: int = 0  # rows before those N, which only bring each sequence's memory up to date


class ReplayBatch(NamedTuple):
    """N steps, on the policy's device."""

    before: States
    action: Action
    after: States
    reward: Tensor  # [streams, N], the env's first
    discount: Tensor  # [streams, N], and 0 where the stream has no future


def batch_of(buffer: ReplayBuffer, sample: Sample, policy: Policy, discount: float) -> ReplayBatch:
    """With the env's stream of rewards alone."""
    columns = buffer.columns

    def tensor(column: Column, rows: Rows = sample.row) -> Tensor:
        return torch.from_numpy(column.take(rows, axis=0)).to(policy.device)

    def states(rows: Rows, running: Rows | None, lead_in: int = 0) -> States:
        parts = {name: tensor(part, rows) for name, part in buffer.observations.items()}
        memory = None
        if running is not None:
            state = tensor(columns["memory"], rows[: running[0]])
            memory = Memory(state, torch.from_numpy(running))
        mask = tensor(columns["mask"], rows[lead_in:]) if columns["mask"].shape[1] else None
        return States(policy.inputs(parts), memory, mask, lead_in)

    running = sample.running
    if running is None:
        after = states(sample.next_row, None)
    else:
        starts = sample.row[: running[0]]
        after = states(
            np.append(starts, sample.next_row), np.append(running[0], running), len(starts)
        )
    return ReplayBatch(
        before=states(sample.row, running),
        action=Action(tensor(columns["continuous"]), tensor(columns["discrete"])),
        after=after,
        reward=tensor(columns["reward"])[None],
        discount=discount * ~tensor(columns["is_terminal"])[None],
    )
