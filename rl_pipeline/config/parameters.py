"""The forms that one of `env.parameters` can take: a number, a sampler or a curriculum."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, SerializeAsAny, TypeAdapter, model_validator

from rl_pipeline.config.base import Fraction, Name, Natural, NonNegative, Number, Settings

Interval = tuple[Number, Number]
_NUMBER: TypeAdapter[float] = TypeAdapter(Number, config={"allow_inf_nan": False})


class Sampler(Settings):
    """A distribution from which a parameter is drawn."""

    uniform: Interval | None = None
    gaussian: tuple[Number, NonNegative] | None = None  # the mean and the std
    ranges: Annotated[list[Interval], Field(min_length=1)] | None = None  # weighted by length

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [self.uniform, self.gaussian, self.ranges].count(None) != 2:
            raise ValueError(
                "should be a number, or have one of uniform, gaussian, ranges, lessons"
            )
        if any(low > high for low, high in self.intervals):
            raise ValueError("an interval should be [low, high]")
        return self

    @property
    def intervals(self) -> list[tuple[float, float]]:
        return [self.uniform] if self.uniform else self.ranges or []


Value = float | Sampler


def _value(given: Any) -> Value:
    if isinstance(given, Mapping | Sampler):
        return Sampler.model_validate(given)
    return _NUMBER.validate_python(given)


class Criterion(Settings):
    """When a lesson ends."""

    score: Number | None = None  # the mean over the latest training episodes must pass this...
    progress: Fraction | None = None  # ...or the share of max_env_step this
    episodes: Natural = 0  # that the lesson lasts at least
    smoothing: bool = False
    reset: bool = False  # end the episodes under way when the next lesson starts
    behavior: Name | None = None  # whose scores and progress count; None: the first policy's

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        if (self.score is None) == (self.progress is None):
            raise ValueError("should have either a score or a progress to pass")
        return self


class Lesson(Settings):
    """One stage of a curriculum."""

    name: Name | None = None
    value: SerializeAsAny[Annotated[Value, PlainValidator(_value)]]
    until: Criterion | None = None


class Course(Settings):
    """The lessons of one parameter, in order."""

    lessons: Annotated[list[Lesson], Field(min_length=1)]

    @model_validator(mode="after")
    def _only_the_last_is_endless(self) -> Self:
        *earlier, last = self.lessons
        if last.until is not None or any(lesson.until is None for lesson in earlier):
            raise ValueError("every lesson but the last needs an `until`, and the last has none")
        return self


def _parameter(given: Any) -> Value | Course:
    if isinstance(given, Mapping):
        given = {key: value for key, value in given.items() if value is not None}
    is_course = isinstance(given, Course) or (isinstance(given, Mapping) and "lessons" in given)
    return Course.model_validate(given) if is_course else _value(given)


Parameter = SerializeAsAny[Annotated[Value | Course, PlainValidator(_parameter)]]


def lessons_of(parameter: Value | Course) -> list[Lesson]:
    return parameter.lessons if isinstance(parameter, Course) else [Lesson(value=parameter)]


def final_values(parameters: Mapping[str, Value | Course]) -> dict[str, Value]:
    """The task itself, which is what every evaluation is on."""
    return {name: lessons_of(parameter)[-1].value for name, parameter in parameters.items()}
