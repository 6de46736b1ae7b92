"""Generative adversarial imitation (Ho and Ermon, 2016), and its variational bottleneck."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rl_pipeline.algos.signals.model import RewardModel, Steps
from rl_pipeline.backends.base import Metrics
from rl_pipeline.config.signal_schema import GAILSettings
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.data.transitions import Transitions
from rl_pipeline.models.encoders import hidden_layers
from rl_pipeline.models.initialisation import initialise_by_fan_in
from rl_pipeline.models.policy import Policy

FORGETTING = 0.2  # the share of the earlier rollouts that each new one replaces
USUAL_ROLLOUT = 1024  # steps; a shorter one replaces less
# The rest are as in ML-Agents.
LARGEST_REWARD = 16.118  # -log(1e-7)
CODE_SIZE = 128
INFORMATION_LIMIT = 0.5  # on the code's KL divergence from noise
KL_WEIGHT_RATE = 5e-4


class Bottleneck(nn.Module):
    """A noisy code that may say only so much of its input (Peng et al., 2019)."""

    kl_weight: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = nn.Linear(inputs, CODE_SIZE)
        self.std = nn.Parameter(torch.ones(CODE_SIZE))
        self.register_buffer("kl_weight", torch.zeros(()))

    def loss(self, mean: Tensor) -> tuple[Tensor, Metrics]:
        """Of [2N, CODE_SIZE] codes. It also moves the weight, which holds the KL at its limit."""
        variance = self.std.square()
        # Twice one code's divergence: that of an expert's step plus that of a policy's.
        kl = (variance - variance.log() - 1).sum() + mean.square().sum(dim=1).mean()
        loss = self.kl_weight * (kl - INFORMATION_LIMIT)
        moved = self.kl_weight + KL_WEIGHT_RATE * (kl.detach() - INFORMATION_LIMIT)
        self.kl_weight = moved.clamp(min=0)
        return loss, {"kl": kl.detach(), "kl_weight": self.kl_weight}


class GAIL(RewardModel):
    """Rewards -log(1 - D), where a discriminator's D is the chance that a step is the expert's."""

    needs_next_observation = False
    learns_first = True
    recent: Tensor  # the policy's steps and episodes, with the older ones counting for less

    def __init__(
        self,
        policy: Policy,
        settings: GAILSettings,
        generator: torch.Generator,
        expert: Transitions,
        expert_length: float,  # of the recorded episodes, on average
    ) -> None:
        super().__init__(policy, settings, generator)
        self._expert = expert
        self._expert_length = expert_length
        self._settings = settings
        self.register_buffer("recent", torch.zeros(2))
        encoder = self.architecture.new_encoder("silu")
        inputs = encoder.output_size + self.action_size * settings.use_actions
        sizes = settings.encoder_hidden_size_list
        self.body = nn.Sequential(encoder, *hidden_layers(inputs, sizes, "silu"))
        self.bottleneck = Bottleneck(sizes[-1]) if settings.use_vail else None
        self.output = nn.Linear(CODE_SIZE if settings.use_vail else sizes[-1], 1)
        initialise_by_fan_in(self)
        with torch.no_grad():  # so that it starts undecided
            self.output.weight *= 0.2
            if self.bottleneck is not None:
                self.bottleneck.mean.weight *= 0.1

    def update_statistics(self, transitions: Transitions) -> None:
        """From as many of the expert's steps as of the policy's, as the discriminator sees them."""
        super().update_statistics(transitions)
        super().update_statistics(self._draw_expert(len(transitions.row)))

    def steps_lost_by_ending(self, rollout: Rollout, discount_factor: float) -> float:
        """None, unless the policy's episodes are shorter than the expert's, and then in proportion.

        So an agent is paid to stay alive for as long as the expert does, and not to loiter.
        """
        starts = np.count_nonzero(rollout["is_first"] & rollout["complete"])
        forgotten = FORGETTING * min(rollout.steps / USUAL_ROLLOUT, 1) * self.recent
        self.recent += self.recent.new_tensor([rollout.steps, starts]) - forgotten
        steps, episodes = self.recent.tolist()
        shortfall = 1 - steps / max(episodes * self._expert_length, steps)
        horizon = 1 / max(1 - discount_factor, 1 / self._expert_length)
        return shortfall * horizon

    def reward(self, steps: Steps) -> Tensor:
        logit, _ = self._logit(self._features(steps), is_noisy=False)
        return softplus(logit).clamp(max=LARGEST_REWARD)

    def loss(self, steps: Steps) -> tuple[Tensor, Metrics]:
        ours = self._features(steps)
        theirs = self._features(self.steps(self._draw_expert(len(ours))))
        logits, codes = self._logit(torch.cat([ours, theirs]), is_noisy=True)
        of_policy, of_expert = logits.chunk(2)
        # -log(1 - D(policy)) - log D(expert)
        cross_entropy = (softplus(of_policy) + softplus(-of_expert)).mean()
        penalty = self._settings.penalty_weight * self._gradient_penalty(
            ours.detach(), theirs.detach()
        )
        metrics = {
            "loss": cross_entropy.detach(),
            "gradient_penalty": penalty.detach(),
            "policy_estimate": of_policy.detach().sigmoid().mean(),
            "expert_estimate": of_expert.detach().sigmoid().mean(),
        }
        if self.bottleneck is None:
            return cross_entropy + penalty, metrics
        kl_loss, kl_metrics = self.bottleneck.loss(codes)
        return cross_entropy + penalty + kl_loss, {**metrics, **kl_metrics}

    def _draw_expert(self, count: int) -> Transitions:
        drawn = torch.randint(len(self._expert.row), (count,), generator=self.generator)
        return self._expert.take(drawn.numpy())

    def _features(self, steps: Steps) -> Tensor:
        code = self.body[0](steps.before)
        return torch.cat([code, steps.action_vector], dim=1) if self._settings.use_actions else code

    def _logit(self, features: Tensor, is_noisy: bool) -> tuple[Tensor, Tensor]:
        """[N] log(D / (1 - D)), and what the last layer reads before any noise."""
        code = features
        for layer in list(self.body)[1:]:
            code = layer(code)
        noise: Tensor | float = 0.0
        if self.bottleneck is not None:
            code = self.bottleneck.mean(code)
            if is_noisy:
                standard = torch.randn(code.shape, generator=self.generator)
                noise = self.bottleneck.std * standard.to(self.device)
        return self.output(code + noise).squeeze(1), code

    def _gradient_penalty(self, ours: Tensor, theirs: Tensor) -> Tensor:
        """On the slope between the two kinds of step. It leaves the policy a gentle one to climb.

        x is everything that the hidden layers read: every sensor's code, and any action.
        """
        share = torch.rand(ours.shape, generator=self.generator).to(self.device)
        mixed = (share * ours + (1 - share) * theirs).requires_grad_()
        logit, _ = self._logit(mixed, is_noisy=True)
        if self._settings.penalty == "flat_logit":  # mean(|d logit / dx|^2)
            return _squared_slope(logit, mixed).mean()
        # mean((|dD/dx| - 1)^2), with a root whose gradient is finite at 0
        return ((_squared_slope(logit.sigmoid(), mixed) + 1e-7).sqrt() - 1).square().mean()


def _squared_slope(outputs: Tensor, inputs: Tensor) -> Tensor:
    """[N] for outputs [N] that each come from one row of the inputs."""
    [slope] = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
    return slope.square().sum(dim=1)
