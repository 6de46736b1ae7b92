"""Settings that may be a number, or a schedule that changes over a run."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, SerializeAsAny, TypeAdapter, model_validator

from rl_pipeline.config.base import Count, NonNegative, Number, Positive, Settings


class Schedule(Settings):
    """Linear from start to end; or, with a decay, times that each update with end as a floor."""

    start: NonNegative
    end: NonNegative = 0.0
    decay: Annotated[Positive, Field(lt=1)] | None = None
    updates: Count | None = None  # how long a linear one takes; None: the whole run

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        is_on_the_way = min(self.start, 0) <= self.end <= max(self.start, 0)
        if self.decay is not None and not is_on_the_way:
            raise ValueError("with a decay, end is a floor, and must lie between start and 0")
        if self.decay is not None and self.updates is not None:
            raise ValueError("updates is for a linear schedule, so it cannot go with a decay")
        return self


class SignedSchedule(Schedule):
    """A schedule that may be negative, as a reward's weight may."""

    start: Number
    end: Number = 0.0


class CountSchedule(Schedule):
    """A schedule of a whole number, which is rounded as it goes."""

    start: Count
    end: Count


def _number_or_schedule(number: TypeAdapter[float], kind: type[Schedule], value: Any) -> Any:
    """Chosen by shape, so that a mistake gets one message rather than one for each form."""
    if isinstance(value, Mapping | Schedule):
        return kind.model_validate(value)
    return number.validate_python(value)


def _validator(number: Any, kind: type[Schedule]) -> PlainValidator:
    finite: TypeAdapter[float] = TypeAdapter(number, config={"allow_inf_nan": False})
    return PlainValidator(partial(_number_or_schedule, finite, kind))


Scheduled = SerializeAsAny[Annotated[float | Schedule, _validator(NonNegative, Schedule)]]
Weight = SerializeAsAny[Annotated[float | Schedule, _validator(Number, SignedSchedule)]]
ScheduledCount = SerializeAsAny[Annotated[int | CountSchedule, _validator(Count, CountSchedule)]]


def first_value(setting: float | Schedule) -> float:
    return setting.start if isinstance(setting, Schedule) else setting


def last_count(setting: int | CountSchedule) -> int:
    return setting.end if isinstance(setting, CountSchedule) else setting


def largest_count(setting: int | CountSchedule) -> int:
    return max(setting.start, setting.end) if isinstance(setting, CountSchedule) else setting
