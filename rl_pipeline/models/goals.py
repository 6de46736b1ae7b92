"""Goal conditioning: a layer whose weights are worked out from the goal (Ha et al., 2017)."""

import math

import torch
from torch import Tensor, nn

from rl_pipeline.config.limits import require_memory
from rl_pipeline.models.encoders import BYTES_A_WEIGHT, hidden_layers, is_exporting

FEW_GOALS = 16  # with up to this many different goals, every row is tried with each


class HyperLayer(nn.Module):
    """A dense layer with an ordinary bias, whose weights a hypernetwork generates."""

    def __init__(self, inputs: int, outputs: int, goal_size: int) -> None:
        super().__init__()
        require_memory(
            BYTES_A_WEIGHT * inputs * outputs**2,
            f"A hypernetwork for a layer of {inputs:,} x {outputs:,}",
            "Lower the model's hidden sizes, or set model.goal_conditioning_type=none.",
        )
        self.shape = (inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.hidden = nn.Sequential(*hidden_layers(goal_size, [outputs, outputs], "silu"))
        self.norm = nn.LayerNorm(outputs, elementwise_affine=False)
        self.generator = nn.Linear(outputs, inputs * outputs)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """So that the generated weights start about as large as an ordinary layer's."""
        for layer in self.hidden:
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
                nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.generator.bias)
        bound = 1 / math.sqrt(math.prod(self.shape))
        nn.init.uniform_(self.generator.weight, -bound, bound)

    def forward(self, inputs: Tensor, goal: Tensor) -> Tensor:
        """[N, outputs] from [N, inputs] and [N, goal_size]."""
        # Generating weights is nearly all of the work, and most games have only a few goals.
        if not (is_exporting() or goal.requires_grad):
            goals, which = goal.unique(dim=0, return_inverse=True)
            if len(goals) <= FEW_GOALS:
                for_each_goal = inputs @ self._weights(goals)  # [goals, N, outputs]
                return for_each_goal.take_along_dim(which[None, :, None], dim=0)[0] + self.bias
        products = inputs.reshape(-1, 1, self.shape[0]) @ self._weights(goal)
        return products.reshape(-1, self.shape[1]) + self.bias

    def _weights(self, goal: Tensor) -> Tensor:
        """[N, inputs, outputs]"""
        return self.generator(self.norm(self.hidden(goal))).reshape(-1, *self.shape)
