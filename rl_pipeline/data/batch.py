"""Complete steps as tensors, ready to be learnt from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.data.minibatches import minibatch_rows, minibatch_sequences
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.memory import Memory


@dataclass(frozen=True)
class Batch:
    """N steps, on the policy's device."""

    observations: Parts
    mask: Tensor | None
    action: Action
    log_prob: Tensor  # [N] under the policy that acted
    value: Tensor  # [N] the critic's estimate before the update
    advantage: Tensor  # [N]
    returns: Tensor  # [N] the critic's target
    memory: Memory | None = None
    sequences: NDArray[np.int64] | None = None  # with a memory: the steps that follow each other

    def __len__(self) -> int:
        return len(self.log_prob)

    @property
    def inputs(self) -> tuple[Parts, Tensor | None, Memory | None]:
        """The policy's arguments."""
        return self.observations, self.mask, self.memory

    def take(self, rows: Tensor, running: Tensor | None = None) -> Self:
        """These rows. With `running` they are sequences, as `Memory` describes."""

        def pick(tensor: Tensor) -> Tensor:
            return tensor.index_select(0, rows)

        first_rows = rows if running is None else rows[: int(running[0])]
        return type(self)(
            {name: pick(part) for name, part in self.observations.items()},
            None if self.mask is None else pick(self.mask),
            Action(*map(pick, self.action)),
            pick(self.log_prob),
            pick(self.value),
            pick(self.advantage),
            pick(self.returns),
            None if self.memory is None else Memory(self.memory.state[first_rows], running),
        )

    def shuffled(self, batch_size: int | None, generator: torch.Generator) -> Iterator[Self]:
        """One pass in minibatches."""
        device = self.log_prob.device
        if self.sequences is None:
            yield from map(self.take, minibatch_rows(len(self), batch_size, generator, device))
            return
        rows, running = zip(
            *minibatch_sequences(self.sequences, batch_size, generator), strict=True
        )
        # One copy to the device for the whole pass, since each copy would wait for it.
        yield from map(self.take, torch.cat(rows).to(device).split(list(map(len, rows))), running)
