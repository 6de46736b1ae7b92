"""What PPO and A2C share: targets from a rollout, minibatches, and the gradient step."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.reward_scaling import RewardScaler
from rl_pipeline.algos.rollout import Batch, Rollout
from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.config.schema import CollectSettings, LearnSettings
from rl_pipeline.models.policy import Policy

OPTIMIZERS = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}
OPTIMIZER_EPSILON = 1e-5  # the usual value in RL; PyTorch's 1e-8 makes noisy early steps too large


class Algorithm(Protocol):
    """Its constructor is given `policy`, and `generator` for any randomness."""

    n_sample: int  # the steps it wants in each rollout

    def update(self, rollout: Rollout, progress: Progress) -> Mapping[str, float]:
        """Improve the policy in place, and return figures to log."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python values only."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def minibatch_rows(
    steps: int, batch_size: int | None, generator: torch.Generator
) -> tuple[Tensor, ...]:
    """Every step once, shuffled. Leftovers are spread out, so no minibatch is a noisy sliver."""
    count = max(steps // (batch_size or steps), 1)
    return torch.randperm(steps, generator=generator).tensor_split(count)


class ActorCritic:
    def __init__(
        self,
        policy: Policy,
        generator: torch.Generator,
        collect: CollectSettings,
        learn: LearnSettings,
    ) -> None:
        self.policy = policy
        self.generator = generator
        self.collect = collect
        self.learn = learn
        self.n_sample = collect.n_sample
        self.parameters = [weight for weight in policy.parameters() if weight.requires_grad]
        self.optimizer = OPTIMIZERS[learn.optimizer](
            self.parameters, eps=OPTIMIZER_EPSILON, foreach=True
        )
        self.reward_scaler = RewardScaler(collect.discount_factor)
        self.entropy_weight = 0.0
        self._figures: dict[str, list[Tensor]] = defaultdict(list)

    def update(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        scheduled = self.follow_schedules(progress)
        scaled = self.collect.reward_scaling
        self.improve(rollout, self.reward_scaler.scale(rollout) if scaled else rollout["reward"])
        # Figures stay tensors until here, so that the minibatch loop never waits for a GPU.
        means = {name: torch.stack(seen).mean().item() for name, seen in self._figures.items()}
        steps = len(self._figures["train/grad_norm"])
        self._figures.clear()
        if not math.isfinite(means["train/grad_norm"]):
            raise FloatingPointError(
                f"Update {progress.updates + 1} diverged: its gradient was NaN or infinity."
                " Try a lower algo.learn.learning_rate, or smaller rewards."
            )
        return means | scheduled | {"train/gradient_steps": steps}

    def improve(self, rollout: Rollout, reward: NDArray[np.float32]) -> None:
        """The algorithm itself."""
        raise NotImplementedError

    def follow_schedules(self, progress: Progress) -> dict[str, float]:
        learning_rate = value_at(self.learn.learning_rate, progress)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.entropy_weight = value_at(self.learn.entropy_weight, progress)
        return {"train/learning_rate": learning_rate, "train/entropy_weight": self.entropy_weight}

    def prepare(self, rollout: Rollout, reward: NDArray[np.float32]) -> Batch:
        """The rollout's steps with their advantages, and values in the critic's own units."""
        collect, scale = self.collect, self.policy.value_scale
        batch = rollout.batch(self.policy, collect.discount_factor, collect.gae_lambda, reward)
        self.record(
            "value/explained_variance", losses.explained_variance(batch.value, batch.returns)
        )
        self.record("value/mean", batch.value.mean())
        self.record("value/target_mean", batch.returns.mean())
        self.record("advantage/mean", batch.advantage.mean())
        self.record("advantage/std", batch.advantage.std(correction=0))

        if self.learn.value_norm:
            self.policy.rescale_values(batch.returns)
        if self.learn.adv_norm == "rollout":
            batch = replace(batch, advantage=losses.standardise(batch.advantage))
        return replace(batch, value=scale(batch.value), returns=scale(batch.returns))

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        for rows in minibatch_rows(len(batch), self.learn.batch_size, self.generator):
            minibatch = batch.take(rows.to(self.policy.device))
            if self.learn.adv_norm == "minibatch":
                minibatch = replace(minibatch, advantage=losses.standardise(minibatch.advantage))
            yield minibatch

    def descend(self, policy_loss: Tensor, value_loss: Tensor, entropy: Tensor) -> None:
        """One gradient step on the three terms together."""
        loss = policy_loss + self.learn.value_weight * value_loss - self.entropy_weight * entropy
        self.optimizer.zero_grad()
        loss.backward()
        limit = self.learn.grad_clip_value or torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, limit, foreach=True)
        self.optimizer.step()
        self.record("loss/policy", policy_loss)
        self.record("loss/value", value_loss)
        self.record("policy/entropy", entropy)
        self.record("train/grad_norm", norm)

    def record(self, name: str, figure: Tensor) -> None:
        """Log a scalar, averaged over this update."""
        self._figures[name].append(figure.detach())

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "reward_scaler": self.reward_scaler.state_dict(),
            "generator": self.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.reward_scaler.load_state_dict(state["reward_scaler"])
        self.generator.set_state(state["generator"])
