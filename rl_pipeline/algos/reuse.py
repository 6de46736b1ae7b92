"""Learning from the latest few rollouts again (generalised PPO; Queeney et al., 2021)."""

import copy
from collections import deque
from collections.abc import Sequence

import numpy as np

from rl_pipeline.backends import autograd
from rl_pipeline.backends.base import Backend
from rl_pipeline.data.links import joined_links
from rl_pipeline.data.rollout import Floats, Rollout, Stream
from rl_pipeline.models.policy import Policy


class RecentRollouts:
    """The rollouts before this one, each with its rewards as they were first worked out."""

    def __init__(self, count: int) -> None:
        self._kept: deque[tuple[Rollout, list[Stream]]] = deque(maxlen=count)

    def add(
        self,
        rollout: Rollout,
        streams: list[Stream],
        policy: Policy,
        backend: Backend | None = None,
    ) -> tuple[Rollout, list[Stream]]:
        """Keep a new rollout, and give it joined with the earlier ones, as if all were new."""
        if not self._kept.maxlen:
            return rollout, streams
        for earlier, _ in self._kept:
            earlier.correct_for_lag(log_probs(policy, earlier, backend))
        parts = [*self._kept, copy.deepcopy((rollout, streams))]
        self._kept.append(parts[-1])
        rollouts, by_rollout = zip(*parts, strict=True)
        whole = Rollout.joined(rollouts, policy.device)
        return whole, list(map(_joined, zip(*by_rollout, strict=True)))


def _joined(streams: Sequence[Stream]) -> Stream:
    reward = np.concatenate([each.reward for each in streams])
    return streams[0]._replace(reward=reward, next_row=joined_links([s.next_row for s in streams]))


def log_probs(policy: Policy, rollout: Rollout, backend: Backend | None = None) -> Floats:
    """[N] of the actions in its complete steps, from the policy's backend or else from PyTorch."""
    unused = np.zeros(rollout.size, np.float32)
    batch = rollout.batch(policy, 0, 0, value=unused, shares_observations=True)
    result = backend.log_probs(batch) if backend else autograd.log_probs(policy, batch)
    return result.cpu().numpy()
