"""One distribution for every kind of action."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that a forbidden choice adds 0 x FORBIDDEN = 0 to the entropy, not 0 x -inf = NaN.
FORBIDDEN = -1e9


class Action(NamedTuple):
    """N actions, each with a continuous and a discrete part."""

    continuous: Tensor  # [N, size] as sampled; only the env's copy is clipped to [-1, 1]
    discrete: Tensor  # [N, branches] the index chosen in each


def action_vector(action: Action, branches: tuple[int, ...]) -> Tensor:
    """As a network's input: the continuous part as the game got it, and each choice one-hot."""
    chosen = zip(action.discrete.unbind(dim=1), branches, strict=True)
    return torch.cat([action.continuous.clamp(-1, 1), *(one_hot(*each) for each in chosen)], dim=1)


class ActionDistribution:
    """A diagonal Gaussian, and an independent categorical for each branch. Either may be empty."""

    def __init__(
        self,
        mean: Tensor,  # [N, size]
        log_std: Tensor,  # [size] or [N, size]
        logits: Tensor,  # [N, sum(branches)]
        branches: tuple[int, ...],
        mask: Tensor | None = None,  # like logits, true where allowed
        noise_limit: float = math.inf,  # in stds
    ) -> None:
        self.noise_limit = noise_limit
        self.mean = mean
        self.log_std = log_std
        self.is_gaussian = mean.shape[1] > 0
        if mask is not None:
            logits = torch.where(mask, logits, FORBIDDEN)
        per_branch = logits.split(branches, dim=1) if branches else ()
        self.branch_log_probs = [branch.log_softmax(dim=1) for branch in per_branch]

    def sample(self, generator: torch.Generator) -> Action:
        """Noise is drawn on the CPU, so that one generator serves every device."""
        continuous = self.mean
        if self.is_gaussian:
            noise = torch.randn(self.mean.shape, generator=generator).to(self.mean.device)
            noise = noise.clamp(-self.noise_limit, self.noise_limit)
            continuous = self.mean + self.log_std.exp() * noise
        perturbed = []
        for log_probs in self.branch_log_probs:
            # The largest of log p plus Gumbel noise is a sample from p. The clamp keeps the noise
            # finite, so that it can never lift a forbidden choice.
            uniform = torch.rand(log_probs.shape, generator=generator).clamp_(min=1e-20)
            perturbed.append(log_probs - (-uniform.log()).log().to(log_probs.device))
        return Action(continuous, self._best_of(perturbed))

    def mode(self) -> Action:
        return Action(self.mean, self._best_of(self.branch_log_probs))

    def log_prob(self, action: Action) -> Tensor:
        """[N], summed over the action's parts."""
        total = self.mean.new_zeros(len(self.mean))
        if self.is_gaussian:
            z = (action.continuous - self.mean) / self.log_std.exp()
            total = total - (0.5 * z.square() + self.log_std + HALF_LOG_TWO_PI).sum(dim=1)
        for branch, log_probs in enumerate(self.branch_log_probs):
            total = total + log_probs.gather(1, action.discrete[:, branch, None]).squeeze(1)
        return total

    def entropy(self) -> Tensor:
        """[N], summed over the action's parts."""
        total = self.gaussian_entropy()
        for log_probs in self.branch_log_probs:
            total = total - (log_probs.exp() * log_probs).sum(dim=1)
        return total

    def gaussian_entropy(self) -> Tensor:
        """[N], summed over the continuous actions alone."""
        total = self.mean.new_zeros(len(self.mean))
        if self.is_gaussian:
            total = total + (self.log_std + 0.5 + HALF_LOG_TWO_PI).sum(dim=-1)
        return total

    def _best_of(self, scores: list[Tensor]) -> Tensor:
        if not scores:
            return self.mean.new_zeros((len(self.mean), 0), dtype=torch.int64)
        return torch.stack([branch.argmax(dim=1) for branch in scores], dim=1)
