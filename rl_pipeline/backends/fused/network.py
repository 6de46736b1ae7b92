"""A policy's weights laid out for the kernels. The policy still owns them, through views."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.backends.fused import heads, kernels
from rl_pipeline.backends.fused.arrays import Floats, Integers, aligned_zeros
from rl_pipeline.backends.fused.heads import Chosen, Head
from rl_pipeline.backends.fused.layout import Layout
from rl_pipeline.backends.fused.matmul import BUFFER_FLOATS
from rl_pipeline.backends.fused.tables import (
    ACTOR,
    MEMORY,
    Inputs,
    Net,
    Scaling,
    Scratch,
    Sequences,
)
from rl_pipeline.config.limits import require_memory
from rl_pipeline.envs.contract import Observations
from rl_pipeline.models.policy import Choice, Policy
from rl_pipeline.models.scaling import InputScaling
from rl_pipeline.utils.compiling import announce_if_new, specialise
from rl_pipeline.utils.thread_pool import NO_THREADS, ThreadPool

BLOCK_STEPS = 128  # so that a block's activations stay in the processor's cache
BLOCK_FLOATS = 2**21  # of observations, which limits a block of pictures
BLOCK_SEQUENCES = 16  # an LSTM's matrices have a row for each
SEQUENCE_FLOATS = 2**22  # of activations, which limits a block of long sequences
SHARD_PRODUCTS = 16_000_000  # with less to do, waking a thread takes what it would save
NO_FLOATS = np.empty((0, 0), np.float32)
NO_INPUTS = Inputs(np.empty(0, np.int64), np.empty(0, np.int64), NO_FLOATS)


def move_into_one_array(tensors: Sequence[Tensor]) -> Floats:
    """Each tensor becomes a view of the result, so a change through either shows in both."""
    flat = aligned_zeros(sum(tensor.numel() for tensor in tensors))
    pieces = np.split(flat, np.cumsum([tensor.numel() for tensor in tensors]))
    for tensor, piece in zip(tensors, pieces, strict=False):
        piece[:] = tensor.detach().numpy().ravel()
        tensor.data = torch.from_numpy(piece).view(tensor.shape)
    return flat


class FlatScaling:
    """A policy's `InputScaling` as a `Scaling`. Its running statistics become views of that."""

    def __init__(self, inputs: InputScaling, shapes: dict[str, tuple[int, ...]]) -> None:
        columns: list[tuple[Tensor, ...]] = []
        for name, shape in shapes.items():
            if scaler := inputs.standardised.get(name):
                limits = (scaler.min_std, inputs.limit(name))
                statistics = (scaler.mean, scaler.variance)
            else:
                limits = (1.0, math.inf)  # with no variance, min_std is the std
                statistics = (torch.zeros(shape), torch.zeros(shape))
            columns.append((*statistics, *(torch.full(shape, float(each)) for each in limits)))
        self.arrays = Scaling(*map(move_into_one_array, zip(*columns, strict=True)))
        views = dict(zip(shapes, columns, strict=True))
        self._ranged = [(inputs.ranged[n], views[n]) for n in shapes if n in inputs.ranged]
        self._copied: dict[nn.Module, object] = {}

    def follow_ranges(self) -> None:
        """A range cannot be a view, as it is stored once for each channel."""
        for scaler, (mean, _, min_std, limit) in self._ranged:
            if self._copied.get(scaler) is not scaler.low:  # which a change always replaces
                self._copied[scaler] = scaler.low
                mean.numpy()[...] = scaler.offset
                min_std.numpy()[...] = scaler.width
                limit.numpy()[...] = scaler.limit


class HeldInputs(NamedTuple):
    """`Inputs`, with the arrays that its addresses point into."""

    inputs: Inputs
    parts: list[NDArray[Any]]


class Network:
    """A policy in the kernels' layout. It acts as the policy does, from the same random draws."""

    def __init__(
        self, policy: Policy, parameters: Sequence[nn.Parameter], pool: ThreadPool = NO_THREADS
    ) -> None:
        model = policy.settings
        self._policy = policy
        self._pool = pool
        self._action = policy.spec.action
        self._choices = sum(self._action.branches)
        self._memory_size = model.memory_size
        self.actor_outputs = sum(policy.output_sizes)
        self.weights = move_into_one_array(parameters)
        starts = np.cumsum([0, *(each.numel() for each in parameters)]).tolist()
        self._start_of: dict[Tensor, int] = dict(zip(parameters, starts, strict=False))
        assert self._start_of.get(policy.log_std, 0) == 0

        parts = {name: part for name, part in policy.spec.observations.items() if all(part.shape)}
        self._parts = parts
        self._scaling = FlatScaling(policy.inputs, {n: part.shape for n, part in parts.items()})
        self._plain_block_steps = _plain_block_steps(
            sum(math.prod(p.shape) for p in parts.values())
        )
        self._lay_out(self._plain_block_steps)
        layers = self._layout.layers
        self._products = int((layers["positions"] * layers["fan_in"] * layers["fan_out"]).sum())
        self.head = Head(
            policy.log_std.detach().numpy(),
            policy.log_std.requires_grad,
            np.array(self._action.branches, np.int64),
            sum(policy.output_sizes[:2]),
            model.bound_type == "tanh",
            *model.log_std_bounds,
            model.randn_clip_value,
        )
        self._draws: list[Floats] = []
        self._all_allowed = np.ones((0, self._choices), np.bool_)
        self._singles = Sequences(np.arange(0), np.zeros(1, np.int64))

        announce_if_new(kernels.evaluate, "the code that acts")
        work = (NO_INPUTS, self._singles, ACTOR, 0, 1, NO_FLOATS)
        self._evaluate = specialise(kernels.evaluate, self._net, self.scratches[0], *work)
        self._choose = specialise(heads.choose, self.head, NO_FLOATS, NO_FLOATS, self.blank(0))

    def net_for(self, sequences: Sequences) -> Net:
        """With blocks that hold whole sequences. Read `scratches` afterwards: they may be new."""
        length = len(sequences.running)
        if length == 1:
            return self._net
        affordable = SEQUENCE_FLOATS // (length * self._layout.step_floats)
        steps = max(length * min(max(affordable, 1), BLOCK_SEQUENCES), self._plain_block_steps)
        if steps > self._layout.block_steps:
            self._lay_out(steps)
        return self._net._replace(block_steps=steps)

    def inputs(
        self, observations: Observations, rows: Integers, memory: Floats | None
    ) -> HeldInputs:
        """Nothing is copied that is contiguous and has the spec's dtype."""
        self._scaling.follow_ranges()
        parts = []
        for name, size in self._layout.sizes.items():
            part = np.ascontiguousarray(observations[name], self._parts[name].dtype)
            parts.append(part.reshape(len(part), size))
        addresses = np.array([part.ctypes.data for part in parts], np.int64)
        memory = NO_FLOATS if memory is None else np.ascontiguousarray(memory, np.float32)
        return HeldInputs(Inputs(addresses, rows, memory), parts)

    def singles(self, steps: int) -> Sequences:
        """The first so many steps, each a sequence of its own."""
        if len(self._singles.steps) != steps:
            self._singles = Sequences(np.arange(steps), np.array([steps]))
        return self._singles

    def mask_for(self, rows: int, mask: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
        """The mask as the kernels take it: at least `rows` rows, all true if there is none."""
        if mask is not None:
            return np.ascontiguousarray(mask, np.bool_)
        if len(self._all_allowed) < rows:
            self._all_allowed = np.ones((rows, self._choices), np.bool_)
        return self._all_allowed

    def blank(self, rows: int, mask: NDArray[np.bool_] | None = None) -> Chosen:
        """Arrays for a kernel to write its choices to."""
        return Chosen(
            self.mask_for(rows, mask),
            np.empty((rows, self._action.continuous), np.float32),
            np.empty((rows, len(self._action.branches)), np.int64),
            np.empty(rows, np.float32),
        )

    def evaluate(self, held: HeldInputs, sequences: Sequences, wanted: int, width: int) -> Floats:
        """[steps, width] of the wanted outputs. No step's depend on how they are shared out."""
        net = self.net_for(sequences)
        result = np.empty((len(sequences.steps), width), np.float32)
        shards = min(len(result) * self._products // SHARD_PRODUCTS or 1, self._pool.size)

        def task(shard: int, thread: int) -> None:
            scratch = self.scratches[thread]
            self._evaluate(net, scratch, held.inputs, sequences, wanted, shard, shards, result)

        self._pool.run(task, shards)
        return result

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: Floats | None = None,
    ) -> Choice:
        agents = len(next(iter(observations.values())))
        if self._memory_size and memory is None:  # an episode's start
            memory = np.zeros((agents, self._memory_size), np.float32)
        singles = self.singles(agents)
        inputs = self.inputs(observations, singles.steps, memory)
        outputs = self.evaluate(
            inputs, singles, ACTOR | MEMORY, self.actor_outputs + self._memory_size
        )

        noise = NO_FLOATS if generator is None else self._noise(agents, generator)
        chosen = self.blank(agents, mask)
        self._choose(self.head, outputs, noise, chosen)
        after = outputs[:, self.actor_outputs :] if self._memory_size else None
        return Choice(chosen.continuous, chosen.discrete, chosen.log_prob, after)

    def _lay_out(self, block_steps: int) -> None:
        self._layout = layout = Layout(self._policy, self._parts, self._start_of, block_steps)
        advice = "Lower the model's sizes or its sequence_length, or use learner=autograd."
        size = 12 * layout.scratch_size * self._pool.size
        require_memory(size, f"A pass of {block_steps:,} steps", advice)
        self.scratches = [_new_scratch(layout) for _ in range(self._pool.size)]  # for each thread
        self._net = Net(
            self.weights,
            layout.layers,
            layout.offsets,
            layout.parts,
            self._scaling.arrays,
            layout.outputs,
            self._plain_block_steps,
        )

    def _noise(self, rows: int, generator: torch.Generator) -> Floats:
        if not self._draws or len(self._draws[0]) != rows:
            widths = filter(None, (self._action.continuous, *self._action.branches))
            self._draws = [np.empty((rows, width), np.float32) for width in widths]
            self._fills: list[Any] = [torch.from_numpy(each).uniform_ for each in self._draws]
            if self._action.continuous:
                self._fills[0] = torch.from_numpy(self._draws[0]).normal_
        for fill in self._fills:
            fill(generator=generator)
        return self._draws[0] if len(self._draws) == 1 else np.concatenate(self._draws, axis=1)


def _plain_block_steps(observation_size: int) -> int:
    """A power of two, so that a usual minibatch is whole blocks."""
    steps = BLOCK_STEPS
    while steps > 1 and steps * observation_size > BLOCK_FLOATS:
        steps //= 2
    return steps


def _new_scratch(layout: Layout) -> Scratch:
    values, slopes, deltas = (aligned_zeros(layout.scratch_size) for _ in range(3))
    buffer = aligned_zeros(max([BUFFER_FLOATS, *layout.sizes.values()]))
    return Scratch(values, slopes, deltas, buffer, np.zeros(2 * layout.block_steps, np.int64))
