"""The user's own callbacks: functions that are called after each update."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rl_pipeline.config.base import Target
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.targets import build, locate
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.metrics import Meter, evaluation_row
from rl_pipeline.training.callbacks import Callback, Update
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.trainee import Trainee

CUSTOM = "custom/"


@dataclass
class UpdateEvent:
    """What a callback is given after each update, and after the evaluation if one was due."""

    env_steps: int
    metrics: Mapping[str, Any]  # of this update, with the keys of metrics.jsonl
    policy: Policy  # the network in training
    policy_name: str
    _logged: list[tuple[str, float]] = field(default_factory=list, repr=False)
    _is_stopping: bool = field(default=False, repr=False)

    def log(self, values: Mapping[str, Any]) -> None:
        """Add numbers to the run's metrics, as custom/NAME. A row has the mean since the last."""
        for name, value in values.items():
            try:
                self._logged.append((f"{CUSTOM}{name}", float(value)))
            except (TypeError, ValueError, RuntimeError):
                raise UserError(
                    f"A callback can log only numbers, and {name} is {value!r}."
                ) from None

    def stop(self) -> None:
        """End training now. The run finishes as usual, with its final evaluation."""
        self._is_stopping = True


UserCallback = Callable[[UpdateEvent], object]


def build_callbacks(sections: Sequence[Target], given: Sequence[UserCallback]) -> "UserCallbacks":
    """Those that the config names, and then those that were `given` to `train`."""
    callbacks = []
    for section in sections:
        target = locate(section.target, "callbacks")
        is_class = isinstance(target, type)
        callbacks.append(
            build(section, "callbacks") if is_class else partial(target, **section.arguments())
        )
    for callback in (*callbacks, *given):
        if isinstance(callback, type):
            raise UserError(f"callbacks: give an instance of {callback.__name__}, not the class.")
        try:
            inspect.signature(callback).bind(None)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"callbacks: {callback!r} should be callable with one argument, the event: {error}"
            ) from None
    return UserCallbacks([*callbacks, *given])


@dataclass
class UserCallbacks:
    """A run's callbacks. Once one has asked to stop, every policy stops at its next update."""

    callbacks: Sequence[UserCallback]
    is_stopping: bool = False

    def follow(self, trainee: Trainee, log: Callable[[str, float], None]) -> None:
        if self.callbacks:
            trainee.callbacks.append(_Caller(self, trainee, log))


class _Caller(Callback):
    """Calls the user's callbacks for one policy."""

    needs_evaluations_at_once = True  # an event has the policy that was evaluated

    def __init__(
        self, users: UserCallbacks, trainee: Trainee, log: Callable[[str, float], None]
    ) -> None:
        self._users = users
        self._trainee = trainee
        self._log = log
        self._meter = Meter()

    def on_update(self, update: Update) -> None:
        self._meter.add_update(update)

    def should_finish(self, evaluation: Evaluation | None) -> bool:
        if not self._meter.steps:  # as in a resumed run that has only an evaluation to make up
            return self._users.is_stopping
        trainee = self._trainee
        metrics = self._meter.row() | evaluation_row(evaluation)
        self._meter = Meter()
        event = UpdateEvent(trainee.counters.env_steps, metrics, trainee.policy, trainee.name)
        for callback in self._users.callbacks:
            callback(event)
        for name, value in event._logged:
            self._log(name, value)
        self._users.is_stopping |= event._is_stopping
        return self._users.is_stopping
