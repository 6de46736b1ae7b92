"""The keys of the learnt reward signals, and of cloning beside play."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from rl_pipeline.config.base import (
    AbsolutePath,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Settings,
    switched,
)
from rl_pipeline.config.limits import MOST_LAYERS
from rl_pipeline.config.model_schema import VisualEncoder

SIGNAL_NAMES = ("curiosity", "rnd", "gail")
DEMO_KEYS = ("algo.demos", "reward.gail.demos", "cloning.demos")


class SignalSettings(Settings):
    """The keys that every signal has. Their defaults are in the `reward` option of its name."""

    name: ClassVar[str]
    strength: NonNegative
    balanced: bool
    episodic: bool
    discount_factor: Fraction
    learning_rate: NonNegative
    epoch_per_collect: Count | None
    batch_size: Count | None
    encoder_hidden_size_list: Annotated[list[Count], Field(min_length=1, max_length=MOST_LAYERS)]
    obs_scaling: Literal["span", "std", "none"]
    vis_encode_type: VisualEncoder | None

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return super().defaults()[cls.name]


class CuriositySettings(SignalSettings):
    """The keys of `reward.curiosity`."""

    name = "curiosity"
    default_files = ("reward/curiosity",)
    forward_trains_features: bool
    per_action: bool
    cap: Positive | None


class RNDSettings(SignalSettings):
    """The keys of `reward.rnd`."""

    name = "rnd"
    default_files = ("reward/rnd",)


class GAILSettings(SignalSettings):
    """The keys of `reward.gail`."""

    name = "gail"
    default_files = ("reward/gail",)
    demos: AbsolutePath
    use_actions: bool
    use_vail: bool
    penalty_weight: NonNegative
    penalty: Literal["flat_logit", "unit_slope"]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {key: value for key, value in super().defaults().items() if key != "demos"}


class CoCloningSettings(Settings):
    """The keys of `cloning`."""

    default_files = ("cloning",)
    demos: AbsolutePath
    strength: NonNegative
    steps: Natural | None
    epoch_per_collect: Count | None
    batch_size: Count | None
    samples_per_update: Count | None


Curiosity = Annotated[CuriositySettings | None, BeforeValidator(switched)]
RND = Annotated[RNDSettings | None, BeforeValidator(switched)]
GAIL = Annotated[GAILSettings | None, BeforeValidator(switched)]
Cloning = Annotated[CoCloningSettings | None, BeforeValidator(switched)]
