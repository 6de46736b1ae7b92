"""The intrinsic curiosity module (Pathak et al., 2017), at ML-Agents' sizes and weights."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rl_pipeline.algos.signals.model import RewardModel, Steps
from rl_pipeline.backends.base import Metrics
from rl_pipeline.config.signal_schema import CuriositySettings
from rl_pipeline.data.rollout import Floats
from rl_pipeline.data.transitions import Transitions
from rl_pipeline.models.initialisation import initialise_by_fan_in
from rl_pipeline.models.policy import Policy

WIDTH = 256  # of the forward and the inverse model
FORWARD_WEIGHT = 2.0
INVERSE_WEIGHT = 8.0
SMALL_SHARE = 0.05  # of the mean error, so that a choice that changes nothing is not magnified


class Curiosity(RewardModel):
    """Rewards the error in predicting the next observation's features from the action.

    The features are learnt by inferring the action from them, so they leave out whatever the agent
    cannot affect, such as noise.
    """

    largest_reward = 1.0

    def __init__(
        self, policy: Policy, settings: CuriositySettings, generator: torch.Generator
    ) -> None:
        super().__init__(policy, settings, generator)
        self._settings = settings
        self.body, features = self.architecture.new_body("silu")
        self.forward_model = _network(features + self.action_size, features)
        self.inverse_model = _network(2 * features, self.action_size)
        initialise_by_fan_in(self)

    def reward(self, steps: Steps) -> Tensor:
        return self._forward_error(steps, *self.body(steps.before_and_after).chunk(2))

    def adjusted(self, raw: Floats, transitions: Transitions) -> Floats:
        """With `per_action`, each error over the usual one for its choice. Then up to the `cap`."""
        usual = raw.mean()
        for choices in transitions.discrete.T if self._settings.per_action and usual else ():
            of_choice = np.bincount(choices, raw) / np.bincount(choices).clip(min=1)
            raw = raw * usual / (of_choice[choices] + SMALL_SHARE * usual)
        if self._settings.cap is not None:
            raw = np.minimum(raw, self._settings.cap * np.median(raw))
        return raw.astype(np.float32)

    def loss(self, steps: Steps) -> tuple[Tensor, Metrics]:
        before, after = self.body(steps.before_and_after).chunk(2)
        inverse_loss = self._inverse_loss(steps, before, after)
        if not self._settings.forward_trains_features:  # which would gain by shrinking
            before, after = before.detach(), after.detach()
        forward_loss = self._forward_error(steps, before, after).mean()
        metrics = {"forward_loss": forward_loss.detach(), "inverse_loss": inverse_loss.detach()}
        return FORWARD_WEIGHT * forward_loss + INVERSE_WEIGHT * inverse_loss, metrics

    def _forward_error(self, steps: Steps, before: Tensor, after: Tensor) -> Tensor:
        """[N] half the squared distance between the predicted and the true next features"""
        predicted = self.forward_model(torch.cat([before, steps.action_vector], dim=1))
        return 0.5 * (predicted - after).square().sum(dim=1)

    def _inverse_loss(self, steps: Steps, before: Tensor, after: Tensor) -> Tensor:
        """The squared error of the continuous actions, plus each branch's cross-entropy."""
        action = self.spec.action
        outputs = self.inverse_model(torch.cat([before, after], dim=1))
        continuous, *branches = outputs.split([action.continuous, *action.branches], dim=1)
        loss = (continuous - steps.action.continuous).square().sum(dim=1).mean()
        for logits, chosen in zip(branches, steps.action.discrete.unbind(dim=1), strict=True):
            loss = loss + cross_entropy(logits, chosen)
        return loss


def _network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))
