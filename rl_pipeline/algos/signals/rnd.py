"""Random network distillation (Burda et al., 2019)."""

import torch
from torch import Tensor

from rl_pipeline.algos.signals.model import RewardModel, Steps
from rl_pipeline.backends.base import Metrics
from rl_pipeline.config.signal_schema import SignalSettings
from rl_pipeline.models.initialisation import initialise_by_fan_in
from rl_pipeline.models.policy import Policy


class RND(RewardModel):
    """Rewards the error in imitating a fixed random network, which is low where it has practised.

    A step is scored by the observation that it leads to, since that is what the action chose.
    """

    def __init__(
        self, policy: Policy, settings: SignalSettings, generator: torch.Generator
    ) -> None:
        super().__init__(policy, settings, generator)
        self.predictor = self.architecture.new_body("silu")[0]
        self.target = self.architecture.new_body("silu")[0].requires_grad_(False)
        initialise_by_fan_in(self)

    def reward(self, steps: Steps) -> Tensor:
        return (self.predictor(steps.after) - self.target(steps.after)).square().sum(dim=1)

    def loss(self, steps: Steps) -> tuple[Tensor, Metrics]:
        loss = self.reward(steps).mean()
        return loss, {"loss": loss.detach()}
