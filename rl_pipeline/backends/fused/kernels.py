"""The compiled passes over many steps: a network's outputs, and a minibatch's gradient.

Each call does one shard's share, block by block. Shards share nothing that they write.
"""

from rl_pipeline.backends.base import LossSettings
from rl_pipeline.backends.fused.arrays import Floats, compiled, copy, entry_point, fill, span
from rl_pipeline.backends.fused.heads import Head
from rl_pipeline.backends.fused.layers import backward, clear_deltas, forward
from rl_pipeline.backends.fused.losses import (
    Doubles,
    Targets,
    advantage_scale,
    policy_loss,
    value_loss,
)
from rl_pipeline.backends.fused.tables import ACTOR, CRITIC, Inputs, Net, Scratch, Sequences


@entry_point
def evaluate(
    net: Net,
    scratch: Scratch,
    inputs: Inputs,
    sequences: Sequences,
    wanted: int,
    shard: int,
    shards: int,
    result: Floats,  # [steps, width] for the wanted outputs, side by side
) -> None:
    blocks = _block_count(net, sequences, shards)
    for number in range(shard, blocks, shards):
        block = _take_block(net, scratch, sequences, number, blocks)
        forward(net, scratch, inputs, block, wanted)
        column = 0
        for index in range(len(net.outputs)):
            output = net.outputs[index]
            if output.serves & wanted:
                for row in range(len(block.steps)):
                    source = span(scratch.values, output.place + row * output.width, output.width)
                    copy(span(result[block.steps[row]], column, output.width), source)
                column += output.width


@entry_point
def minibatch_gradient(
    net: Net,
    head: Head,
    scratch: Scratch,
    inputs: Inputs,
    targets: Targets,
    minibatch: Sequences,
    loss: LossSettings,
    wanted: int,  # ACTOR, CRITIC or both: whose losses
    shard: int,
    shards: int,
    gradient: Floats,
    metrics: Doubles,
) -> None:
    fill(gradient, 0.0)
    for at in range(len(metrics)):
        metrics[at] = 0
    scale = advantage_scale(targets.advantage, minibatch.steps, loss)
    share = 1 / len(minibatch.steps)
    blocks = _block_count(net, minibatch, shards)
    for number in range(shard, blocks, shards):
        block = _take_block(net, scratch, minibatch, number, blocks)
        steps = block.steps
        forward(net, scratch, inputs, block, wanted)
        clear_deltas(net, scratch, len(steps), wanted)
        if wanted & ACTOR:
            policy_loss(net, head, scratch, targets, steps, scale, loss, share, gradient, metrics)
        if wanted & CRITIC:
            value_loss(net, scratch, targets, steps, loss, share, metrics)
        backward(net, scratch, block, wanted, gradient)


@compiled
def _block_count(net: Net, sequences: Sequences, shards: int) -> int:
    """The fewest that have room for them, with as many for each shard, and none empty."""
    count = sequences.running[0]
    per_round = shards * (net.block_steps // len(sequences.running))
    return min((count + per_round - 1) // per_round * shards, count)


@compiled
def _take_block(
    net: Net, scratch: Scratch, sequences: Sequences, number: int, blocks: int
) -> Sequences:
    """The sequences are dealt out in turn, since they come longest first."""
    steps = span(scratch.indices, 0, net.block_steps)
    running = span(scratch.indices, net.block_steps, net.block_steps)
    taken = 0
    times = 0
    first = 0  # of this time's steps
    while times < len(sequences.running) and number < sequences.running[times]:
        running[times] = 0
        for sequence in range(number, sequences.running[times], blocks):
            steps[taken] = sequences.steps[first + sequence]
            taken += 1
            running[times] += 1
        first += sequences.running[times]
        times += 1
    return Sequences(span(steps, 0, taken), span(running, 0, times))
