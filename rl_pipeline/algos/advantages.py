"""Two ways to keep noise out of the advantages: a critic at the right level, and a steady scale."""

from torch import Tensor

from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Floats, Rows, Stream
from rl_pipeline.utils.state import Stateful

PEAK_DECAY = 0.98  # in each update
SMALLEST_STD = 1e-8


def value_offset(stream: Stream, value: Floats, steps: Rows) -> float:
    """What to add to every value [rows], for the TD errors of these steps to average zero.

    Where nothing ends, most of a value is a constant: the mean reward over (1 - discount).
    Bootstrapping takes many updates to learn it, and bends the rest of the critic meanwhile. A true
    ending pins the values down by itself, so with one of those the offset is 0.
    """
    next_row = stream.next_row[steps]
    discount = stream.discount_factor
    if discount == 1 or NO_ROW in next_row:
        return 0.0
    error = stream.reward[steps] + discount * value[next_row] - value[steps]
    return float(error.mean() / (1 - discount))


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

    def scale(self, advantage: Tensor) -> Tensor:
        """As [N]. A single step has no spread, and is left as it is."""
        if len(advantage) < 2:
            return advantage
        self.peak = max(self.peak, advantage.std().item(), SMALLEST_STD)
        return (advantage - advantage.mean()) / self.peak
