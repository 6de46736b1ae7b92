"""The type and range of every key under `reward`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, SerializeAsAny, field_validator

from rl_pipeline.config.base import BuiltIn, Name, Number, Target
from rl_pipeline.config.info_keys import INFO
from rl_pipeline.config.schedules import Weight
from rl_pipeline.config.signal_schema import GAIL, RND, Curiosity, SignalSettings

FIELD_TERM = "rl_pipeline.FieldTerm"

Listed = BeforeValidator(lambda given: given if isinstance(given, list | str) else [given])


class FieldTermSettings(BuiltIn):
    """A section of `reward.terms` that names no class. conf/reward/custom.yaml explains it."""

    target: Name = Field(FIELD_TERM, alias="_target_")
    field: Name
    index: Annotated[list[int], Listed, Field(min_length=1)] | None = None
    minus: Annotated[list[Number] | Name, Listed] | None = None
    measure: Literal["sum", "abs", "square", "norm"] = "sum"
    kind: Literal["value", "change", "potential"] = "value"


def _term(given: Any) -> Target:
    is_ours = isinstance(given, Mapping) and given.get("_target_", FIELD_TERM) == FIELD_TERM
    return (FieldTermSettings if is_ours else Target).model_validate(given)


class RewardSettings(BuiltIn):
    """The keys of the `reward` group."""

    default_files = ("reward/custom",)
    weights: dict[str, Weight]
    terms: dict[str, SerializeAsAny[Annotated[Target, PlainValidator(_term)]]]
    clip_bounds: tuple[Number | None, Number | None]
    curiosity: Curiosity
    rnd: RND
    gail: GAIL

    @field_validator("weights", mode="before")
    @classmethod
    def _info_may_be_nested(cls, weights: Any) -> Any:
        """As it is in a YAML file. On the command line, info.KEY is one name."""
        if not (isinstance(weights, Mapping) and _is_section(weights.get("info"))):
            return weights
        others = {name: weight for name, weight in weights.items() if name != "info"}
        return _flat_weights(weights["info"], INFO) | others

    @property
    def signals(self) -> dict[str, SignalSettings]:
        """The learnt ones that have any strength."""
        listed = (self.curiosity, self.rnd, self.gail)
        return {each.name: each for each in listed if each is not None and each.strength}


def _is_section(weight: Any) -> bool:
    """As opposed to a number or a schedule."""
    return isinstance(weight, Mapping) and "start" not in weight


def _flat_weights(section: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, each in section.items():
        flat |= (
            _flat_weights(each, f"{prefix}{name}.") if _is_section(each) else {prefix + name: each}
        )
    return flat
