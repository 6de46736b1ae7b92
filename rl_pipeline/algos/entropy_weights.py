"""SAC's entropy weights, which are tuned so that the policy's entropy stays at a target."""

import math

import torch
from torch import Tensor, nn

from rl_pipeline.config.schema import SACLearnSettings
from rl_pipeline.envs.contract import ActionSpec


class EntropyWeights(nn.Module):
    """A weight for each part of an action: all the continuous ones together, and then each branch.

    Each part has its own target, so that one cannot be random enough for another.
    """

    def __init__(self, action: ActionSpec, learn: SACLearnSettings) -> None:
        super().__init__()
        self._action = action
        self._learn = learn
        parts = bool(action.continuous) + len(action.branches)
        self.log_weights = nn.Parameter(torch.full((parts,), math.log(learn.entropy_weight)))

    def bonus(self, entropies: Tensor) -> Tensor:
        """[N] of [N, parts]"""
        return entropies @ self.log_weights.detach().exp()

    def loss(self, entropies: Tensor, mask: Tensor | None) -> Tensor:
        """sum(log weight * mean(entropy - target)), which lowers a weight that is not needed"""
        return self.log_weights @ (entropies.detach().mean(dim=0) - self._targets(mask))

    def metrics(self) -> dict[str, Tensor]:
        weights = self.log_weights.detach().exp()
        continuous, branches = weights.tensor_split([int(self._action.continuous > 0)])
        kinds = {"train/entropy_weight": continuous, "train/branch_entropy_weight": branches}
        return {name: each.mean() for name, each in kinds.items() if len(each)}

    def _targets(self, mask: Tensor | None) -> Tensor:
        """[parts]. A branch's follows its mask, or one with a single choice could never meet it."""
        action = self._action
        continuous = [self._learn.target_entropy * action.continuous] * (action.continuous > 0)
        targets = self.log_weights.new_tensor(continuous)
        if mask is None:
            return targets
        allowed = torch.stack([each.sum(dim=1) for each in mask.split(action.branches, dim=1)])
        greatest = allowed.clamp(min=1).log().mean(dim=1)
        return torch.cat([targets, self._learn.target_branch_entropy * greatest])
