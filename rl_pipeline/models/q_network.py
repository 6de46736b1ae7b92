"""SAC's twin critics, which estimate the return of an action."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rl_pipeline.config.limits import require_memory
from rl_pipeline.models.encoders import ACTIVATIONS, BYTES_A_WEIGHT, LOWER_SIZES, Parts
from rl_pipeline.models.memory import Memory, Recurrence
from rl_pipeline.models.policy import Policy

TWINS = 2


class TwinLinear(nn.Module):
    """A dense layer for each twin, applied in one product. They start as PyTorch's own do."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        size = BYTES_A_WEIGHT * TWINS * inputs * outputs
        require_memory(size, f"A critic's layer of {inputs:,} x {outputs:,}", LOWER_SIZES)
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(TWINS, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(TWINS, 1, outputs).uniform_(-bound, bound))

    def forward(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, features, self.weight)


class QNetwork(nn.Module):
    """Two estimates of each reward stream's return, shaped like the policy's own critic.

    The continuous action is an input. The discrete one chooses among the outputs: there is one for
    each choice of each branch, and an action's value is the mean over its branches. So the mean
    over a whole distribution of choices takes one pass. The twins share an encoder and an LSTM.
    """

    def __init__(self, policy: Policy, streams: int, has_layer_norm: bool) -> None:
        super().__init__()
        model = policy.settings
        action = policy.spec.action
        activation = model.critic_activation or model.activation
        self._branches = action.branches
        self._streams = streams
        self._has_layer_norm = has_layer_norm
        self.encoder = policy.architecture.new_encoder(activation)
        self.activation = ACTIVATIONS[activation]()
        inputs = self.encoder.output_size
        self.recurrence = None
        if model.memory_size:
            self.recurrence = Recurrence(inputs, model.memory_size)
            # The buffer has only the actor's memories, so a sequence starts from what those say.
            self.starting_state = nn.Linear(model.memory_size, model.memory_size, bias=False)
        widths = [
            inputs + model.memory_size // 2 + action.continuous,
            *policy.architecture.hidden_sizes,
            *[model.critic_head_hidden_size] * model.critic_head_layer_num,
        ]
        self.hidden = nn.ModuleList(TwinLinear(*shape) for shape in pairwise(widths))
        self.output = TwinLinear(widths[-1], streams * max(sum(action.branches), 1))

    def encode(self, inputs: Parts, memory: Memory | None) -> Tensor:
        """[N, features] of scaled observations."""
        features = self.encoder(inputs)
        if self.recurrence is None or memory is None:
            return features
        start = memory._replace(state=self.starting_state(memory.state))
        return torch.cat([features, self.recurrence(features, start)[0]], dim=1)

    def forward(self, features: Tensor, continuous: Tensor, choices: Tensor) -> Tensor:
        """[twins, streams, N]. `choices` [N, sum(branches)] is one-hot, or has probabilities."""
        hidden = torch.cat([features, continuous], dim=1).expand(TWINS, -1, -1)
        for layer in self.hidden:
            hidden = layer(hidden)
            if self._has_layer_norm:
                hidden = layer_norm(hidden, hidden.shape[2:])
            hidden = self.activation(hidden)
        values = self.output(hidden)
        if self._branches:
            of_choices = values.unflatten(2, (self._streams, -1))
            values = (of_choices * choices[:, None]).sum(dim=3) / len(self._branches)
        return values.transpose(1, 2)
