"""The type and range of every key. conf/ gives each one's default and meaning."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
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
    RunReference,
    Settings,
    Target,
    Targets,
)
from rl_pipeline.config.check_schema import CheckSettings
from rl_pipeline.config.env_schema import (
    AtariSettings,
    EnvSettings,
    GymSettings,
    OfflineSettings,
    PettingZooSettings,
    RoleSettings,
    UnitySettings,
)
from rl_pipeline.config.limits import (
    LONGEST_WAIT,
    LONGEST_WINDOW,
    MOST_THREADS,
)
from rl_pipeline.config.model_schema import ModelSettings
from rl_pipeline.config.policies import (
    ANY_OTHER,
    Opponents,
    Policies,
    SelfPlay,
    entry_for,
    policy_values,
)
from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.config.reward_schema import RewardSettings
from rl_pipeline.config.schedules import Schedule, Scheduled, ScheduledCount
from rl_pipeline.config.signal_schema import Cloning, SignalSettings

GROUPS = ("env", "algo", "model", "reward")


Beta = Annotated[NonNegative, Field(lt=1)]


class CollectSettings(Settings):
    """The keys of `algo.collect`: the size of a rollout, and how its returns are worked out."""

    n_sample: ScheduledCount
    min_horizon: Natural
    discount_factor: Fraction
    gae_lambda: Fraction
    value_lambda: Fraction | None
    reward_scaling: bool


class OptimizerSettings(Settings):
    """The keys of `algo.learn` that every algorithm has."""

    batch_size: ScheduledCount | None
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
    adv_norm: Literal["none", "minibatch", "rollout", "peak"]
    value_norm: bool
    value_norm_type: Literal["popart", "std"]
    centre_values: bool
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

    epoch_per_collect: ScheduledCount
    reused_rollouts: Annotated[Natural, Field(le=LONGEST_WINDOW)]
    max_megaflops: Positive | None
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

    default_files: ClassVar[tuple[str, ...]] = ("algo/ppo",)
    collect: CollectSettings
    learn: PPOLearnSettings


class POCALearnSettings(PPOLearnSettings):
    """POCA's `algo.learn`."""

    baseline_weight: NonNegative

    @field_validator("reused_rollouts")
    @classmethod
    def _has_only_the_latest_groups(cls, count: int) -> int:
        if count:
            raise ValueError("should be 0, since POCA cannot reuse a rollout")
        return count


class POCASettings(PPOSettings):
    """The keys of `algo=poca`."""

    default_files = ("algo/ppo", "algo/poca")
    learn: POCALearnSettings


class SACCollectSettings(Settings):
    """SAC's `algo.collect`."""

    n_sample: Count
    discount_factor: Fraction
    buffer_size: Count
    buffer_megabytes: Positive
    buffer_init_steps: Natural
    save_replay_buffer: bool


class SACLearnSettings(OptimizerSettings):
    """SAC's `algo.learn`."""

    batch_size: Count
    steps_per_update: Positive
    signal_steps_per_update: Positive | None
    tau: Annotated[Positive, Field(le=1)]
    critic_layer_norm: bool
    entropy_weight: Positive
    tune_entropy_weight: bool
    target_entropy: Annotated[Number, Field(lt=math.log(2))]  # that of even choices in [-1, 1]
    target_branch_entropy: Annotated[NonNegative, Field(lt=1)]


class SACSettings(BuiltIn):
    """The keys of `algo=sac`."""

    default_files = ("algo/sac",)
    collect: SACCollectSettings
    learn: SACLearnSettings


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


BUILT_IN_SETTINGS: dict[str, dict[str, type[Target]]] = {
    "env": {
        "rl_pipeline.AtariEnv": AtariSettings,
        "rl_pipeline.GymEnv": GymSettings,
        "rl_pipeline.OfflineEnv": OfflineSettings,
        "rl_pipeline.PettingZooEnv": PettingZooSettings,
        "rl_pipeline.RaceEnv": RaceSettings,
        "rl_pipeline.UnityEnv": UnitySettings,
    },
    "algo": {
        "rl_pipeline.PPO": PPOSettings,
        "rl_pipeline.A2C": A2CSettings,
        "rl_pipeline.POCA": POCASettings,
        "rl_pipeline.SAC": SACSettings,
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
    opponents: Opponents
    past_selves: Natural


class CheckpointSettings(Settings):
    every_env_steps: Natural | None
    every_seconds: NonNegative
    keep: Natural | None


class DistributedSettings(Settings):
    timeout: Annotated[Positive, Field(ge=1, le=LONGEST_WAIT)]


class LogSettings(Settings):
    every_env_steps: Natural | None
    curves: bool
    film: bool
    report: bool
    tensorboard: bool
    mlagents: bool


class WandbSettings(Settings):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: Name | None
    entity: Name | None
    group: Name | None
    tags: Names
    artifact: bool


class Config(Settings):
    """A run's whole config, checked."""

    default_files = ("config",)
    exp_name: Name | None
    seed: Natural
    max_env_step: Count
    device: str
    threads: Annotated[Count, Field(le=MOST_THREADS)] | None
    learner: Literal["auto", "autograd"]
    threaded: bool
    background: bool
    init_from: RunReference | None
    init_progress: bool
    self_play: SelfPlay
    cloning: Cloning
    policies: Policies
    callbacks: Targets
    eval: EvalSettings
    checkpoint: CheckpointSettings
    distributed: DistributedSettings
    check: CheckSettings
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

    @model_validator(mode="after")
    def _mlagents_files_are_for_a_scene(self) -> Self:
        if self.log.mlagents and (self.demos or not isinstance(self.env, UnitySettings)):
            raise ValueError("log.mlagents is for learning by play in env=unity")
        return self

    @model_validator(mode="after")
    def _features_go_together(self) -> Self:
        if self.policies and not isinstance(self.env, RoleSettings):
            raise ValueError("policies is for a game with behaviours: env=unity or env=pettingzoo")
        if self.demos and (self.policies or self.self_play):
            raise ValueError(
                "cloning trains one policy with no play: leave out policies and self_play"
            )
        if self.demos and self.threaded:
            raise ValueError("algo=bc does not play, so it has no use for threaded")
        if isinstance(self.algo, POCASettings) and self.env.horizon_steps > 1:
            raise ValueError("algo=poca does not support action chunks: set env.horizon_steps=1")
        if self.demos and (self.signals or self.cloning):
            raise ValueError(
                "algo=bc does not play, so it can use no learnt reward and no `cloning`. To clone"
                " while playing, use algo=ppo cloning.demos=PATH"
            )
        if self.env.horizon_steps > 1 and (self.cloning or "gail" in self.signals):
            raise ValueError(
                "GAIL and `cloning` do not support action chunks: set env.horizon_steps=1"
            )
        return self

    @property
    def signals(self) -> dict[str, SignalSettings]:
        return self.reward.signals if isinstance(self.reward, RewardSettings) else {}

    @property
    def has_reward_terms(self) -> bool:
        """Whether anything is rewarded, besides the learnt signals."""
        return not isinstance(self.reward, RewardSettings) or any(self.reward.weights.values())

    @property
    def behavior(self) -> str | None:
        """`env.behavior`, in the envs that have that key."""
        return self.env.behavior if isinstance(self.env, RoleSettings) else None

    @property
    def listed_behaviors(self) -> list[str]:
        """Those that `policies` names."""
        return [own["behavior"] for own in self.policies.values() if own["behavior"] != ANY_OTHER]

    def of_policy(self, name: str) -> "Config":
        """The config of a run that trained only this one of its policies."""
        return Config.model_validate(policy_values(self.to_dict(), name)) if self.policies else self

    def of_behavior(self, behavior: str) -> "Config":
        """The config of a run that trained only this behaviour."""
        values = policy_values(self.to_dict(), entry_for(self.policies, behavior) or "")
        return Config.model_validate(values | {"env": values["env"] | {"behavior": behavior}})

    @property
    def demos(self) -> str | None:
        """The path of the demonstrations, if the algorithm learns from those and not from play."""
        return self.algo.demos if isinstance(self.algo, ImitationSettings) else None

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, as saved in config.yaml and in checkpoints."""
        return self.model_dump(mode="json", by_alias=True)
