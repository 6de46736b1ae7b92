"""Two ways to keep noise out of the advantages: a critic at the right level, and a steady scale."""

import numpy as np
from torch import Tensor

from rl_pipeline.algos.losses import SMALLEST_STD
from rl_pipeline.backends.peers import Peers
from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Floats, Rows, Stream
from rl_pipeline.utils.state import Stateful

PEAK_DECAY = 0.98  # in each update


def value_offset(stream: Stream, value: Floats, steps: Rows, peers: Peers) -> float:
    """What to add to every value [rows], for the TD errors of these steps to average zero.

    Where nothing ends, most of a value is a constant: the mean reward over (1 - discount).
    Bootstrapping takes many updates to learn it, and bends the rest of the critic meanwhile. A true
    ending pins the values down by itself, so with one of those the offset is 0.
    """
    next_row = stream.next_row[steps]
    discount = stream.discount_factor
    error = stream.reward[steps] + discount * value[next_row] - value[steps]
    errors, have_endings = zip(*peers.gather((error, NO_ROW in next_row)), strict=True)
    if discount == 1 or any(have_endings):
        return 0.0
    return float(np.concatenate(errors).mean() / (1 - discount))


class PeakScaler(Stateful):
    """Centres advantages, and divides them by the largest std that they have lately had.

    Once a policy is stuck, its advantages are only the critic's small errors. Divided by their own
    std, those would drown the entropy bonus, which is the policy's way out.
    """

    saved = ("peak",)

    def __init__(self) -> None:
        self.peak = 0.0

    def decay(self) -> None:
        self.peak *= PEAK_DECAY

    def scale(self, advantage: Tensor, whole: Tensor | None = None) -> Tensor:
        """As `losses.standardise`."""
        whole = advantage if whole is None else whole
        if len(whole) < 2:
            return advantage
        self.peak = max(self.peak, whole.std().item(), SMALLEST_STD)
        return (advantage - whole.mean()) / self.peak
