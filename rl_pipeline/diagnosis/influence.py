"""Testing what bears on the reward, by regressions on a run's first steps.

The policy is then still close to random, so whatever goes with its actions is caused by them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.data.links import returns_so_far
from rl_pipeline.diagnosis.play import Steps

RANDOM_FEATURES = 128
COLUMNS_AT_ONCE = 32  # of the observation; all at once would take hundreds of megabytes
RIDGE = 1e-3  # for each step, on features whose std is about 1
# In standard errors. Each is the largest of many, so chance alone often reaches 4.
CLEAR_EFFECT = 5.0
CLEAR_PREDICTION = 3.0

Matrix = NDArray[np.float64]


class Influence(NamedTuple):
    """What was found to depend on what."""

    steps: int
    reward_changes: int  # steps whose reward differs from the one before, or else endings
    actions_move_reward: bool
    actions_move_observation: bool
    observation_predicts_reward: bool
    memory_would_help: bool  # the right action depends on something that was seen earlier
    return_predictability: float  # the share of the return's variance, on held-out steps

    @property
    def has_signal(self) -> bool:
        is_indirect = self.actions_move_observation and self.observation_predicts_reward
        return self.actions_move_reward or is_indirect


class Regression:
    """Ridge regression of any targets on one matrix of features, whose first is a constant."""

    def __init__(self, features: Matrix) -> None:
        penalty = RIDGE * len(features) * np.eye(features.shape[1])
        penalty[0, 0] = 0
        self._features = features
        self._gram = features.T @ features + penalty

    def fit(self, targets: Matrix) -> Matrix:
        """Gives the weights."""
        return np.asarray(np.linalg.solve(self._gram, self._features.T @ targets), float)

    def residuals(self, targets: Matrix) -> Matrix:
        return targets - self._features @ self.fit(targets)


def measure_influence(
    steps: Steps, inputs: NDArray[np.float32], branches: tuple[int, ...], discount: float
) -> Influence:
    """`inputs` [N, size] is what the policy saw in the N steps."""
    order, goes_on = steps.by_agent()
    steps = steps.where(order)
    seen = _standardised(inputs[order]).clip(-5, 5)
    features = _features(seen)
    regression = Regression(features)

    returns = _returns(steps, ~goes_on, discount)
    # Where every step pays the same, it is an episode's ending that makes the difference.
    reward = steps.reward if np.ptp(steps.reward) else steps.reward * steps.is_terminal
    payoffs = _standardised(np.column_stack([reward, returns, steps.is_terminal]))
    choices = [np.eye(size)[steps.discrete[:, i]] for i, size in enumerate(branches)]
    pushes = steps.continuous.clip(-1, 1)
    actions = regression.residuals(np.column_stack([pushes, pushes**2, *choices]))
    surprises = regression.residuals(payoffs)

    # The right action depends on what is seen, so its effect is looked for beside each feature.
    credits = [actions * surprise[:, np.newaxis] for surprise in surprises.T]
    on_reward = _largest_effect(np.column_stack(credits), features)
    on_observation = 0.0
    of_past = 0.0
    for start in range(0, seen.shape[1], COLUMNS_AT_ONCE):
        some = seen[:, start : start + COLUMNS_AT_ONCE]
        change = (np.roll(some, -1, axis=0) - some) * goes_on[:, np.newaxis]
        moves = regression.residuals(np.column_stack([change, np.abs(change)]))
        on_observation = max(on_observation, _largest_effect(actions, moves))
        for back in (1, 2, np.inf):
            of_past = max(of_past, _largest_effect(credits[0], _earlier(some, steps.age, back)))
    of_reward, of_return, _ = _held_out_correlations(features, payoffs)
    return Influence(
        steps.size,
        int(np.count_nonzero(np.diff(reward))),
        on_reward > CLEAR_EFFECT,
        on_observation > CLEAR_EFFECT,
        bool(of_reward * np.sqrt(steps.size) > CLEAR_PREDICTION),
        of_past > CLEAR_EFFECT,
        float(max(of_return, 0) ** 2),
    )


def _returns(steps: Steps, is_last: NDArray[np.bool_], discount: float) -> NDArray[np.float32]:
    """[N] the discounted reward to come, which is the reward so far with time reversed."""
    backwards = steps.where(np.arange(steps.size)[::-1])
    running = np.zeros(steps.agent.max() + 1)
    is_first = is_last[::-1].copy()
    return returns_so_far(backwards.reward, backwards.agent, is_first, running, discount)[::-1]


def _earlier(seen: Matrix, age: NDArray[np.float32], back: float) -> Matrix:
    """What was seen that many steps before, or else at the start of the episode."""
    rows = np.arange(len(seen)) - np.minimum(age - 1, back).astype(np.int64)
    return seen[rows.clip(min=0)]


def _standardised(columns: NDArray[np.floating]) -> Matrix:
    """A constant column becomes zeros."""
    centred = columns - columns.mean(axis=0, dtype=np.float64)
    std = centred.std(axis=0)
    return centred / np.where(np.ptp(columns, axis=0) > 0, std, np.inf)


def _features(seen: Matrix) -> Matrix:
    """A constant, the inputs, and a layer of random rectifiers for what is not linear in them."""
    random = np.random.default_rng(0)
    weights = random.normal(size=(seen.shape[1], RANDOM_FEATURES)) / np.sqrt(seen.shape[1])
    hidden = np.maximum(seen @ weights + random.normal(size=RANDOM_FEATURES), 0)
    return np.column_stack([np.ones(len(seen)), seen, hidden - hidden.mean(axis=0)])


def _largest_effect(causes: Matrix, effects: Matrix) -> float:
    """Over all pairs of columns: the sum of their products, in standard errors of that sum."""
    errors = np.sqrt(np.square(causes).T @ np.square(effects))
    return float((np.abs(causes.T @ effects) / (errors + 1e-6)).max(initial=0))


def _held_out_correlations(features: Matrix, targets: Matrix) -> Matrix:
    """For each target, with its predictions: each half of the steps predicts the other."""
    halves = (slice(len(features) // 2), slice(len(features) // 2, None))
    correlations = []
    for fitted, held_out in (halves, halves[::-1]):
        predicted = features[held_out] @ Regression(features[fitted]).fit(targets[fitted])
        products = _standardised(predicted) * _standardised(targets[held_out])
        correlations.append(products.mean(axis=0))
    return np.mean(correlations, axis=0)
