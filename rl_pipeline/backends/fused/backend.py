"""The fused backend's Python side: it hands arrays to the kernels, and shares out the work."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.backends.base import Loss, LossSettings
from rl_pipeline.backends.fused import heads, kernels, losses, update_rule
from rl_pipeline.backends.fused.arrays import Floats, aligned_zeros
from rl_pipeline.backends.fused.network import (
    NO_FLOATS,
    NO_INPUTS,
    HeldInputs,
    Network,
    move_into_one_array,
)
from rl_pipeline.backends.fused.tables import ACTOR, CRITIC, Sequences
from rl_pipeline.backends.fused.tiles import LANES
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.data.batch import Batch, Indices, StoredRows
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.contract import Observations
from rl_pipeline.models.policy import Choice, Policy
from rl_pipeline.utils.compiling import announce_if_new, specialise
from rl_pipeline.utils.thread_pool import ThreadPool

# Sums are cut into shards by their size alone, so the number of threads changes no result.
SHARD_STEPS = 256
SHARD_PICTURES = 64
SHARD_WEIGHTS = 100_000  # for the optimizer
MOST_SHARDS = 4
WORTH_A_THREAD = 250_000 * LANES  # steps x weights; with less, waking one takes what it would save


class LearningKernels(NamedTuple):
    """Those that only an update needs, so that a first run can start to play without them."""

    log_probs: Callable[..., None]
    minibatch_gradient: Callable[..., None]
    sum_shards: Callable[..., float]
    apply_gradient: Callable[..., None]


@contextmanager
def open_fused(policy: Policy, optimizer: Optimizer, threads: int) -> Iterator["FusedBackend"]:
    with closing(ThreadPool(min(threads, MOST_SHARDS))) as pool:
        yield FusedBackend(policy, optimizer, pool)


def _shards_for(size: int, least: int) -> int:
    if size >= MOST_SHARDS * least:
        return MOST_SHARDS
    return 2 if size >= 2 * least else 1


class FusedBackend:
    """A `Backend` on compiled kernels, for the policies and settings that support.py lists.

    The policy's weights and the optimizer's state become views of its flat arrays. So it has no
    state of its own to save, and a run can change backends when it is resumed.
    """

    def __init__(self, policy: Policy, optimizer: Optimizer, pool: ThreadPool) -> None:
        self._policy = policy
        self._optimizer = optimizer
        self._pool = pool
        self._network = Network(policy, optimizer.parameters, pool)
        self._head = self._network.head
        self._has_separate_critic = policy.critic_body is not None and policy.recurrence is None
        self._shard_steps = SHARD_PICTURES if policy.pictures else SHARD_STEPS
        self._flat_states: dict[Optimizer, tuple[Floats, Floats]] = {}
        self._update_rule = update_rule.UpdateRule(
            is_adam=optimizer.settings.optimizer == "adam",
            momentum=optimizer.betas[0],
            decay=optimizer.betas[1],
            eps=optimizer.settings.eps,
            largest_norm=optimizer.settings.grad_clip_value or math.inf,
        )
        # Each shard has a gradient and metrics of its own.
        weights = len(self._network.weights)
        self._all_gradients = aligned_zeros(MOST_SHARDS * weights).reshape(MOST_SHARDS, weights)
        self._all_metrics = np.zeros((MOST_SHARDS, 4 * losses.METRIC_COUNT))  # a cache line apart
        self.gradients = self._all_gradients[:1]  # of the shards in use; their sum is the gradient
        self._batch: Batch | None = None

    def prepare(self) -> None:
        _ = self._kernels

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: Floats | None = None,
    ) -> Choice:
        return self._network.act(observations, mask, generator, memory)

    def values(self, rollout: Rollout) -> Floats:
        singles = self._network.singles(rollout.size)
        observations = rollout.observations_in_use()
        inputs = self._network.inputs(observations, singles.steps, rollout["memory"])
        value_heads = self._policy.value_heads
        values = self._network.evaluate(inputs, singles, CRITIC, len(value_heads))
        outputs = zip(value_heads, torch.from_numpy(values).T, strict=True)
        return np.stack([head.value_scale.restore(output).numpy() for head, output in outputs])

    def log_probs(self, batch: Batch) -> Tensor:
        inputs, targets = self._arrays_of(batch)
        sequences = self._network.singles(len(batch))
        if batch.sequences is not None:
            sequences = _sequences_of(*batch.shuffled_indices(None, torch.Generator()))
        outputs = self._network.evaluate(inputs, sequences, ACTOR, self._network.actor_outputs)
        result = np.empty(len(batch), np.float32)
        self._kernels.log_probs(self._head, outputs, targets.chosen, result)
        return torch.from_numpy(result)

    def compute_gradient(self, batch: Batch, minibatch: Indices, loss: Loss) -> dict[str, float]:
        held, targets = self._arrays_of(batch)
        sequences = _sequences_of(minibatch)
        net = self._network.net_for(sequences)
        shares = self._share_out(len(sequences.steps), loss.settings)
        gradients = self.gradients = self._all_gradients[: len(shares)]
        metrics = self._all_metrics

        def task(shard: int, thread: int) -> None:
            network = (net, self._head, self._network.scratches[thread])
            work = (held.inputs, targets, sequences, loss.settings, *shares[shard])
            self._kernels.minibatch_gradient(*network, *work, gradients[shard], metrics[shard])

        self._pool.run(task, len(shares))
        totals = metrics[0] if len(shares) == 1 else metrics[: len(shares)].sum(axis=0)
        return self._named(totals.tolist(), loss.settings)

    def gradient(self) -> list[Tensor]:
        self._kernels.sum_shards(self.gradients, 0, self.gradients.shape[1])
        self.gradients = self.gradients[:1]
        return [torch.from_numpy(self.gradients[0])]

    def optimizer_step(self, optimizer: Optimizer | None = None) -> float:
        optimizer = optimizer or self._optimizer
        step_size = optimizer.step_size
        optimizer.steps += 1
        weights = self._network.weights
        arrays = (weights, self.gradients[0], *self._flat_state(optimizer))
        shards = _shards_for(len(weights), SHARD_WEIGHTS)
        size = math.ceil(len(weights) / shards)
        squares = [0.0] * shards

        def add_up(shard: int, thread: int) -> None:
            squares[shard] = self._kernels.sum_shards(self.gradients, shard * size, size)

        def apply(shard: int, thread: int) -> None:
            settings = (self._update_rule, norm, step_size, optimizer.steps)
            self._kernels.apply_gradient(arrays, shard * size, size, *settings)

        self._pool.run(add_up, shards)
        norm = math.sqrt(sum(squares))
        self._pool.run(apply, shards)
        return norm

    def _flat_state(self, optimizer: Optimizer) -> tuple[Floats, Floats]:
        """Its momenta and its squares."""
        if optimizer not in self._flat_states:
            momenta, squares = map(move_into_one_array, (optimizer.momenta, optimizer.squares))
            self._flat_states[optimizer] = (momenta, squares)
        return self._flat_states[optimizer]

    def _arrays_of(self, batch: Batch) -> tuple[HeldInputs, losses.Targets]:
        """The batch as the kernels take it, which is made once for all of its minibatches."""
        if batch is not self._batch:
            stored = StoredRows.of(batch.observations)
            parts = {name: part.numpy() for name, part in stored.parts.items()}
            memory = None if batch.memory is None else batch.memory.state.numpy()
            inputs = self._network.inputs(parts, stored.rows.numpy(), memory)
            mask = None if batch.mask is None else batch.mask.numpy()
            chosen = heads.Chosen(
                mask=self._network.mask_for(len(batch), mask),
                continuous=batch.action.continuous.numpy(),
                discrete=batch.action.discrete.numpy(),
                log_prob=batch.log_prob.numpy(),
            )
            value, returns = (
                torch.stack(each).numpy() for each in zip(*batch.targets, strict=True)
            )
            self._arrays = (inputs, losses.Targets(chosen, value, batch.advantage.numpy(), returns))
            self._batch = batch
        return self._arrays

    def _share_out(self, steps: int, loss: LossSettings) -> list[tuple[int, int, int]]:
        """For each shard of a minibatch: whose losses, and which of how many shares of steps."""
        wanted = ACTOR | CRITIC if range(*loss.value_heads) else ACTOR
        shards = _shards_for(steps, self._shard_steps)
        is_large = steps * len(self._network.weights) >= WORTH_A_THREAD
        if shards == 1 and wanted & CRITIC and self._has_separate_critic and is_large:
            return [(ACTOR, 0, 1), (CRITIC, 0, 1)]
        return [(wanted, shard, shards) for shard in range(shards)]

    def _named(self, totals: list[float], settings: LossSettings) -> dict[str, float]:
        metrics = {
            "loss/policy": totals[losses.POLICY_LOSS],
            "loss/value": totals[losses.VALUE_LOSS],
            "policy/entropy": totals[losses.ENTROPY],
        }
        if settings.is_ppo:
            metrics["policy/approx_kl"] = totals[losses.KL]
            metrics["policy/clip_fraction"] = totals[losses.CLIPPED]
        if size := len(self._head.log_std):
            metrics["policy/action_mean"] = totals[losses.ACTION_MEAN] / size
            metrics["policy/log_std"] = totals[losses.LOG_STD] / size
        return metrics

    @cached_property
    def _kernels(self) -> LearningKernels:
        announce_if_new(kernels.minibatch_gradient, "the code that learns")
        floats = self._network.weights
        chosen = self._network.blank(0)
        no_steps = self._network.singles(0)
        network = (self._network.net_for(no_steps), self._head, self._network.scratches[0])
        targets = losses.Targets(chosen, NO_FLOATS, floats, NO_FLOATS)
        settings = LossSettings(value_weight=0.0, entropy_weight=0.0, standardises_advantages=False)
        work = (NO_INPUTS, targets, no_steps, settings, ACTOR, 0, 1)
        step = (0, 0, self._update_rule, 0.0, 0.0, 1.0)
        return LearningKernels(
            specialise(heads.log_probs, self._head, NO_FLOATS, chosen, floats),
            specialise(kernels.minibatch_gradient, *network, *work, floats, self._all_metrics[0]),
            specialise(update_rule.sum_shards, self.gradients, 0, 0),
            specialise(update_rule.apply_gradient, (floats,) * 4, *step),
        )


def _sequences_of(indices: Indices) -> Sequences:
    steps = indices.rows.numpy()
    running = indices.running
    return Sequences(steps, np.array([len(steps)]) if running is None else running.numpy())
