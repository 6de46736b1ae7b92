"""The keys of an ML-Agents trainer config, with that trainer's defaults."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rl_pipeline.config.base import Count, Fraction, Natural, NonNegative, Number, Positive
from rl_pipeline.config.validation import describe_problems, keys_of

ScheduleKind = Literal["linear", "constant"]


class Section(BaseModel):
    """A section of the YAML, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if value is not None}


AnySection = TypeVar("AnySection", bound=Section)


def checked(schema: type[AnySection], content: Any, section: str) -> AnySection:
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        valid_keys = list(keys_of(schema, f"{section}." if section else ""))
        raise describe_problems(error, valid_keys, section) from None


class Hyperparameters(Section):
    batch_size: Count = 1024
    buffer_size: Count = 10240
    num_epoch: Count = 3
    learning_rate: NonNegative = 3e-4
    beta: NonNegative = 5e-3
    epsilon: Positive = 0.2
    lambd: Fraction = 0.95
    learning_rate_schedule: ScheduleKind = "linear"
    beta_schedule: ScheduleKind | None = None  # None: as the learning rate's
    epsilon_schedule: ScheduleKind | None = None
    shared_critic: bool = False


class Memory(Section):
    sequence_length: Count = 64
    memory_size: Count = 128


class Cloning(Section):
    demo_path: str
    strength: Any = None
    steps: Any = None
    samples_per_update: Any = None
    batch_size: Any = None
    num_epoch: Any = None


class Network(Section):
    hidden_units: Count = 128
    num_layers: Natural = 2
    normalize: bool = False
    deterministic: bool = False
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = (
        "simple"
    )
    memory: Memory | None = None


class Extrinsic(Section):
    gamma: Fraction = 0.99
    strength: Number = 1.0
    network_settings: Any = None  # ML-Agents ignores it too


class RewardSignals(Section):
    extrinsic: Extrinsic = Extrinsic()
    curiosity: dict[str, Any] | None = None
    gail: dict[str, Any] | None = None
    rnd: dict[str, Any] | None = None


class Behavior(Section):
    """The settings of one behaviour."""

    trainer_type: Literal["ppo"] = "ppo"
    hyperparameters: Hyperparameters = Hyperparameters()
    network_settings: Network = Network()
    reward_signals: RewardSignals = RewardSignals()
    max_steps: Count = 500_000
    time_horizon: Count = 64
    summary_freq: Count = 50_000
    checkpoint_interval: Count = 500_000
    keep_checkpoints: Natural = 5
    even_checkpoints: bool = False
    threaded: Any = None
    framework: Any = None
    init_path: str | None = None
    self_play: dict[str, Any] | None = None
    behavioral_cloning: Cloning | None = None


class EnvSection(Section):
    env_path: str | None = None
    env_args: list[str] = Field(default_factory=list)
    base_port: Any = None
    num_envs: Count = 1
    num_areas: Count = 1
    timeout_wait: Positive = 60
    seed: int = -1
    max_lifetime_restarts: int = 10
    restarts_rate_limit_n: Any = None
    restarts_rate_limit_period_s: Any = None


class EngineSection(Section):
    width: Count = 84
    height: Count = 84
    quality_level: Natural = 5
    time_scale: Positive = 20
    target_frame_rate: int = -1
    capture_frame_rate: Natural = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSection(Section):
    run_id: str | None = None
    initialize_from: str | None = None
    load_model: bool = False
    resume: bool = False
    inference: bool = False
    force: Any = None
    train_model: Any = None
    results_dir: Any = None


class TorchSection(Section):
    device: str | None = None


class TrainerFile(Section):
    """The whole YAML file."""

    behaviors: dict[str, Any] = Field(default_factory=dict)
    default_settings: dict[str, Any] = Field(default_factory=dict)
    env_settings: EnvSection = EnvSection()
    engine_settings: EngineSection = EngineSection()
    environment_parameters: dict[str, Any] = Field(default_factory=dict)
    checkpoint_settings: CheckpointSection = CheckpointSection()
    torch_settings: TorchSection = TorchSection()
    debug: Any = None
