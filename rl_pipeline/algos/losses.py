"""Losses and diagnostics as pure functions. Every argument is [N], and every result a scalar.

These define the maths. A default run uses the fused backend's compiled copy of them, so try an edit
with learner=autograd. tests/test_backends.py fails until the copy matches.
"""

import torch
from torch import Tensor

SMALLEST_STD = 1e-8


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-mean(A * log p)"""
    return -(advantage * log_prob).mean()


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_ratio: float) -> Tensor:
    """-mean(min(r * A, clip(r, 1 - e, 1 + e) * A)), with r = p / p_old (Schulman et al., 2017)"""
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip_ratio, 1 + clip_ratio)
    return -torch.minimum(ratio * advantage, clipped * advantage).mean()


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    """mean((V - R)^2)"""
    return (value - target).square().mean()


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, limit: float) -> Tensor:
    """mean(max((V - R)^2, (V_old + clip(V - V_old, -limit, limit) - R)^2))"""
    clipped = old_value + (value - old_value).clamp(-limit, limit)
    return torch.maximum((value - target).square(), (clipped - target).square()).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """mean(r - 1 - log r): an estimate of KL(old || new) that is never negative"""
    return (log_ratio.expm1() - log_ratio).mean()


def clip_fraction(log_ratio: Tensor, clip_ratio: float) -> Tensor:
    """The share of steps with |r - 1| > e"""
    return (log_ratio.expm1().abs() > clip_ratio).float().mean()


def standardise(advantage: Tensor, whole: Tensor | None = None) -> Tensor:
    """(A - mean) / std, as [N], by its own mean and std or those of the `whole` that it is in."""
    whole = advantage if whole is None else whole
    if len(whole) < 2:  # a single step has no spread
        return advantage
    return (advantage - whole.mean()) / (whole.std() + SMALLEST_STD)
