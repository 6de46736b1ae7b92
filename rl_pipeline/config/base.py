"""The building blocks of the schema: value types, and sections that know their defaults."""

import contextlib
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Annotated, Any, ClassVar

from omegaconf import MISSING
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rl_pipeline.config.files import CONF_DIR, parse_yaml, read_text
from rl_pipeline.config.literals import as_lists, to_plain, to_python
from rl_pipeline.config.nested import merge

IN_WANDB = "wandb:"  # starts the name of runs or an artifact on the W&B server


def _as_number(value: Any) -> Any:
    """Let "1e6" be a number, and keep `true` from passing as 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        with contextlib.suppress(ValueError):  # pydantic reports the text itself
            return float(value)
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def switched(given: Any) -> Any:
    """For an optional section: true stands for its defaults, and false for none."""
    return ({} if given else None) if isinstance(given, bool) else given


def absolute(path: str) -> str:
    """A saved run must find its files from any working folder."""
    return str(Path(path).expanduser().absolute())


def absolute_run(run: str) -> str:
    return run if run.startswith(IN_WANDB) else absolute(run)


Natural = Annotated[int, Field(ge=0), BeforeValidator(_as_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_as_number)]
Number = Annotated[float, BeforeValidator(_as_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_as_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_as_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_as_number)]
Name = Annotated[str, Field(min_length=1)]
AbsolutePath = Annotated[Name, AfterValidator(absolute)]
RunReference = Annotated[Name, AfterValidator(absolute_run)]  # a folder, a file or a W&B artifact
Names = Annotated[list[Name], BeforeValidator(_as_list)]
FreeForm = Annotated[dict[str, Any], BeforeValidator(to_plain)]  # values for the user's own code


@cache
def _bundled_values(file: str) -> dict[str, Any]:
    path = CONF_DIR / f"{file}.yaml"
    content = parse_yaml(read_text(path), path)
    values = content.get(file.partition("/")[0], content)  # env files nest their values under `env`
    return {
        key: value
        for key, value in values.items()
        if key not in ("defaults", "hydra") and value != MISSING
    }


class Settings(BaseModel):
    """A section of the config. Types and ranges are here; values and meanings are in conf/."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        ser_json_inf_nan="constants",
    )
    # Files in conf/ that supply whatever is left out, as in a user's file or an older run's.
    default_files: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        named = {
            key: as_lists(value) if key in cls.model_fields else to_plain(value)
            for key, value in given.items()
            if not (isinstance(value, str) and value == MISSING)
        }
        return cls.complete(merge(cls.defaults(), named))

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return reduce(merge, map(_bundled_values, cls.default_files), {})

    @classmethod
    def complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Settle the keys whose values follow from others."""
        return values


class Target(Settings):
    """A section that builds an object: `_target_` names a class, and the rest are its settings."""

    model_config = ConfigDict(extra="allow")
    target: Name = Field(alias="_target_")

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_name(cls, given: Any) -> Any:
        return {"_target_": given} if isinstance(given, str) else given

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for the class."""
        return to_python(self.model_dump(by_alias=True, exclude={"target"}))


def _as_sections(given: Any) -> Any:
    return [given] if isinstance(given, str | Mapping) else given or []


Targets = Annotated[list[Target], BeforeValidator(_as_sections)]


class BuiltIn(Target):
    """The settings of one of our own classes, every key of which is known."""

    model_config = ConfigDict(extra="forbid")
