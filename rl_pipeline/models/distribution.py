"""One distribution for every kind of action."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that a forbidden choice adds 0 x FORBIDDEN = 0 to the entropy, not 0 x -inf = NaN.
FORBIDDEN = -1e9
LARGEST_SQUASHED = 1 - 1e-6  # tanh rounds to 1, which has no inverse


class Action(NamedTuple):
    """N actions, each with a continuous and a discrete part."""

    continuous: Tensor  # [N, size] as sampled; only the env's copy is clipped to [-1, 1]
    discrete: Tensor  # [N, branches] the index chosen in each


class SoftAction(NamedTuple):
    """What a policy would do in N states, in a form that gradients can pass through."""

    continuous: Tensor  # [N, size] one sample
    probabilities: Tensor  # [N, sum(branches)]
    entropies: Tensor  # [N, parts]: -log p of that sample if there is one, and each branch's


def one_hot_choices(action: Action, branches: tuple[int, ...]) -> Tensor:
    """[N, sum(branches)]"""
    chosen = zip(action.discrete.unbind(dim=1), branches, strict=True)
    return torch.cat([action.continuous[:, :0], *(one_hot(*each) for each in chosen)], dim=1)


def action_vector(action: Action, branches: tuple[int, ...]) -> Tensor:
    """As a network's input: the continuous part as the game got it, and each choice one-hot."""
    return torch.cat([action.continuous.clamp(-1, 1), one_hot_choices(action, branches)], dim=1)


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
        is_squashed: bool = False,  # whether the Gaussian's samples go through tanh
    ) -> None:
        self.is_squashed = is_squashed
        self.noise_limit = noise_limit
        self.mean = mean
        self.log_std = log_std
        self.is_gaussian = mean.shape[1] > 0
        if mask is not None:
            logits = torch.where(mask, logits, FORBIDDEN)
        per_branch = logits.split(branches, dim=1) if branches else ()
        self.branch_log_probs = [branch.log_softmax(dim=1) for branch in per_branch]

    def sample(self, generator: torch.Generator) -> Action:
        continuous = self.mean
        if self.is_gaussian:
            continuous = self._bounded(self.mean + self.log_std.exp() * self._noise(generator))
        perturbed = []
        for log_probs in self.branch_log_probs:
            # The largest of log p plus Gumbel noise is a sample from p. The clamp keeps the noise
            # finite, so that it can never lift a forbidden choice.
            uniform = torch.rand(log_probs.shape, generator=generator).clamp_(min=1e-20)
            perturbed.append(log_probs - (-uniform.log()).log().to(log_probs.device))
        return Action(continuous, self._best_of(perturbed))

    def mode(self) -> Action:
        return Action(self._bounded(self.mean), self._best_of(self.branch_log_probs))

    def soft_action(self, generator: torch.Generator) -> SoftAction:
        continuous = self.mean
        entropies = []
        if self.is_gaussian:
            noise = self._noise(generator)
            raw = self.mean + self.log_std.exp() * noise
            continuous = self._bounded(raw)
            entropies.append(-self._continuous_log_prob(raw, noise))
        probabilities = [log_probs.exp() for log_probs in self.branch_log_probs]
        for branch, log_probs in zip(probabilities, self.branch_log_probs, strict=True):
            entropies.append(-(branch * log_probs).sum(dim=1))
        joined = torch.cat([self.mean[:, :0], *probabilities], dim=1)
        return SoftAction(continuous, joined, torch.stack(entropies, dim=1))

    def log_prob(self, action: Action) -> Tensor:
        """[N], summed over the action's parts."""
        total = self.mean.new_zeros(len(self.mean))
        if self.is_gaussian:
            raw = action.continuous
            if self.is_squashed:
                raw = raw.clamp(-LARGEST_SQUASHED, LARGEST_SQUASHED).atanh()
            total = total + self._continuous_log_prob(raw, (raw - self.mean) / self.log_std.exp())
        return self._with_branches(total, action)

    def closeness(self, action: Action) -> Tensor:
        """[N] `log_prob`, with minus the squared error in place of the continuous part.

        Under tanh, a recorded -1 or 1 could be made likely only by a mean that is out of all reach.
        """
        error = self._bounded(self.mean) - action.continuous
        return self._with_branches(-error.square().sum(dim=1), action)

    def entropy(self) -> Tensor:
        """[N], summed over the action's parts."""
        total = self.gaussian_entropy()
        for log_probs in self.branch_log_probs:
            total = total - (log_probs.exp() * log_probs).sum(dim=1)
        return total

    def gaussian_entropy(self) -> Tensor:
        """[N], summed over the continuous actions alone, and before any squashing."""
        total = self.mean.new_zeros(len(self.mean))
        if self.is_gaussian:
            total = total + (self.log_std + 0.5 + HALF_LOG_TWO_PI).sum(dim=-1)
        return total

    def _with_branches(self, total: Tensor, action: Action) -> Tensor:
        for branch, log_probs in enumerate(self.branch_log_probs):
            total = total + log_probs.gather(1, action.discrete[:, branch, None]).squeeze(1)
        return total

    def _noise(self, generator: torch.Generator) -> Tensor:
        """It is drawn on the CPU, so that one generator serves every device."""
        noise = torch.randn(self.mean.shape, generator=generator).to(self.mean.device)
        return noise.clamp(-self.noise_limit, self.noise_limit)

    def _bounded(self, raw: Tensor) -> Tensor:
        return raw.tanh() if self.is_squashed else raw

    def _continuous_log_prob(self, raw: Tensor, noise: Tensor) -> Tensor:
        """[N] of the action that comes from raw = mean + std * noise"""
        each = -(0.5 * noise.square() + self.log_std + HALF_LOG_TWO_PI)
        if self.is_squashed:  # less log(1 - tanh(raw)^2), in a form that cannot round to log 0
            each = each - 2 * (math.log(2) - raw - softplus(-2 * raw))
        return each.sum(dim=1)

    def _best_of(self, scores: list[Tensor]) -> Tensor:
        if not scores:
            return self.mean.new_zeros((len(self.mean), 0), dtype=torch.int64)
        return torch.stack([branch.argmax(dim=1) for branch in scores], dim=1)
