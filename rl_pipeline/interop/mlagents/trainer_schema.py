"""The keys of an ML-Agents trainer config, with that trainer's defaults."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from rl_pipeline.config.base import Fraction, NonNegative, Number, Positive
from rl_pipeline.config.validation import describe_problems, keys_of

FOR_EVER = 10**12  # steps: thirty years at a thousand a second. People write 2e+31 for it.


def _truncated(value: Any) -> Any:
    """ML-Agents takes any number for a whole one."""
    try:
        return int(min(float(value), FOR_EVER))
    except (TypeError, ValueError, OverflowError):
        return value  # pydantic reports it


def _as_text(value: Any) -> Any:
    """YAML reads a name such as 2024-05-01 as a date."""
    return value if isinstance(value, Mapping | list) else str(value)


Whole = Annotated[int, BeforeValidator(_truncated)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_truncated)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_truncated)]
Text = Annotated[str, BeforeValidator(_as_text)]
ScheduleKind = Literal["linear", "constant"]


class Section(BaseModel):
    """A section of the YAML, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {str(key): value for key, value in given.items() if value is not None}

    def stray_keys(self, prefix: str) -> Iterator[str]:
        """The unknown keys of the lenient sections in this one, at any depth."""
        yield from (prefix + key for key in self.model_extra or ())
        for key in type(self).model_fields:
            if isinstance(inner := getattr(self, key), Section):
                yield from inner.stray_keys(f"{prefix}{key}.")


class LenientSection(Section):
    """A section in which ML-Agents ignores an unknown key."""

    model_config = ConfigDict(extra="allow")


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


class SACHyperparameters(Section):
    batch_size: Count = 128
    buffer_size: Count = 50_000
    buffer_init_steps: Natural = 0
    learning_rate: NonNegative = 3e-4
    learning_rate_schedule: ScheduleKind = "constant"
    tau: Positive = 0.005
    init_entcoef: Positive = 1.0
    steps_per_update: Positive = 1.0
    reward_signal_steps_per_update: Positive | None = None  # None: as steps_per_update
    save_replay_buffer: bool = False


class Memory(LenientSection):
    sequence_length: Count = 64
    memory_size: Count = 128


class Cloning(LenientSection):
    demo_path: Text
    strength: NonNegative = 1.0
    steps: Natural = 0  # for ever
    samples_per_update: Natural = 0  # all of them
    batch_size: Natural = 0  # the trainer's
    num_epoch: Natural = 0


class Network(LenientSection):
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


class LearntSignal(Section):
    """Curiosity, and what RND and GAIL have too. With a strength of 0 it changes nothing."""

    strength: NonNegative = 1.0
    gamma: Fraction = 0.99
    learning_rate: NonNegative = 3e-4
    network_settings: Network | None = None
    encoding_size: Count = 128  # the old name of its hidden_units, if it has no network_settings


class RND(LearntSignal):
    learning_rate: NonNegative = 1e-4


class GAIL(LearntSignal):
    demo_path: Text = ""
    use_actions: bool = False
    use_vail: bool = False

    @model_validator(mode="after")
    def _has_recordings(self) -> Self:
        if self.strength and not self.demo_path:
            raise ValueError("needs a demo_path")
        return self


class RewardSignals(Section):
    extrinsic: Extrinsic = Extrinsic()
    curiosity: LearntSignal | None = None
    gail: GAIL | None = None
    rnd: RND | None = None


class SelfPlay(LenientSection):
    save_steps: Count = 20_000
    team_change: Count | None = None  # None: five times save_steps
    swap_steps: Count = 2000
    window: Count = 10
    play_against_latest_model_ratio: Fraction = 0.5
    initial_elo: Number = 1200.0


class Behavior(Section):
    """The settings of one behaviour, as PPO and POCA have them."""

    trainer_type: Literal["ppo", "poca"] = "ppo"
    hyperparameters: Hyperparameters = Hyperparameters()
    network_settings: Network = Network()
    reward_signals: RewardSignals = RewardSignals()
    max_steps: Natural = 500_000
    time_horizon: Whole = 64
    summary_freq: Count = 50_000
    checkpoint_interval: Count = 500_000
    keep_checkpoints: Whole = 5  # 0 or less keeps them all
    even_checkpoints: bool = False
    threaded: bool = False
    framework: Any = None
    init_path: Text | None = None
    self_play: SelfPlay | None = None
    behavioral_cloning: Cloning | None = None


class SACBehavior(Behavior):
    """The settings of one behaviour, as SAC has them."""

    trainer_type: Literal["sac"] = "sac"  # type: ignore[assignment]
    hyperparameters: SACHyperparameters = SACHyperparameters()  # type: ignore[assignment]


# By trainer_type.
BEHAVIOR_TYPES: dict[str, type[Behavior]] = {"ppo": Behavior, "poca": Behavior, "sac": SACBehavior}


class EnvSection(Section):
    env_path: Text | None = None
    env_args: list[Text] = Field(default_factory=list)
    base_port: Whole = 5005
    num_envs: Count = 1
    num_areas: Count = 1
    timeout_wait: Positive = 60
    seed: Whole = -1  # draws one
    max_lifetime_restarts: Whole = 10  # -1 lifts this limit, and the next
    restarts_rate_limit_n: Whole = 1
    restarts_rate_limit_period_s: Positive = 60


class EngineSection(Section):
    width: Count = 84
    height: Count = 84
    quality_level: Natural = 5
    time_scale: Positive = 20
    target_frame_rate: Whole = -1
    capture_frame_rate: Natural = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSection(Section):
    run_id: Text = "ppo"
    results_dir: Text = "results"
    initialize_from: Text | None = None
    resume: bool = False
    force: bool = False
    inference: bool = False
    load_model: bool = False  # the old name of `resume`
    train_model: bool = False


class TorchSection(LenientSection):
    device: str | None = None


class TrainerFile(Section):
    """The whole YAML file."""

    behaviors: dict[Text, Any] = Field(default_factory=dict)
    default_settings: dict[str, Any] | None = None
    env_settings: EnvSection = EnvSection()
    engine_settings: EngineSection = EngineSection()
    environment_parameters: dict[Text, Any] = Field(default_factory=dict)
    checkpoint_settings: CheckpointSection = CheckpointSection()
    torch_settings: TorchSection = TorchSection()
    debug: bool = False
