"""Complete steps as tensors, and how they are shuffled into minibatches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.data.links import NO_ROW
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.memory import Memory


class Indices(NamedTuple):
    """The rows of a batch that make up one minibatch."""

    rows: Tensor
    running: Tensor | None = None  # for a recurrent policy: how they form sequences; see `Memory`


class Target(NamedTuple):
    """What one value head gave before the update, and what it should give. Each is [N]."""

    value: Tensor
    returns: Tensor


class StoredRows(Mapping[str, Tensor]):
    """Some rows of each part of the observations, which are copied only when a part is read."""

    def __init__(self, parts: Parts, rows: Tensor) -> None:
        self.parts = parts
        self.rows = rows

    @classmethod
    def of(cls, parts: Parts) -> "StoredRows":
        """Any parts in this form."""
        if isinstance(parts, StoredRows):
            return parts
        first = next(iter(parts.values()))
        return cls(parts, torch.arange(len(first), device=first.device))

    def take(self, rows: Tensor) -> dict[str, Tensor]:
        return dict(StoredRows(self.parts, self.rows.index_select(0, rows)))

    def __getitem__(self, name: str) -> Tensor:
        return self.parts[name].index_select(0, self.rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)


@dataclass(frozen=True)
class Batch:
    """N steps with their advantages and returns, on the policy's device."""

    observations: Parts
    mask: Tensor | None
    action: Action
    log_prob: Tensor  # [N] under the policy that acted
    value: Tensor  # [N] the critic's estimate before the update
    advantage: Tensor  # [N]
    returns: Tensor  # [N] the critic's target
    memory: Memory | None = None
    sequences: NDArray[np.int64] | None = None  # with a memory: the steps that follow each other
    signal_targets: tuple[Target, ...] = ()  # for each reward signal's value head

    def __len__(self) -> int:
        return self.log_prob.shape[0]

    @property
    def units(self) -> int:
        """How many things there are to shuffle: steps or, with a memory, sequences."""
        return len(self if self.sequences is None else self.sequences)

    @property
    def inputs(self) -> tuple[Parts, Tensor | None, Memory | None]:
        """The policy's arguments."""
        return self.observations, self.mask, self.memory

    @property
    def targets(self) -> list[Target]:
        """For every value head, the env's first."""
        return [Target(self.value, self.returns), *self.signal_targets]

    def shuffled(self, batch_size: int | None, generator: torch.Generator) -> Iterator[Self]:
        """The minibatches of one epoch."""
        for indices in self.shuffled_indices(batch_size, generator):
            yield self.take(*indices)

    def shuffled_indices(self, batch_size: int | None, generator: torch.Generator) -> list[Indices]:
        """The rows of each minibatch in one epoch, which uses every step once."""
        count = min(minibatch_count(len(self), batch_size), self.units)
        order = torch.randperm(self.units, generator=generator)
        if self.sequences is not None:
            return self.indices_of(order.tensor_split(count))
        order = order.to(self.log_prob.device)
        if count == 1:
            return [Indices(order)]
        return [Indices(rows) for rows in order.tensor_split(count)]

    def indices_of(self, minibatches: Sequence[Tensor]) -> list[Indices]:
        """The rows of minibatches that are given as the numbers of their `units`."""
        if self.sequences is None:
            on_cpu = list(map(Indices, minibatches))
        else:
            on_cpu = [_by_time(self.sequences[chosen.numpy()]) for chosen in minibatches]
        # One copy to the device for the whole epoch, since each copy would wait for it.
        rows, running = zip(*on_cpu, strict=True)
        on_device = torch.cat(rows).to(self.log_prob.device).split([len(each) for each in rows])
        return list(map(Indices, on_device, running))

    def first_step(self) -> Indices:
        """A minibatch of one."""
        row = torch.zeros(1, dtype=torch.int64, device=self.log_prob.device)
        return Indices(row, None if self.sequences is None else torch.ones(1, dtype=torch.int64))

    def take(self, rows: Tensor, running: Tensor | None = None) -> Self:
        """A batch of these rows. With `running` they are sequences, as `Memory` describes."""

        def pick(tensor: Tensor) -> Tensor:
            return tensor.index_select(0, rows)

        first_rows = rows if running is None else rows[: int(running[0])]
        return type(self)(
            observations=StoredRows.of(self.observations).take(rows),
            mask=None if self.mask is None else pick(self.mask),
            action=Action(*map(pick, self.action)),
            log_prob=pick(self.log_prob),
            value=pick(self.value),
            advantage=pick(self.advantage),
            returns=pick(self.returns),
            memory=None if self.memory is None else Memory(self.memory.state[first_rows], running),
            signal_targets=tuple(Target(*map(pick, each)) for each in self.signal_targets),
        )


def minibatch_count(steps: int, batch_size: int | None) -> int:
    """Rounded down: leftover steps are spread out, so that no minibatch is tiny and noisy."""
    return max(steps // (batch_size or steps), 1)


def _by_time(sequences: NDArray[np.int64]) -> Indices:
    """The steps of [sequences, time] in the order that `Memory` describes."""
    lengths = (sequences != NO_ROW).sum(axis=1)
    by_time = sequences[np.argsort(-lengths, kind="stable")].T
    is_present = by_time != NO_ROW
    counts = is_present.sum(axis=1)
    return Indices(torch.from_numpy(by_time[is_present]), torch.from_numpy(counts[counts > 0]))
