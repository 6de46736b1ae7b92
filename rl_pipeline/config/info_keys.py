"""The names by which a config refers to what a Gymnasium env says of its steps and episodes."""

from typing import NamedTuple

INFO = "info."  # starts the name of a field or a metric that comes from `info`
SUCCESS_RATE = "success_rate"
OWN_SCORES = ("reward", "length", SUCCESS_RATE)  # that `env.score` can be, besides info.KEY
REDUCTIONS = ("last", "sum", "mean", "max", "min")


class InfoMetric(NamedTuple):
    """One number for each episode, made from an `info` key."""

    key: str
    reduction: str

    @classmethod
    def parse(cls, name: str) -> "InfoMetric":
        """From a name such as x_position, reward_ctrl.sum or info.speed.max."""
        name = name.removeprefix(INFO)
        key, _, ending = name.rpartition(".")
        return cls(key, ending) if key and ending in REDUCTIONS else cls(name, "last")
