"""The fused backend's Python side: it hands arrays to the kernels, and shares out the work."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from rl_pipeline.backends.base import KLEstimate, Loss, LossSettings
from rl_pipeline.backends.fused import kernels
from rl_pipeline.backends.fused.heads import Chosen
from rl_pipeline.backends.fused.layers import Floats
from rl_pipeline.backends.fused.network import Network, move_into_one_array
from rl_pipeline.backends.fused.thread_pool import ThreadPool
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.data.batch import Batch, Indices
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.contract import Observations
from rl_pipeline.models.policy import Choice, Policy
from rl_pipeline.utils.compiling import specialise

# Work is cut into shards by its size alone, so the number of threads changes no result.
SHARD_ROWS = 256
MOST_SHARDS = 4
WORTH_A_THREAD = 2_000_000  # rows x weights; with less, waking one takes what it would save


@contextmanager
def open_fused(policy: Policy, optimizer: Optimizer, threads: int) -> Iterator["FusedBackend"]:
    import_module("scipy.linalg.cython_blas")  # Numba's BLAS, which must be loaded to be limited
    with threadpool_limits(1, "blas"), closing(ThreadPool(min(threads, MOST_SHARDS))) as pool:
        yield FusedBackend(policy, optimizer, pool)


def _shards_for(rows: int) -> int:
    if rows >= MOST_SHARDS * SHARD_ROWS:
        return MOST_SHARDS
    return 2 if rows >= 2 * SHARD_ROWS else 1


class FusedBackend:
    """A `Backend` on compiled kernels, for the policies and settings that support.py lists.

    The policy's weights and the optimizer's state become views of its flat arrays. So it has no
    state of its own to save, and a run can change backends when it is resumed.
    """

    def __init__(self, policy: Policy, optimizer: Optimizer, pool: ThreadPool) -> None:
        self._policy = policy
        self._optimizer = optimizer
        self._pool = pool
        self._network = Network(policy, optimizer.parameters)
        self._net = self._network.net
        self._has_separate_critic = policy.critic_body is not None
        self._flat_states: dict[Optimizer, tuple[Floats, Floats]] = {}
        self._update_rule = kernels.UpdateRule(
            is_adam=optimizer.settings.optimizer == "adam",
            momentum=optimizer.betas[0],
            decay=optimizer.betas[1],
            eps=optimizer.settings.eps,
            largest_norm=optimizer.settings.grad_clip_value or math.inf,
        )
        # Each shard writes to buffers of its own.
        self._scratch = [self._network.new_scratch() for _ in range(MOST_SHARDS)]
        self._all_gradients = np.zeros((MOST_SHARDS, len(self._net.weights)), np.float32)
        self._all_metrics = np.zeros((MOST_SHARDS, kernels.METRIC_COUNT))
        self.gradients = self._all_gradients[:1]  # of the shards in use; their sum is the gradient
        self._batch: Batch | None = None
        self._compile()

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: Floats | None = None,
    ) -> Choice:
        return self._network.act(observations, mask, generator)

    def values(self, rollout: Rollout) -> Floats:
        observations = self._network.flatten(rollout.observations_in_use())
        heads = self._policy.value_heads
        values = np.empty((rollout.size, len(heads)), np.float32)
        shards = _shards_for(rollout.size)

        def task(shard: int) -> None:
            rows = slice(len(values) * shard // shards, len(values) * (shard + 1) // shards)
            self._values_kernel(self._net, self._scratch[shard], observations[rows], values[rows])

        self._pool.run(task, shards)
        outputs = zip(heads, torch.from_numpy(values).T, strict=True)
        return np.stack([head.value_scale.restore(output).numpy() for head, output in outputs])

    def measure_kl(self, batch: Batch, estimate: KLEstimate) -> float:
        steps = self._steps_of(batch)
        return self._kl_kernel(self._net, self._scratch[0], steps.observations, steps.chosen)

    def compute_gradient(self, batch: Batch, minibatch: Indices, loss: Loss) -> dict[str, float]:
        steps = self._steps_of(batch)
        rows = minibatch.rows.numpy()
        shards, by_network = self._sharding(len(rows), bool(range(*loss.settings.value_heads)))
        gradients = self.gradients = self._all_gradients[:shards]
        metrics = self._all_metrics[:shards]

        def task(shard: int) -> None:
            arguments = (steps, rows, loss.settings, shard, by_network, gradients, metrics)
            self._gradient_kernel(self._net, self._scratch[shard], *arguments)

        self._pool.run(task, shards)
        totals = metrics[0] if shards == 1 else metrics.sum(axis=0)
        return self._named(totals.tolist(), loss.settings)

    def optimizer_step(self, optimizer: Optimizer | None = None) -> float:
        optimizer = optimizer or self._optimizer
        step_size = optimizer.step_size
        optimizer.steps += 1
        return self._step_kernel(
            self._net.weights,
            self.gradients,
            *self._flat_state(optimizer),
            self._update_rule,
            step_size,
            optimizer.steps,
        )

    def _flat_state(self, optimizer: Optimizer) -> tuple[Floats, Floats]:
        """Its momenta and its squares."""
        if optimizer not in self._flat_states:
            momenta, squares = map(move_into_one_array, (optimizer.momenta, optimizer.squares))
            self._flat_states[optimizer] = (momenta, squares)
        return self._flat_states[optimizer]

    def _steps_of(self, batch: Batch) -> kernels.Steps:
        """The batch as the kernels take it, which is made once for all of its minibatches."""
        if batch is not self._batch:
            mask = None if batch.mask is None else batch.mask.numpy()
            chosen = Chosen(
                mask=self._network.mask_for(len(batch), mask),
                continuous=batch.action.continuous.numpy(),
                discrete=batch.action.discrete.numpy(),
                log_prob=batch.log_prob.numpy(),
            )
            parts = {name: part.numpy() for name, part in batch.observations.items()}
            value, returns = (
                torch.stack(each).numpy() for each in zip(*batch.targets, strict=True)
            )
            targets = (value, batch.advantage.numpy(), returns)
            self._steps = kernels.Steps(self._network.flatten(parts), chosen, *targets)
            self._batch = batch
        return self._steps

    def _sharding(self, rows: int, has_critic: bool) -> tuple[int, bool]:
        """How many shards a minibatch gets, and whether they are the actor and the critic."""
        shards = _shards_for(rows)
        is_large = rows * len(self._net.weights) >= WORTH_A_THREAD
        if shards == 1 and has_critic and self._has_separate_critic and is_large:
            return 2, True
        return shards, False

    def _named(self, totals: list[float], settings: LossSettings) -> dict[str, float]:
        metrics = {
            "loss/policy": totals[kernels.POLICY_LOSS],
            "loss/value": totals[kernels.VALUE_LOSS],
            "policy/entropy": totals[kernels.ENTROPY],
        }
        if settings.is_ppo:
            metrics["policy/approx_kl"] = totals[kernels.KL]
            metrics["policy/clip_fraction"] = totals[kernels.CLIPPED]
        if size := len(self._net.head.log_std):
            metrics["policy/action_mean"] = totals[kernels.ACTION_MEAN] / size
            metrics["policy/log_std"] = totals[kernels.LOG_STD] / size
        return metrics

    def _compile(self) -> None:
        """Before the first update, so that its time is like any other's."""
        network = (self._net, self._scratch[0])
        floats = np.empty(0, np.float32)
        observations = np.empty((0, len(self._net.scaling.mean)), np.float32)
        table = np.empty((0, 0), np.float32)
        chosen = self._network.blank(0)
        self._values_kernel = specialise(kernels.values, *network, observations, table)
        self._kl_kernel = specialise(kernels.approximate_kl, *network, observations, chosen)

        steps = kernels.Steps(observations, chosen, table, floats, table)
        settings = LossSettings(value_weight=0.0, entropy_weight=0.0, standardises_advantages=False)
        inputs = (steps, np.empty(0, np.int64), settings, 0, False)
        outputs = (self.gradients, self._all_metrics)
        self._gradient_kernel = specialise(kernels.minibatch_gradient, *network, *inputs, *outputs)

        arrays = (self._net.weights, self.gradients, *self._flat_state(self._optimizer))
        self._step_kernel = specialise(kernels.optimizer_step, *arrays, self._update_rule, 0.0, 1)
