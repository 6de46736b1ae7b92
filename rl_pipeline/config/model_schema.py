"""The type and range of every key under `model`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rl_pipeline.config.base import BuiltIn, Count, Natural, Number, Positive, Target
from rl_pipeline.config.limits import LARGEST_INT32, LARGEST_MEMORY, LONGEST_WINDOW, MOST_LAYERS

Activation = Literal["tanh", "relu", "elu", "silu"]
VisualEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]
LayerCount = Annotated[Natural, Field(le=MOST_LAYERS)]
AttentionSize = Annotated[Count, Field(multiple_of=4)]  # it has four heads
# For a config that lacks these keys, such as a stored run's. conf/ has the values for new runs.
FLAT_ENCODERS = {"entity_encoder": "flat", "goal_conditioning_type": "none"}


class ModelSettings(BuiltIn):
    """The keys of the `model` group."""

    default_files = ("model/mlp",)
    action_kind: Literal["any", "gaussian", "categorical"]
    obs_norm: bool
    obs_clip: Positive
    encoder: Target | None
    encoder_hidden_size_list: Annotated[list[Count], Field(max_length=MOST_LAYERS)]
    kernel_size: list[Count]
    stride: list[Annotated[Count, Field(le=LARGEST_INT32)]]
    vis_encode_type: VisualEncoder | None
    image_layout: Literal["auto", "channels_first", "channels_last"]
    entity_encoder: Literal["attention", "flat"]
    attention_size: AttentionSize
    entity_norm: bool
    goal_conditioning_type: Literal["hyper", "none"]
    activate_encoder_output: bool
    share_encoder: bool
    memory_size: Annotated[Natural, Field(multiple_of=2, le=LARGEST_MEMORY)]
    memory_wiring: Literal["parallel", "serial"]
    sequence_length: Annotated[Count, Field(le=LONGEST_WINDOW)]
    activation: Activation
    critic_activation: Activation | None
    actor_head_layer_num: LayerCount
    actor_head_hidden_size: Count
    critic_head_layer_num: LayerCount
    critic_head_hidden_size: Count
    weight_init: Literal["orthogonal", "fan_in", "torch", "di_engine_ppo"]
    sigma_type: Literal["fixed", "independent", "conditioned"]
    initial_log_std: Number
    log_std_bounds: tuple[Number, Number]
    bound_type: Literal["tanh", "squash"] | None
    randn_clip_value: Positive

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return super().defaults() | FLAT_ENCODERS

    @property
    def visual_encoder(self) -> VisualEncoder | None:
        """`vis_encode_type`, unless the model has convolutions or an encoder of its own."""
        return None if self.kernel_size or self.encoder is not None else self.vis_encode_type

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
