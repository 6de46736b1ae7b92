"""A policy's memory: an LSTM that runs along each agent's own steps."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


class Memory(NamedTuple):
    """How N rows form sequences, and what was remembered before each sequence.

    Rows are ordered by time, and within a time by sequence, longest first. So there is no padding.
    """

    state: Tensor  # [sequences, memory_size]: the LSTM's output and then its cell
    running: Tensor | None = None  # [time] sequences that last so long; None: each row is one


class Recurrence(nn.Module):
    """An LSTM over the rows of a batch, which `Memory` arranges into sequences."""

    def __init__(self, inputs: int, memory_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, memory_size // 2)

    def forward(self, features: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Each row's output [N, memory_size / 2], and the state after each sequence."""
        running = torch.tensor([len(features)]) if memory.running is None else memory.running
        before = tuple(half[None].contiguous() for half in memory.state.chunk(2, dim=1))
        outputs, after = self.lstm(PackedSequence(features, running), before)
        return outputs.data, torch.cat(after, dim=2)[0]
