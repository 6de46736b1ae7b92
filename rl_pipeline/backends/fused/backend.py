"""PPO's and A2C's update on the kernels. The algorithm that it stands in for keeps the state."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rl_pipeline.algos import losses
from rl_pipeline.algos.a2c import A2C
from rl_pipeline.algos.learner import require_finite
from rl_pipeline.algos.ppo import KL_MARGIN, PPO
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.fused import kernels
from rl_pipeline.backends.fused.heads import Chosen
from rl_pipeline.backends.fused.kernels import Steps
from rl_pipeline.backends.fused.layers import Floats, Integers
from rl_pipeline.backends.fused.network import Network, move_into_one_array
from rl_pipeline.backends.fused.thread_pool import Crew
from rl_pipeline.data.minibatches import minibatch_count
from rl_pipeline.data.rollout import Rollout

# Work is cut into lanes by its size alone, so the number of threads changes no result.
LANE_ROWS, MOST_LANES = 256, 4
WORTH_A_THREAD = 2_000_000  # rows x weights; with less, waking one takes what it would save
STEP_FIGURES = {
    "loss/policy": kernels.POLICY_LOSS,
    "loss/value": kernels.VALUE_LOSS,
    "policy/entropy": kernels.ENTROPY,
}
BATCH_FIGURES = (
    *("value/explained_variance", "value/mean", "value/target_mean"),
    *("advantage/mean", "advantage/std"),
)
FIGURE_COUNT = kernels.LOG_STD + 1


@contextmanager
def fuse(algorithm: PPO | A2C, threads: int) -> Iterator["FusedLearner"]:
    import_module("scipy.linalg.cython_blas")  # Numba's BLAS, which must be loaded to be limited
    with threadpool_limits(1, "blas"), closing(Crew(min(threads, MOST_LANES))) as crew:
        yield FusedLearner(algorithm, crew)


def _lanes_for(rows: int) -> int:
    return MOST_LANES if rows >= MOST_LANES * LANE_ROWS else 1 + (rows >= 2 * LANE_ROWS)


class FusedLearner:
    def __init__(self, algorithm: PPO | A2C, crew: Crew) -> None:
        self.n_sample = algorithm.n_sample
        self._algorithm, self._crew = algorithm, crew
        optimizer, learn = algorithm.optimizer, algorithm.learn
        self.network = Network(algorithm.policy, optimizer.parameters)
        self._net = self.network.net
        self._state = move_into_one_array(optimizer.momenta), move_into_one_array(optimizer.squares)
        self._descent = kernels.Descent(
            learn.optimizer == "adam",
            *optimizer.betas,
            learn.eps,
            learn.grad_clip_value or math.inf,
        )
        self.gradients = np.zeros((MOST_LANES, len(self._net.weights)), np.float32)
        self._scratch = [self.network.new_scratch() for _ in range(MOST_LANES)]
        self._compile()

    def state_dict(self) -> dict[str, Any]:
        return self._algorithm.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._algorithm.load_state_dict(state)

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        algorithm, head = self._algorithm, self._net.head
        figures = algorithm.follow_schedules(progress)
        prepared: list[tuple[float, ...]] = []
        observations = self.network.flatten(rollout.observations)[: rollout.size]
        prepare = partial(
            self._prepare, rollout, observations, algorithm.reward_of(rollout), prepared
        )
        steps = prepare()
        measured, norms = self._improve(steps, prepare)

        require_finite(sum(norms), progress)
        taken = (measured[: len(norms)].sum(axis=0) / len(norms)).tolist()
        figures |= {name: taken[column] for name, column in STEP_FIGURES.items()}
        columns = zip(BATCH_FIGURES, zip(*prepared, strict=True), strict=True)
        figures |= {name: sum(seen) / len(seen) for name, seen in columns}
        if isinstance(algorithm, PPO):
            figures["policy/approx_kl"] = float(measured[:, kernels.KL].mean())
            figures["policy/clip_fraction"] = float(measured[:, kernels.CLIPPED].mean())
        else:
            figures["policy/approx_kl"] = kernels.drift(self._net, self._scratch[0], steps)
        if size := len(head.log_std):
            figures["policy/action_mean"] = taken[kernels.ACTION_MEAN] / size
            figures["policy/log_std"] = taken[kernels.LOG_STD] / size
            algorithm.policy.keep_std_in_bounds()
        figures["train/grad_norm"] = sum(norms) / len(norms)
        return figures | {"train/gradient_steps": len(norms)}

    def _improve(self, steps: Steps, prepare_again: Callable[[], Steps]) -> tuple[Any, list[float]]:
        """The figures of each minibatch that was measured, and the gradient norm of each step."""
        algorithm, optimizer, loss = self._algorithm, self._algorithm.optimizer, self._loss()
        kl_limit = getattr(algorithm.learn, "target_kl", None)
        count = minibatch_count(len(steps.rows), algorithm.learn.batch_size)
        rows, is_apart = len(steps.rows) // count, algorithm.policy.critic_body is not None
        lanes = _lanes_for(rows)
        by_network = is_apart and lanes == 1 and rows * len(self._net.weights) >= WORTH_A_THREAD
        gradients = self.gradients[: 2 if by_network else lanes]
        measured = np.zeros((algorithm.epochs * count, len(gradients), FIGURE_COUNT))
        norms: list[float] = []

        def one_lane(minibatch: Integers, lane: int) -> None:
            given = (steps, minibatch, lane, by_network, loss, gradients, measured[len(norms)])
            kernels.minibatch_gradient(self._net, self._scratch[lane], *given)

        for epoch in range(algorithm.epochs):
            if epoch and getattr(algorithm.learn, "recompute_adv", False):
                steps = prepare_again()
            order = torch.randperm(len(steps.rows), generator=algorithm.generator).numpy()
            for minibatch in np.array_split(order, count) if count > 1 else [order]:
                self._crew.run(partial(one_lane, minibatch), len(gradients))
                done = len(norms)
                if kl_limit and done and measured[done, :, kernels.KL].sum() > KL_MARGIN * kl_limit:
                    return measured[: done + 1].sum(axis=1), norms
                optimizer.steps += 1
                arrays = (self._net.weights, gradients, *self._state)
                rate, step = optimizer.learning_rate, optimizer.steps
                norms.append(kernels.descend(*arrays, self._descent, rate, step))
        return measured.sum(axis=1), norms

    def _prepare(
        self, rollout: Rollout, observations: Floats, reward: Floats, log: list[tuple[float, ...]]
    ) -> Steps:
        algorithm, collect = self._algorithm, self._algorithm.collect
        value, lanes = np.empty(rollout.size, np.float32), _lanes_for(rollout.size)

        def one_lane(lane: int) -> None:
            span = slice(len(value) * lane // lanes, len(value) * (lane + 1) // lanes)
            kernels.criticise(self._net, self._scratch[lane], observations[span], value[span])

        self._crew.run(one_lane, lanes)
        scale = algorithm.policy.value_scale
        has_units = algorithm.learn.value_norm or (scale.mean.item(), scale.variance.item()) != (
            0,
            1,
        )
        if has_units:
            value = scale.restore(torch.from_numpy(value)).numpy()
        discounts = (collect.discount_factor, collect.gae_lambda, collect.value_lambda)
        advantage, returns = rollout.targets(value, reward, *discounts)
        rows = rollout.complete_rows()
        value, advantage, returns = value[rows], advantage[rows], returns[rows]

        target_mean, spread = kernels.moments(returns)
        error_mean, error_variance = kernels.moments(returns - value)
        mean, variance = kernels.moments(advantage)
        explained = 1 - error_variance / spread if spread > 0 else 0.0
        log.append((explained, target_mean - error_mean, target_mean, mean, math.sqrt(variance)))

        if algorithm.learn.adv_norm == "rollout":
            advantage = losses.standardise(torch.from_numpy(advantage)).numpy()
        if has_units:
            scaled = algorithm.to_critic_units(torch.from_numpy(value), torch.from_numpy(returns))
            value, returns = (each.numpy() for each in scaled)
        chosen = Chosen(*(rollout.columns[name] for name in Chosen._fields))
        return Steps(observations, chosen, rows, value, advantage, returns)

    def _loss(self) -> kernels.Loss:
        algorithm, learn = self._algorithm, self._algorithm.learn
        return kernels.Loss(
            float(getattr(algorithm, "clip_ratio", -1)),
            getattr(learn, "value_clip", None) or math.inf,
            learn.value_weight,
            algorithm.entropy_weight,
            learn.adv_norm == "minibatch",
        )

    def _compile(self) -> None:
        """On no rows at all, so that the first update's time is like any other's."""
        net, scratch = self._net, self._scratch[0]
        floats, rows = np.empty(0, np.float32), np.empty(0, np.int64)
        observations = np.empty((0, len(net.scaling.mean)), np.float32)
        steps = Steps(observations, self.network.blank(0), rows, floats, floats, floats)
        kernels.criticise(net, scratch, observations, floats)
        kernels.moments(floats)
        given = (steps, rows, 0, False, self._loss(), self.gradients, np.zeros((1, FIGURE_COUNT)))
        kernels.minibatch_gradient(net, scratch, *given)
        kernels.descend(floats, self.gradients[:1], floats, floats, self._descent, 0.0, 1)
        if not isinstance(self._algorithm, PPO):
            kernels.drift(net, scratch, steps)
