"""ML-Agents' `environment_parameters` as our `env.parameters`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from rl_pipeline.config.base import Number
from rl_pipeline.config.env_schema import without_team
from rl_pipeline.config.errors import UserError
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.mlagents.trainer_schema import (
    LenientSection,
    Natural,
    Section,
    Text,
    checked,
)


class SamplerParameters(Section):
    value: Number = 0.0
    min_value: Number = 0.0
    max_value: Number = 1.0
    mean: Number = 1.0
    st_dev: Number = 1.0
    intervals: list[list[Number]] = Field(default_factory=lambda: [[0.0, 1.0]])
    seed: int = -1


class Sampler(LenientSection):
    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: SamplerParameters = SamplerParameters()


class Criteria(LenientSection):
    behavior: Text
    measure: Literal["reward", "progress"] = "reward"
    threshold: Number = 0.0
    min_lesson_length: Natural = 0
    signal_smoothing: bool = True
    require_reset: bool = False


class Lesson(Section):
    name: Text | None = None
    value: Any
    completion_criteria: Criteria | None = None


class Curriculum(Section):
    curriculum: list[Lesson] = Field(min_length=1)


def convert_parameters(
    parameters: Mapping[str, Any], behavior: str | None, result: Conversion
) -> dict[str, Any]:
    converted = {}
    for name, given in parameters.items():
        key = f"environment_parameters.{name}"
        if not (isinstance(given, Mapping) and "curriculum" in given):
            converted[name] = _value(given, key, result)
            continue
        *earlier, last = checked(Curriculum, given, key).curriculum
        lessons = [_lesson(lesson, key, result) for lesson in (*earlier, last)]
        for lesson, ours in zip(earlier, lessons, strict=False):
            if lesson.completion_criteria is None:
                raise UserError(f"{key}: every lesson but the last needs completion_criteria.")
            ours["until"] = _until(lesson.completion_criteria)
            if behavior is None:  # so all are trained
                ours["until"]["behavior"] = lesson.completion_criteria.behavior
            elif without_team(behavior) != lesson.completion_criteria.behavior:
                result.unsupported[key] = (
                    f"lessons that follow {lesson.completion_criteria.behavior}, which is not the"
                    " behaviour being trained; without that, they follow the one that is"
                )
        converted[name] = {"lessons": lessons}
    return converted


def _lesson(lesson: Lesson, key: str, result: Conversion) -> dict[str, Any]:
    result.note_strays(lesson.stray_keys(f"{key}."))
    return {"name": lesson.name or None, "value": _value(lesson.value, key, result)}


def _until(criteria: Criteria) -> dict[str, Any]:
    return {
        "score" if criteria.measure == "reward" else "progress": criteria.threshold,
        "episodes": criteria.min_lesson_length,
        "smoothing": criteria.signal_smoothing,
        "reset": criteria.require_reset,
    }


def _value(given: Any, key: str, result: Conversion) -> Any:
    if not isinstance(given, Mapping):
        return float(given) if isinstance(given, bool) else given
    sampler = checked(Sampler, given, key)
    result.note_strays(sampler.stray_keys(f"{key}."))
    inner = sampler.sampler_parameters
    return {
        "constant": inner.value,
        "uniform": {"uniform": [inner.min_value, inner.max_value]},
        "gaussian": {"gaussian": [inner.mean, inner.st_dev]},
        "multirangeuniform": {"ranges": inner.intervals},
    }[sampler.sampler_type]
