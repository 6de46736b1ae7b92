"""From one step's row of the actor's outputs to an action, or to its log-probability and gradient.

The row holds means, then state-dependent log stds if there are any, and then logits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.backends.fused.arrays import Floats, Integers, compiled, entry_point, span
from rl_pipeline.models.distribution import FORBIDDEN, HALF_LOG_TWO_PI

Mask = NDArray[np.bool_]


class Head(NamedTuple):
    """How the actor's outputs become a distribution over actions."""

    log_std: Floats  # [size]
    learns_log_std: bool  # it is then the first of the weights
    branches: Integers
    first_logit: int
    is_squashed: bool
    lowest_log_std: float
    highest_log_std: float
    noise_limit: float


class Chosen(NamedTuple):
    """Actions with their masks and log-probabilities, a row for each step."""

    mask: Mask
    continuous: Floats
    discrete: Integers
    log_prob: Floats


@compiled
def _gaussian(head: Head, outputs: Floats, at: int) -> tuple[Any, Any, Any]:
    """The mean, the log std, and whether that is within its bounds."""
    size = len(head.log_std)
    mean = outputs[at]
    free = head.log_std[at]
    if head.first_logit > size:
        free += outputs[size + at]
    low, high = np.float32(head.lowest_log_std), np.float32(head.highest_log_std)
    log_std = min(max(free, low), high)
    return math.tanh(mean) if head.is_squashed else mean, log_std, log_std == free


@compiled
def _log_softmax(logits: Floats, mask: Mask) -> None:
    """In place."""
    largest = np.float32(FORBIDDEN)
    total = np.float32(0)
    for at in range(len(logits)):
        logits[at] = logits[at] if mask[at] else FORBIDDEN
        largest = max(largest, logits[at])
    for at in range(len(logits)):
        logits[at] -= largest
        total += math.exp(logits[at])
    shift = math.log(total)
    for at in range(len(logits)):
        logits[at] -= shift


@entry_point
def choose(head: Head, outputs: Floats, noise: Floats, chosen: Chosen) -> None:
    """For every row of `outputs`.

    `noise` has a normal draw for each mean and a uniform one for each logit, or no columns.
    """
    size = len(head.log_std)
    samples = noise.shape[1] > 0
    for step in range(len(outputs)):
        log_prob = 0.0
        for at in range(size):
            mean, log_std, _ = _gaussian(head, outputs[step], at)
            z = min(max(noise[step, at], -head.noise_limit), head.noise_limit) if samples else 0.0
            chosen.continuous[step, at] = mean + math.exp(log_std) * z
            log_prob -= 0.5 * z * z + log_std + HALF_LOG_TWO_PI
        first = 0
        for branch in range(len(head.branches)):
            choices = head.branches[branch]
            logits = span(outputs[step], head.first_logit + first, choices)
            _log_softmax(logits, span(chosen.mask[step], first, choices))
            best = 0
            best_score = -math.inf
            for at in range(choices):
                score = logits[at]
                if samples:  # Gumbel noise
                    score -= math.log(-math.log(max(noise[step, size + first + at], 1e-20)))
                if score > best_score:
                    best = at
                    best_score = score
            chosen.discrete[step, branch] = best
            log_prob += logits[best]
            first += choices
        chosen.log_prob[step] = log_prob


@entry_point
def log_probs(head: Head, outputs: Floats, chosen: Chosen, result: Floats) -> None:
    """Of the action that was chosen at every row of `outputs`."""
    for step in range(len(outputs)):
        result[step] = measure(head, outputs[step], step, chosen)[0]


@compiled
def measure(head: Head, outputs: Floats, step: int, chosen: Chosen) -> tuple[Any, Any, Any, Any]:
    """The log-probability, the entropy, and the sums of the means and of the log stds.

    The logits are left as log-probabilities, which `differentiate` needs.
    """
    log_prob = 0.0
    entropy = 0.0
    means = 0.0
    log_stds = 0.0
    for at in range(len(head.log_std)):
        mean, log_std, _ = _gaussian(head, outputs, at)
        z = (chosen.continuous[step, at] - mean) * math.exp(-log_std)
        log_prob -= 0.5 * z * z + log_std + HALF_LOG_TWO_PI
        entropy += log_std + 0.5 + HALF_LOG_TWO_PI
        means += mean
        log_stds += log_std
    first = 0
    for branch in range(len(head.branches)):
        choices = head.branches[branch]
        logits = span(outputs, head.first_logit + first, choices)
        _log_softmax(logits, span(chosen.mask[step], first, choices))
        log_prob += logits[chosen.discrete[step, branch]]
        entropy += _entropy(logits)
        first += choices
    return np.float32(log_prob), entropy, means, log_stds  # rounded as the stored one was


@compiled
def _entropy(log_probs: Floats) -> float:
    total = 0.0
    for at in range(len(log_probs)):
        total -= math.exp(log_probs[at]) * log_probs[at]
    return total


@compiled
def differentiate(
    head: Head,
    outputs: Floats,
    step: int,
    chosen: Chosen,
    per_log_prob: float,  # the loss's gradient with respect to it
    per_entropy: tuple[float, float],  # of a continuous action, and of a branch
    deltas: Floats,  # like outputs
    log_std_gradient: Floats,  # added to; empty if the log std is not a weight
) -> None:
    size = len(head.log_std)
    for at in range(size):
        mean, log_std, is_free = _gaussian(head, outputs, at)
        precision = math.exp(-log_std)
        z = (chosen.continuous[step, at] - mean) * precision
        deltas[at] = per_log_prob * z * precision * (1 - mean * mean if head.is_squashed else 1)
        per_log_std = per_log_prob * (z * z - 1) + per_entropy[0] if is_free else 0.0
        if head.first_logit > size:
            deltas[size + at] = per_log_std
        if len(log_std_gradient):
            log_std_gradient[at] += per_log_std
    first = head.first_logit
    for branch in range(len(head.branches)):
        log_probs = span(outputs, first, head.branches[branch])
        entropy = _entropy(log_probs)
        for at in range(len(log_probs)):  # a forbidden choice has p = 0, and so no gradient
            p = math.exp(log_probs[at])
            is_taken = at == chosen.discrete[step, branch]
            of_entropy = -p * (log_probs[at] + entropy)
            deltas[first + at] = per_log_prob * (is_taken - p) + per_entropy[1] * of_entropy
        first += len(log_probs)
