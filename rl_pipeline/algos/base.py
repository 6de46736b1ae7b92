"""What the training loop asks of an algorithm, and the optional things that it may offer."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from rl_pipeline.algos.schedules import Progress
from rl_pipeline.data.replay import ReplayBuffer
from rl_pipeline.data.rollout import Bootstrap, Rollout


class Algorithm(Protocol):
    """A way to update a policy. Its constructor is given `policy`, and a random `generator`."""

    n_sample: int  # the steps it wants in each rollout

    def update(self, rollout: Any, progress: Progress, /) -> Mapping[str, float]:
        """Update the policy in place from a Rollout, and return metrics to log."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python values only."""

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


@runtime_checkable
class ChoosesBootstrap(Protocol):
    """An algorithm that says after which endings a value stands in for the future."""

    bootstrap: Bootstrap


@runtime_checkable
class ChoosesRollout(Protocol):
    """An algorithm that needs more to be recorded than a plain `Rollout` holds."""

    rollout_class: type[Rollout]


class EarlyEnd(NamedTuple):
    """A rollout ends short of `n_sample` once it has this many steps, over this many of the env."""

    steps: int
    env_calls: int


@runtime_checkable
class EndsRolloutsEarly(Protocol):
    """An algorithm that wants some of its rollouts to be shorter than `n_sample`."""

    def early_end(self, progress: Progress) -> EarlyEnd | None:
        """For the next rollout."""


@runtime_checkable
class HasReplayBuffer(Protocol):
    """An algorithm whose past steps are too many for its `state_dict`, so are saved beside it."""

    replay: ReplayBuffer
    saves_replay: bool


@runtime_checkable
class HasHeldOutLoss(Protocol):
    """An algorithm that learns from demonstrations, and can be judged without playing."""

    held_out_loss: float | None  # its latest loss on the pairs that it is never shown
