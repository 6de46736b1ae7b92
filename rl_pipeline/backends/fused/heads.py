"""From one row of the actor's outputs to an action, or to its log-probability and gradient.

The row holds means, then state-dependent log stds if there are any, and then logits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.backends.fused.layers import Floats, Integers, compiled
from rl_pipeline.models.distribution import FORBIDDEN, HALF_LOG_TWO_PI

Mask = NDArray[np.bool_]


class Head(NamedTuple):
    """How the actor's outputs become a distribution over actions."""

    log_std: Floats  # [size]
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
def _gaussian(head: Head, outputs: Floats, row: int, at: int) -> tuple[Any, Any, Any]:
    """The mean, the log std, and whether that is within its bounds."""
    size = len(head.log_std)
    mean = outputs[row, at]
    free = head.log_std[at]
    if head.first_logit > size:
        free += outputs[row, size + at]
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


@compiled
def choose(head: Head, outputs: Floats, rows: Integers, noise: Floats, chosen: Chosen) -> None:
    """`noise` has a normal draw for each mean and a uniform one for each logit, or no columns."""
    size = len(head.log_std)
    samples = noise.shape[1] > 0
    for index, row in enumerate(rows):
        log_prob = 0.0
        for at in range(size):
            mean, log_std, _ = _gaussian(head, outputs, index, at)
            z = min(max(noise[row, at], -head.noise_limit), head.noise_limit) if samples else 0.0
            chosen.continuous[row, at] = mean + math.exp(log_std) * z
            log_prob -= 0.5 * z * z + log_std + HALF_LOG_TWO_PI
        first = 0
        for branch, choices in enumerate(head.branches):
            logits = outputs[index, head.first_logit + first : head.first_logit + first + choices]
            _log_softmax(logits, chosen.mask[row, first : first + choices])
            best = 0
            best_score = -math.inf
            for at in range(choices):
                score = logits[at]
                if samples:  # Gumbel noise
                    score -= math.log(-math.log(max(noise[row, size + first + at], 1e-20)))
                if score > best_score:
                    best = at
                    best_score = score
            chosen.discrete[row, branch] = best
            log_prob += logits[best]
            first += choices
        chosen.log_prob[row] = log_prob


@compiled
def measure(head: Head, outputs: Floats, rows: Integers, chosen: Chosen) -> Floats:
    """[rows, 4]: log-probability, entropy, and the sums of the means and of the log stds.

    The logits are left as log-probabilities, which `differentiate` needs.
    """
    measured = np.zeros((len(rows), 4), np.float32)
    for index, row in enumerate(rows):
        log_prob = 0.0
        entropy = 0.0
        for at in range(len(head.log_std)):
            mean, log_std, _ = _gaussian(head, outputs, index, at)
            z = (chosen.continuous[row, at] - mean) * math.exp(-log_std)
            log_prob -= 0.5 * z * z + log_std + HALF_LOG_TWO_PI
            entropy += log_std + 0.5 + HALF_LOG_TWO_PI
            measured[index, 2] += mean
            measured[index, 3] += log_std
        first = 0
        for branch, choices in enumerate(head.branches):
            logits = outputs[index, head.first_logit + first : head.first_logit + first + choices]
            _log_softmax(logits, chosen.mask[row, first : first + choices])
            log_prob += logits[chosen.discrete[row, branch]]
            entropy += _entropy(logits)
            first += choices
        measured[index, 0], measured[index, 1] = log_prob, entropy
    return measured


@compiled
def _entropy(log_probs: Floats) -> float:
    total = 0.0
    for log_prob in log_probs:
        total -= math.exp(log_prob) * log_prob
    return total


@compiled
def differentiate(
    head: Head,
    outputs: Floats,
    rows: Integers,
    chosen: Chosen,
    per_log_prob: Floats,  # [rows] the loss's gradient with respect to each
    per_entropy: tuple[float, float],  # of a continuous action, and of a branch
    deltas: Floats,  # like outputs
    log_std_gradient: Floats,  # added to; empty if the log std is not a weight
) -> None:
    size = len(head.log_std)
    for index, row in enumerate(rows):
        pull = per_log_prob[index]
        for at in range(size):
            mean, log_std, is_free = _gaussian(head, outputs, index, at)
            precision = math.exp(-log_std)
            z = (chosen.continuous[row, at] - mean) * precision
            deltas[index, at] = pull * z * precision * (1 - mean**2 if head.is_squashed else 1)
            per_log_std = pull * (z * z - 1) + per_entropy[0] if is_free else 0.0
            if head.first_logit > size:
                deltas[index, size + at] = per_log_std
            if len(log_std_gradient):
                log_std_gradient[at] += per_log_std
        first = head.first_logit
        for branch, choices in enumerate(head.branches):
            log_probs = outputs[index, first : first + choices]
            entropy = _entropy(log_probs)
            for at in range(choices):  # a forbidden choice has p = 0, and so no gradient
                p = math.exp(log_probs[at])
                is_taken = at == chosen.discrete[row, branch]
                of_entropy = -p * (log_probs[at] + entropy)
                deltas[index, first + at] = pull * (is_taken - p) + per_entropy[1] * of_entropy
            first += choices
