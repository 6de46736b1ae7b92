"""The type and range of every key. conf/ gives each one's default and meaning."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainValidator,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rl_pipeline.config.base import (
    AbsolutePath,
    BuiltIn,
    Count,
    Fraction,
    Name,
    Names,
    Natural,
    NonNegative,
    Number,
    Positive,
    Settings,
    Target,
)
from rl_pipeline.config.env_schema import EnvSettings, GymSettings, RaceSettings, UnitySettings

GROUPS = ("env", "algo", "model", "reward")


class Schedule(Settings):
    """Linear from start to end; or, with a decay, times that each update with end as a floor."""

    start: NonNegative
    end: NonNegative = 0.0
    decay: Annotated[Positive, Field(lt=1)] | None = None

    @model_validator(mode="after")
    def _floor_is_below_start(self) -> Self:
        if self.decay is not None and self.end > self.start:
            raise ValueError("with a decay, end is a floor and cannot be above start")
        return self


_NON_NEGATIVE: TypeAdapter[float] = TypeAdapter(NonNegative, config={"allow_inf_nan": False})


def _number_or_schedule(value: Any) -> float | Schedule:
    """Chosen by shape, so that a mistake gets one message rather than one for each form."""
    if isinstance(value, Mapping | Schedule):
        return Schedule.model_validate(value)
    return _NON_NEGATIVE.validate_python(value)


Scheduled = SerializeAsAny[Annotated[float | Schedule, PlainValidator(_number_or_schedule)]]


class CollectSettings(Settings):
    n_sample: Count
    discount_factor: Fraction
    gae_lambda: Fraction
    reward_scaling: bool


class LearnSettings(Settings):
    batch_size: Count | None
    optimizer: Literal["adam", "rmsprop"]
    learning_rate: Scheduled
    value_weight: NonNegative
    entropy_weight: Scheduled
    adv_norm: Literal["none", "minibatch", "rollout"]
    value_norm: bool
    grad_clip_value: Positive | None


class PPOLearnSettings(LearnSettings):
    epoch_per_collect: Count
    clip_ratio: Scheduled
    value_clip: Positive | None
    recompute_adv: bool
    target_kl: Positive | None

    @field_validator("clip_ratio")
    @classmethod
    def _leaves_room_to_learn(cls, clip_ratio: float | Schedule) -> float | Schedule:
        if clip_ratio == 0:
            raise ValueError("should be greater than 0")
        return clip_ratio


class A2CSettings(BuiltIn):
    default_files = ("algo/a2c",)
    collect: CollectSettings
    learn: LearnSettings


class PPOSettings(BuiltIn):
    default_files = ("algo/ppo",)
    collect: CollectSettings
    learn: PPOLearnSettings


class ModelSettings(BuiltIn):
    default_files = ("model/mlp",)
    action_kind: Literal["any", "gaussian", "categorical"]
    obs_norm: bool
    encoder: Target | None
    encoder_hidden_size_list: list[Count]
    share_encoder: bool
    activation: Literal["tanh", "relu", "elu", "silu"]
    actor_head_layer_num: Natural
    actor_head_hidden_size: Count
    critic_head_layer_num: Natural
    critic_head_hidden_size: Count
    sigma_type: Literal["fixed", "independent", "conditioned"]
    initial_log_std: Number
    log_std_bounds: tuple[Number, Number]

    @model_validator(mode="after")
    def _log_std_starts_within_bounds(self) -> Self:
        low, high = self.log_std_bounds
        if not low <= self.initial_log_std <= high:
            raise ValueError(
                f"initial_log_std ({self.initial_log_std}) is outside"
                f" log_std_bounds [{low}, {high}]"
            )
        return self


class RewardSettings(BuiltIn):
    default_files = ("reward/custom",)
    weights: dict[str, Number]
    terms: dict[str, Target]


BUILT_IN_SETTINGS: dict[str, dict[str, type[Target]]] = {
    "env": {
        "rl_pipeline.GymEnv": GymSettings,
        "rl_pipeline.RaceEnv": RaceSettings,
        "rl_pipeline.UnityEnv": UnitySettings,
    },
    "algo": {"rl_pipeline.PPO": PPOSettings, "rl_pipeline.A2C": A2CSettings},
    "model": {"rl_pipeline.Policy": ModelSettings},
    "reward": {"rl_pipeline.WeightedReward": RewardSettings},
}


def settings_type(group: str, section: Any) -> type[Target]:
    """The schema for one group's section, which depends on its `_target_`."""
    target = section.get("_target_") if isinstance(section, Mapping) else None
    return BUILT_IN_SETTINGS[group].get(str(target), EnvSettings if group == "env" else Target)


class EvalSettings(Settings):
    every_env_steps: Natural | None
    deterministic: bool
    max_episode_steps: Count


class CheckpointSettings(Settings):
    every_env_steps: Natural | None


class LogSettings(Settings):
    every_env_steps: Natural | None
    film: bool


class WandbSettings(Settings):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: Name | None
    entity: Name | None
    group: Name | None
    tags: Names


class Config(Settings):
    default_files = ("config",)
    exp_name: Name | None
    seed: Natural
    max_env_step: Count
    device: str
    threads: Count
    init_from: AbsolutePath | None
    eval: EvalSettings
    checkpoint: CheckpointSettings
    log: LogSettings
    wandb: WandbSettings
    env: SerializeAsAny[EnvSettings]
    algo: SerializeAsAny[Target]
    model: SerializeAsAny[Target]
    reward: SerializeAsAny[Target]

    @field_validator(*GROUPS, mode="before")
    @classmethod
    def _check_by_target(cls, section: Any, info: ValidationInfo) -> Target:
        return settings_type(str(info.field_name), section).model_validate(section)

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
        return device

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, as saved in config.yaml and in checkpoints."""
        return self.model_dump(mode="json", by_alias=True)
