"""One epoch's minibatches, when each process holds a part of the batch."""

from dataclasses import replace

import torch

from rl_pipeline.algos.losses import SMALLEST_STD
from rl_pipeline.backends.peers import Peers
from rl_pipeline.data.batch import Batch, Indices, minibatch_count


def deal(
    batch: Batch, batch_size: int | None, generator: torch.Generator, peers: Peers
) -> list[Indices]:
    """This process's rows of each minibatch. Where it has few, some of those are empty.

    The minibatches have the number and the sizes that one process would make of the whole batch.
    """
    if peers.size == 1:
        return batch.shuffled_indices(batch_size, generator)
    steps, units = zip(*peers.gather((len(batch), batch.units)), strict=True)
    count = min(minibatch_count(sum(steps), batch_size), sum(units))
    # As with cards: this process goes on dealing where the one before it stopped.
    dealt_before = sum(units[: peers.rank])
    order = torch.randperm(batch.units, generator=generator)
    return batch.indices_of([order[(at - dealt_before) % count :: count] for at in range(count)])


def standardise_each(batch: Batch, minibatches: list[Indices], peers: Peers) -> Batch:
    """With advantages that `losses.standardise` would give each whole minibatch, in one message."""
    advantage = batch.advantage.cpu().double()
    number = torch.empty(len(batch), dtype=torch.int64)  # of each step's minibatch
    for at, minibatch in enumerate(minibatches):
        number[minibatch.rows.cpu()] = at
    powers = torch.stack([advantage**0, advantage, advantage**2])
    own = powers.new_zeros(3, len(minibatches)).index_add_(1, number, powers)
    count, total, squares = peers.sum(own)[:, number]
    mean = total / count
    std = ((squares - total * mean).clamp(min=0) / (count - 1)).sqrt()
    standard = torch.where(count > 1, (advantage - mean) / (std + SMALLEST_STD), advantage)
    return replace(batch, advantage=standard.to(batch.advantage))
