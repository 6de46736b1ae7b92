"""A policy's weights laid out for the kernels. The policy still owns them, through views."""

import math
from collections.abc import Sequence
from typing import Any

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

SHARD_PRODUCTS = 16_000_000  # with less to do, waking a thread takes what it would save
NO_FLOATS = np.empty((0, 0), np.float32)
NO_BYTES = np.empty((0, 0), np.uint8)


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
                mean.numpy()[:] = scaler.offset
                min_std.numpy()[:] = scaler.width
                limit.numpy()[:] = scaler.limit


class Network:
    """A policy in the kernels' layout. It acts as the policy does, from the same random draws."""

    def __init__(
        self, policy: Policy, parameters: Sequence[nn.Parameter], pool: ThreadPool = NO_THREADS
    ) -> None:
        self._pool = pool
        model = policy.settings
        self._action = policy.spec.action
        self._choices = sum(self._action.branches)
        self._has_memory = model.memory_size > 0
        self.actor_outputs = sum(policy.output_sizes)
        self._act_outputs = self.actor_outputs + model.memory_size
        weights = move_into_one_array(parameters)
        starts = np.cumsum([0, *(each.numel() for each in parameters)]).tolist()
        start_of: dict[Tensor, int] = dict(zip(parameters, starts, strict=False))
        assert start_of.get(policy.log_std, 0) == 0

        self._layout = layout = Layout(policy, start_of)
        parts = policy.spec.observations
        self._bytes = {n: size for n, size in layout.sizes.items() if parts[n].dtype == "uint8"}
        self._floats = {n: size for n, size in layout.sizes.items() if n not in self._bytes}
        self._scaling = FlatScaling(policy.inputs, layout.shapes)
        self.net = Net(
            weights,
            layout.layers,
            layout.offsets,
            layout.parts,
            self._scaling.arrays,
            layout.outputs,
            layout.block_steps,
        )
        self.head = Head(
            policy.log_std.detach().numpy(),
            policy.log_std.requires_grad,
            np.array(self._action.branches, np.int64),
            sum(policy.output_sizes[:2]),
            model.bound_type == "tanh",
            *model.log_std_bounds,
            model.randn_clip_value,
        )
        self.scratches = [self._new_scratch() for _ in range(pool.size)]  # one for each thread
        layers = layout.layers
        self._products = int((layers["positions"] * layers["fan_in"] * layers["fan_out"]).sum())
        self._draws: list[Floats] = []
        self._all_allowed = np.ones((0, self._choices), np.bool_)
        self._singles = Sequences(np.arange(0), np.zeros(1, np.int64))

        self.no_inputs = Inputs(NO_FLOATS, NO_BYTES, self._singles.steps, NO_FLOATS)
        announce_if_new(kernels.evaluate, "the code that acts")
        work = (self.no_inputs, self._singles, ACTOR, 0, 1, NO_FLOATS)
        self._evaluate = specialise(kernels.evaluate, self.net, self.scratches[0], *work)
        self._choose = specialise(heads.choose, self.head, NO_FLOATS, NO_FLOATS, self.blank(0))

    def inputs(self, observations: Observations, rows: Integers, memory: Floats | None) -> Inputs:
        """Nothing is copied, unless several parts are floats, or several are bytes."""
        self._scaling.follow_ranges()
        return Inputs(
            _side_by_side(observations, self._floats, NO_FLOATS),
            _side_by_side(observations, self._bytes, NO_BYTES),
            rows,
            NO_FLOATS if memory is None else np.ascontiguousarray(memory, np.float32),
        )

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

    def evaluate(self, inputs: Inputs, sequences: Sequences, wanted: int, width: int) -> Floats:
        """[steps, width] of the wanted outputs. No step's depend on how they are shared out."""
        result = np.empty((len(sequences.steps), width), np.float32)
        shards = min(len(result) * self._products // SHARD_PRODUCTS or 1, self._pool.size)

        def task(shard: int, thread: int) -> None:
            scratch = self.scratches[thread]
            self._evaluate(self.net, scratch, inputs, sequences, wanted, shard, shards, result)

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
        if self._has_memory and memory is None:  # an episode's start
            memory = np.zeros((agents, self._act_outputs - self.actor_outputs), np.float32)
        singles = self.singles(agents)
        inputs = self.inputs(observations, singles.steps, memory)
        outputs = self.evaluate(inputs, singles, ACTOR | MEMORY, self._act_outputs)

        noise = NO_FLOATS if generator is None else self._noise(agents, generator)
        chosen = self.blank(agents, mask)
        self._choose(self.head, outputs, noise, chosen)
        after = outputs[:, self.actor_outputs :] if self._has_memory else None
        return Choice(chosen.continuous, chosen.discrete, chosen.log_prob, after)

    def _new_scratch(self) -> Scratch:
        layout = self._layout
        advice = "Lower the model's sizes or model.sequence_length."
        require_memory(12 * layout.scratch_size, f"A pass of {layout.block_steps:,} steps", advice)
        values, slopes, deltas = (aligned_zeros(layout.scratch_size) for _ in range(3))
        buffer = aligned_zeros(max(BUFFER_FLOATS, *layout.sizes.values()))
        return Scratch(values, slopes, deltas, buffer, np.zeros(2 * layout.block_steps, np.int64))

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


def _side_by_side(
    observations: Observations, sizes: dict[str, int], nothing: NDArray[Any]
) -> NDArray[Any]:
    """[N, width] of these parts, in the dtype of `nothing`."""
    if not sizes:
        return nothing
    parts = [observations[n].reshape(len(observations[n]), size) for n, size in sizes.items()]
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return np.ascontiguousarray(joined, nothing.dtype)
