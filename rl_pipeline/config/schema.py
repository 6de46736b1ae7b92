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
from rl_pipeline.config.env_schema import (
    AtariSettings,
    EnvSettings,
    GymSettings,
    OfflineSettings,
    UnitySettings,
)
from rl_pipeline.config.limits import (
    LARGEST_INT32,
    LARGEST_MEMORY,
    LONGEST_WINDOW,
    MOST_LAYERS,
    MOST_THREADS,
)
from rl_pipeline.config.race_schema import RaceSettings

GROUPS = ("env", "algo", "model", "reward")


class Schedule(Settings):
    """Linear from start to end; or, with a decay, times that each update with end as a floor."""

    start: NonNegative
    end: NonNegative = 0.0
    decay: Annotated[Positive, Field(lt=1)] | None = None
    updates: Count | None = None  # how long a linear one takes; None: the whole run

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.decay is not None and self.end > self.start:
            raise ValueError("with a decay, end is a floor and cannot be above start")
        if self.decay is not None and self.updates is not None:
            raise ValueError("updates is for a linear schedule, so it cannot go with a decay")
        return self


_NON_NEGATIVE: TypeAdapter[float] = TypeAdapter(NonNegative, config={"allow_inf_nan": False})


def _number_or_schedule(value: Any) -> float | Schedule:
    """Chosen by shape, so that a mistake gets one message rather than one for each form."""
    if isinstance(value, Mapping | Schedule):
        return Schedule.model_validate(value)
    return _NON_NEGATIVE.validate_python(value)


Scheduled = SerializeAsAny[Annotated[float | Schedule, PlainValidator(_number_or_schedule)]]


Beta = Annotated[NonNegative, Field(lt=1)]


class CollectSettings(Settings):
    """The keys of `algo.collect`: the size of a rollout, and how its returns are worked out."""

    n_sample: Count
    discount_factor: Fraction
    gae_lambda: Fraction
    value_lambda: Fraction | None
    reward_scaling: bool


class OptimizerSettings(Settings):
    """The keys of `algo.learn` that every algorithm has."""

    batch_size: Count | None
    optimizer: Literal["adam", "rmsprop"]
    learning_rate: Scheduled
    betas: tuple[Beta, Beta] | None
    eps: Positive
    entropy_weight: Scheduled
    grad_clip_value: Positive | None


class LearnSettings(OptimizerSettings):
    """The keys of `algo.learn` that PPO and A2C share."""

    value_weight: NonNegative
    entropy_per_branch: bool
    adv_norm: Literal["none", "minibatch", "rollout"]
    value_norm: bool
    value_norm_type: Literal["popart", "std"]
    ignore_done: bool
    time_limit_is_done: bool
    critic_learning_rate: Scheduled | None
    critic_epoch_per_collect: Count | None
    critic_warmup_updates: Natural

    @model_validator(mode="after")
    def _critic_epochs_have_an_effect(self) -> Self:
        has_own_turn = self.critic_learning_rate is not None or self.critic_warmup_updates
        if self.critic_epoch_per_collect is not None and not has_own_turn:
            raise ValueError(
                "algo.learn.critic_epoch_per_collect needs algo.learn.critic_learning_rate, which"
                " gives the critic an optimiser of its own"
            )
        return self


class PPOLearnSettings(LearnSettings):
    """PPO's `algo.learn`."""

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
    """The keys of `algo=a2c`."""

    default_files = ("algo/a2c",)
    collect: CollectSettings
    learn: LearnSettings


class PPOSettings(BuiltIn):
    """The keys of `algo=ppo`."""

    default_files = ("algo/ppo",)
    collect: CollectSettings
    learn: PPOLearnSettings


class CloningCollectSettings(Settings):
    n_sample: Count


class ImitationSettings(Target):
    """The section of any algorithm that is given demonstrations, such as a subclass of BC."""

    demos: Name


class CloningSettings(ImitationSettings, BuiltIn):
    """The keys of `algo=bc`."""

    model_config = BuiltIn.model_config
    default_files = ("algo/bc",)
    demos: AbsolutePath
    held_out: Annotated[NonNegative, Field(lt=1)]
    collect: CloningCollectSettings
    learn: OptimizerSettings


Activation = Literal["tanh", "relu", "elu", "silu"]
LayerCount = Annotated[Natural, Field(le=MOST_LAYERS)]


class ModelSettings(BuiltIn):
    """The keys of the `model` group."""

    default_files = ("model/mlp",)
    action_kind: Literal["any", "gaussian", "categorical"]
    obs_norm: bool
    encoder: Target | None
    encoder_hidden_size_list: Annotated[list[Count], Field(max_length=MOST_LAYERS)]
    kernel_size: list[Count]
    stride: list[Annotated[Count, Field(le=LARGEST_INT32)]]
    image_layout: Literal["auto", "channels_first", "channels_last"]
    activate_encoder_output: bool
    share_encoder: bool
    memory_size: Annotated[Natural, Field(multiple_of=2, le=LARGEST_MEMORY)]
    sequence_length: Annotated[Count, Field(le=LONGEST_WINDOW)]
    activation: Activation
    critic_activation: Activation | None
    actor_head_layer_num: LayerCount
    actor_head_hidden_size: Count
    critic_head_layer_num: LayerCount
    critic_head_hidden_size: Count
    weight_init: Literal["orthogonal", "torch", "di_engine_ppo"]
    sigma_type: Literal["fixed", "independent", "conditioned"]
    initial_log_std: Number
    log_std_bounds: tuple[Number, Number]
    bound_type: Literal["tanh"] | None
    randn_clip_value: Positive

    @model_validator(mode="after")
    def _convolutions_are_whole(self) -> Self:
        count = len(self.kernel_size)
        if len(self.stride) != count or len(self.encoder_hidden_size_list) < count:
            raise ValueError(
                f"model.kernel_size lists {count} convolutions. Each needs an entry in"
                " model.stride, and its channels at the start of model.encoder_hidden_size_list"
            )
        if count and self.encoder is not None:
            raise ValueError("model.encoder takes the place of convolutions: use model=mlp with it")
        return self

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
    """The keys of the `reward` group."""

    default_files = ("reward/custom",)
    weights: dict[str, Number]
    terms: dict[str, Target]
    clip_bounds: tuple[Number | None, Number | None]


BUILT_IN_SETTINGS: dict[str, dict[str, type[Target]]] = {
    "env": {
        "rl_pipeline.AtariEnv": AtariSettings,
        "rl_pipeline.GymEnv": GymSettings,
        "rl_pipeline.OfflineEnv": OfflineSettings,
        "rl_pipeline.RaceEnv": RaceSettings,
        "rl_pipeline.UnityEnv": UnitySettings,
    },
    "algo": {
        "rl_pipeline.PPO": PPOSettings,
        "rl_pipeline.A2C": A2CSettings,
        "rl_pipeline.BC": CloningSettings,
    },
    "model": {"rl_pipeline.Policy": ModelSettings},
    "reward": {"rl_pipeline.WeightedReward": RewardSettings},
}


def settings_type(group: str, section: Any) -> type[Target]:
    """The schema for one group's section, which depends on its `_target_`."""
    values = section if isinstance(section, Mapping) else {}
    if built_in := BUILT_IN_SETTINGS[group].get(str(values.get("_target_"))):
        return built_in
    if group == "algo" and values.get("demos"):
        return ImitationSettings
    return EnvSettings if group == "env" else Target


class EvalSettings(Settings):
    every_env_steps: Natural | None
    deterministic: bool
    max_episode_steps: Count


class CheckpointSettings(Settings):
    every_env_steps: Natural | None
    every_seconds: NonNegative
    keep: Natural


class LogSettings(Settings):
    every_env_steps: Natural | None
    curves: bool
    film: bool
    tensorboard: bool


class WandbSettings(Settings):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: Name | None
    entity: Name | None
    group: Name | None
    tags: Names


class Config(Settings):
    """A run's whole config, checked."""

    default_files = ("config",)
    exp_name: Name | None
    seed: Natural
    max_env_step: Count
    device: str
    threads: Annotated[Count, Field(le=MOST_THREADS)] | None
    learner: Literal["auto", "autograd"]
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

    @model_validator(mode="after")
    def _offline_has_demonstrations(self) -> Self:
        if self.env.is_offline and not self.demos:
            raise ValueError("env=offline has no game to play, so it needs algo=bc algo.demos=PATH")
        return self

    @property
    def demos(self) -> str | None:
        """The path of the demonstrations, if the algorithm learns from those and not from play."""
        return self.algo.demos if isinstance(self.algo, ImitationSettings) else None

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, as saved in config.yaml and in checkpoints."""
        return self.model_dump(mode="json", by_alias=True)
