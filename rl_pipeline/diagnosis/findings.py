"""A finding, and the wording that findings share."""

from collections.abc import Sequence
from typing import NamedTuple, Self

MOST_LISTED = 8


class Finding(NamedTuple):
    """One reason why an agent may not learn. The fields are keys of summary.json."""

    kind: str  # one of FINDING_KINDS
    where: str  # the sensor, reward term, action, level or key
    evidence: str
    advice: str

    @property
    def identity(self) -> tuple[str, str]:
        """A finding is said only once, though its figures change."""
        return self.kind, self.where

    def of_policy(self, name: str) -> Self:
        """As it is told among several policies. An only policy has the name ""."""
        return self._replace(where=f"{name}: {self.where}") if name else self


def number(value: float) -> str:
    """To three significant figures, with no exponent unless it is extreme."""
    if 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"  # the sum turns -0 into 0


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def listed(items: Sequence[object]) -> str:
    """As in "0, 4 and 7". A long list is cut short."""
    words = [str(each) for each in items[:MOST_LISTED]]
    if len(items) > MOST_LISTED:
        words.append(f"{len(items) - MOST_LISTED:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
