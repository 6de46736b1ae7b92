"""What the networks of the learnt signals have in common."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rl_pipeline.backends.base import Metrics
from rl_pipeline.config.model_schema import ModelSettings
from rl_pipeline.config.signal_schema import SignalSettings
from rl_pipeline.data.rollout import Floats, Rollout
from rl_pipeline.data.transitions import Transitions
from rl_pipeline.envs.contract import EnvSpec, select
from rl_pipeline.models.architecture import Architecture
from rl_pipeline.models.distribution import Action, action_vector
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.scaling import InputScaling, SpanScaler, Standardiser

OBSERVATION_LIMIT = 5.0  # in standard deviations, as in RND's paper
SHARED_WITH_THE_POLICY = {"image_layout", "entity_encoder", "attention_size", "entity_norm"}


@dataclass
class Steps:
    """N transitions as a reward model reads them. Each tensor is made only if it is asked for."""

    transitions: Transitions
    spec: EnvSpec
    scaling: InputScaling
    device: torch.device

    @cached_property
    def before(self) -> Parts:
        return self._scaled(self.transitions.row)

    @cached_property
    def after(self) -> Parts:
        return self._scaled(self.transitions.next_row)

    @cached_property
    def before_and_after(self) -> Parts:
        """[2N, ...], for one pass through an encoder."""
        return self._scaled(np.concatenate([self.transitions.row, self.transitions.next_row]))

    @cached_property
    def action(self) -> Action:
        """As the game got it, and so as a recording has it."""
        continuous = self._tensor(self.transitions.continuous).clamp(-1, 1)
        return Action(continuous, self._tensor(self.transitions.discrete))

    @cached_property
    def action_vector(self) -> Tensor:
        return action_vector(self.action, self.spec.action.branches)

    def _scaled(self, rows: np.typing.NDArray[np.int64]) -> Parts:
        parts = select(self.transitions.observations, rows)
        return self.scaling({name: self._tensor(part) for name, part in parts.items()})

    def _tensor(self, array: np.typing.NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.device)


class RewardModel(nn.Module):
    """The networks behind one signal. They read the policy's observations, at their own scale."""

    needs_next_observation: ClassVar[bool] = True
    largest_reward: ClassVar[float] = math.inf  # with its strength, unless it is balanced
    # Whether a rollout is scored after it has been learnt from. Surprise must be measured before.
    learns_first: ClassVar[bool] = False

    def __init__(
        self, policy: Policy, settings: SignalSettings, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.spec = policy.spec
        self.generator = generator
        self.device = policy.device
        self.action_size = self.spec.action.continuous + sum(self.spec.action.branches)
        is_scaled = settings.obs_scaling != "none"
        model = ModelSettings(
            **policy.settings.model_dump(include=SHARED_WITH_THE_POLICY),
            **settings.model_dump(include={"encoder_hidden_size_list", "vis_encode_type"}),
            obs_norm=is_scaled,
            obs_clip=OBSERVATION_LIMIT,
        )
        self.architecture = Architecture(self.spec.observations, model)
        standardiser = SpanScaler if settings.obs_scaling == "span" else Standardiser
        self.scaling = self.architecture.new_scaling(is_scaled, standardiser)

    def steps(self, transitions: Transitions) -> Steps:
        return Steps(transitions, self.spec, self.scaling, self.device)

    def update_statistics(self, transitions: Transitions) -> None:
        """Once for each rollout, before it is scored."""
        self.scaling.merge(self.scaling.measure(transitions.observations, transitions.row))

    def adjusted(self, raw: Floats, transitions: Transitions) -> Floats:
        """A whole rollout's rewards, once they can be compared with each other."""
        return raw

    def steps_lost_by_ending(self, rollout: Rollout, discount_factor: float) -> float:
        """How many typical steps' rewards a true ending costs. Ask once for each rollout."""
        return 0.0

    def reward(self, steps: Steps) -> Tensor:
        """[N], before the signal's strength."""
        raise NotImplementedError

    def loss(self, steps: Steps) -> tuple[Tensor, Metrics]:
        raise NotImplementedError
