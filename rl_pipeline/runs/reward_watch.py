"""Noticing a reward that gives nothing to learn from."""

from rl_pipeline.data.rollout import Rollout
from rl_pipeline.training.collector import Collected

PATIENCE = 20_000  # env steps


class RewardWatch:
    """A check for a reward that is always the same.

    A constant reward still teaches if episodes differ in length, as in CartPole.
    """

    def __init__(self, is_needed: bool = True) -> None:
        """It is not needed where something else teaches, such as curiosity or cloning."""
        self._rewards: set[float] = set()
        self._scores: set[float] = set()
        self._steps = 0
        self._settled = not is_needed

    def add(self, collected: Collected) -> None:
        rollout = collected.experience
        self._settled |= not isinstance(rollout, Rollout)
        if not self._settled:
            rewards = rollout["reward"][rollout.complete_rows()]
            self._rewards |= {float(rewards.min()), float(rewards.max())}
            self._scores |= {outcome.score for outcome in collected.outcomes}
            self._steps += rollout.steps

    def warning(self, is_last: bool) -> str | None:
        """A warning, once at most."""
        if self._settled or not self._steps:
            return None
        varies = len(self._rewards) > 1 or (self._rewards != {0.0} and len(self._scores) > 1)
        self._settled = varies or is_last or self._steps >= PATIENCE
        if varies or not self._settled:
            return None
        return (
            f"The reward never varies: it was {min(self._rewards):g} on all {self._steps:,} steps"
            " so far, which gives nothing to learn from. Check the env's reward and reward.weights."
        )
