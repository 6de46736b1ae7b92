"""A policy's weights laid out for the kernels. The policy still owns them, through views."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.backends.fused import kernels, layers
from rl_pipeline.backends.fused.heads import Chosen, Head
from rl_pipeline.backends.fused.layers import Floats, Scaling, Scratch
from rl_pipeline.envs.contract import Observations
from rl_pipeline.models.policy import Choice, Policy
from rl_pipeline.models.scaling import MIN_OBSERVATION_STD
from rl_pipeline.utils.compiling import specialise

KINDS = {nn.Tanh: layers.TANH, nn.ReLU: layers.RELU, nn.ELU: layers.ELU, nn.SiLU: layers.SILU}


def move_into_one_array(tensors: Sequence[Tensor]) -> Floats:
    """Each tensor becomes a view of the result, so a change through either shows in both."""
    flat = np.concatenate([tensor.detach().numpy().ravel() for tensor in tensors])
    pieces = np.split(flat, np.cumsum([tensor.numel() for tensor in tensors]))
    for tensor, piece in zip(tensors, pieces, strict=False):
        tensor.data = torch.from_numpy(piece).view(tensor.shape)
    return flat


class Network:
    """A policy in the kernels' layout. It acts as the policy does, from the same random draws."""

    def __init__(self, policy: Policy, parameters: Sequence[nn.Parameter]) -> None:
        self._sizes = {name: math.prod(p.shape) for name, p in policy.spec.observations.items()}
        self._action = policy.spec.action
        model = policy.settings
        self._choices = sum(self._action.branches)
        weights = move_into_one_array(parameters)
        starts = np.cumsum([0, *(each.numel() for each in parameters)]).tolist()
        self._start_of: dict[Tensor, int] = dict(zip(parameters, starts, strict=False))
        assert self._start_of.get(policy.log_std, 0) == 0

        self._places = width = sum(self._sizes.values())
        body = self._table(list(policy.actor_body)[1:], [])
        actor = self._table(policy.actor_head, body)
        own_body = self._table(list(policy.critic_body or ())[1:], [])
        critic_body = own_body if policy.critic_body else body
        critic = self._table(policy.critic_head, critic_body)
        before_heads = critic_body + critic[:-1]
        for signal_head in policy.signal_heads.values():
            critic[-1][layers.ADDS] = True
            critic += self._table([signal_head.get_submodule("output")], before_heads)
        actor[0][layers.ADDS] = policy.critic_body is None
        head = Head(
            policy.log_std.detach().numpy(),
            np.array(self._action.branches, np.int64),
            sum(policy.output_sizes[:2]),
            model.bound_type == "tanh",
            *model.log_std_bounds,
            model.randn_clip_value,
        )
        self.net = kernels.Net(
            weights,
            np.array(body + actor, np.int64),
            np.array(critic_body + critic, np.int64),
            np.array(body + actor + own_body + critic, np.int64),
            len(head.log_std) * policy.log_std.requires_grad,
            self._scaling(policy),
            head,
            len(policy.value_heads),
        )
        self._scratch = self.new_scratch()
        self._draws: list[Floats] = []
        self._no_noise = np.empty((0, 0), np.float32)
        self._all_allowed = np.ones((0, self._choices), np.bool_)
        nothing = np.empty((0, width), np.float32)
        examples = (self.net, self._scratch, nothing, self._no_noise, self.blank(0))
        self._act_kernel = specialise(kernels.act, *examples)

    def new_scratch(self) -> Scratch:
        return Scratch(*np.zeros((3, self._places * layers.BLOCK_ROWS), np.float32))

    def mask_for(self, rows: int, mask: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
        """The mask as the kernels take it: at least `rows` rows, all true if there is none."""
        if mask is not None:
            return np.ascontiguousarray(mask, np.bool_)
        if len(self._all_allowed) < rows:
            self._all_allowed = np.ones((rows, self._choices), np.bool_)
        return self._all_allowed

    def blank(self, rows: int, mask: NDArray[np.bool_] | None = None) -> Chosen:
        """Arrays for a kernel to write its choices to."""
        return Chosen(
            self.mask_for(rows, mask),
            np.empty((rows, self._action.continuous), np.float32),
            np.empty((rows, len(self._action.branches)), np.int64),
            np.empty(rows, np.float32),
        )

    def flatten(self, observations: Observations) -> Floats:
        """[N, width], and no copy where there is one part."""
        parts = [observations[n].reshape(len(observations[n]), s) for n, s in self._sizes.items()]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.ascontiguousarray(joined, np.float32)

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: Floats | None = None,
    ) -> Choice:
        flat = self.flatten(observations)
        noise = self._no_noise if generator is None else self._noise(len(flat), generator)
        chosen = self.blank(len(flat), mask)
        self._act_kernel(self.net, self._scratch, flat, noise, chosen)
        return Choice(chosen.continuous, chosen.discrete, chosen.log_prob)

    def _noise(self, rows: int, generator: torch.Generator) -> Floats:
        if not self._draws or len(self._draws[0]) != rows:
            widths = filter(None, (self._action.continuous, *self._action.branches))
            self._draws = [np.empty((rows, width), np.float32) for width in widths]
            self._fills: list[Any] = [torch.from_numpy(each).uniform_ for each in self._draws]
            if self._action.continuous:
                self._fills[0] = torch.from_numpy(self._draws[0]).normal_
        for fill in self._fills:
            fill(generator=generator)
        return self._draws[0] if len(self._draws) == 1 else np.concatenate(self._draws, axis=1)

    def _table(self, modules: Iterable[nn.Module], after: list[list[int]]) -> list[list[int]]:
        """A row for each linear layer. The first reads the last of `after`, or the observations."""
        table: list[list[int]] = []
        for module in modules:
            if isinstance(module, nn.Linear):
                source = (after + table)[-1][layers.PLACE] if after or table else 0
                starts = self._start_of[module.weight], self._start_of[module.bias]
                shape = [source, module.in_features, self._places, module.out_features]
                table.append([*shape, *starts, layers.LINEAR, False])
                self._places += module.out_features
            else:
                table[-1][layers.ACTIVATION] = KINDS[type(module)]
        return table

    def _scaling(self, policy: Policy) -> Scaling:
        means = []
        variances = []
        limits = []
        for name, size in self._sizes.items():
            normaliser = policy.inputs.standardised.get(name)
            means.append(normaliser.mean if normaliser else torch.zeros(size))
            variances.append(normaliser.variance if normaliser else torch.ones(size))
            limits.append(torch.full((size,), policy.settings.obs_clip if normaliser else math.inf))
        mean, variance, limit = map(move_into_one_array, (means, variances, limits))
        return Scaling(mean, variance, limit, MIN_OBSERVATION_STD)
