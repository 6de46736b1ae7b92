"""POCA's critic, which sees a whole group (Cohen et al., 2022)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from rl_pipeline.models.distribution import FORBIDDEN, Action, action_vector
from rl_pipeline.models.encoders import Parts
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.value_head import MIN_RETURN_STD, rescale_output

HEADS = 4


class CentralCritic(nn.Module):
    """Two estimates of a group's return, from where one member stands.

    The *value* knows what every member observes. The *baseline* also knows what every other member
    does, so the return differs from it only by this member's own choice, and by luck. The member
    attends to its mates, so there may be any number of them, in any order.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._action = action = policy.spec.action
        self.body, features = policy.new_critic_body()
        features += policy.settings.memory_size
        width = HEADS * math.ceil(
            max(policy.settings.encoder_hidden_size_list[-1:] or [64]) / HEADS
        )
        self.member = nn.Linear(features, width)
        self.action = nn.Linear(action.continuous + sum(action.branches), width)
        self.query = nn.Linear(width, width)
        self.mates = nn.Linear(width + 1, width)
        self.hidden = nn.Linear(width, width)
        self.output = nn.Linear(width, 1)
        self.value_scale = Normaliser((), MIN_RETURN_STD)

    def forward(
        self,
        inputs: Parts,  # of M members, already scaled
        memory: Tensor,  # [M, memory_size] what each one's actor remembers
        action: Action,  # of the M members
        own: Tensor,  # [N] for whom to estimate, as indices of members
        mates: Tensor,  # [N, most mates] likewise, padded with -1
    ) -> tuple[Tensor, Tensor]:
        """The value and the baseline, each [N], in the critic's own units."""
        members = self.member(torch.cat([self.body(inputs), memory], dim=1))
        members = layer_norm(members, members.shape[1:])
        observing = silu(members)
        acting = silu(members + self.action(action_vector(action, self._action.branches)))

        # Axis 1 has the two estimates, which differ only in what they are shown of the mates.
        shown = torch.stack([observing, acting], dim=1)
        present = mates >= 0
        summary = self._attend(self.query(observing.index_select(0, own)), shown, mates, present)
        count = present.sum(dim=1).log1p()[:, None, None].expand(-1, 2, 1)
        joined = members.index_select(0, own)[:, None] + self.mates(torch.cat([summary, count], 2))
        value, baseline = self.output(silu(self.hidden(silu(joined)))).squeeze(2).unbind(dim=1)
        return value, baseline

    def rescale_values(self, returns: Tensor) -> None:
        rescale_output(self.output, self.value_scale, returns)

    def _attend(self, query: Tensor, shown: Tensor, mates: Tensor, present: Tensor) -> Tensor:
        """[N, 2, width]: for each head, a weighted mean of the mates. With none it is zero."""
        count, most = mates.shape
        size = query.shape[1] // HEADS
        keys = shown.index_select(0, mates.clamp(min=0).flatten()).view(count, most, 2, HEADS, size)
        is_there = present[:, :, None, None]
        scores = (keys * query.view(count, 1, 1, HEADS, size)).sum(dim=4) / math.sqrt(size)
        weights = torch.where(is_there, scores, FORBIDDEN).softmax(dim=1) * is_there
        return (weights[..., None] * keys).sum(dim=1).flatten(2)
