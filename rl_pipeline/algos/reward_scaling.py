"""Keeping returns near unit size, whatever the env's units."""

import numpy as np
import torch
from numpy.typing import NDArray

from rl_pipeline.backends.peers import ALONE, Peers
from rl_pipeline.data.links import returns_so_far
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.utils.state import Stateful

LIMIT = 10.0


class RewardScaler(Stateful):
    """Divides rewards by the running std of the discounted return.

    The mean is left in: shifting rewards would change what ending an episode is worth.
    """

    saved = ("_returns", "_running")

    def __init__(self, discount_factor: float) -> None:
        self._discount_factor = discount_factor
        self._returns = Normaliser((), min_std=1e-4)
        self._running = AgentTable(np.float64)

    def scale(
        self, rollout: Rollout, reward: NDArray[np.float32], peers: Peers = ALONE
    ) -> NDArray[np.float32]:
        """Take in a new rollout's rewards [rows], and give them scaled."""
        rows = rollout.complete_rows()
        self._running.make_room(rollout["agent"])
        returns = returns_so_far(
            reward[rows],
            rollout["agent"][rows],
            rollout["is_first"][rows],
            self._running.values,
            self._discount_factor,
        )
        self._returns.update(peers.join(torch.from_numpy(returns)))
        return (reward / self._returns.std.item()).clip(-LIMIT, LIMIT)
