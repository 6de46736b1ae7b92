"""The actor and the critic, with everything they need to work on raw observations."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.model_schema import ModelSettings
from rl_pipeline.envs.contract import Actions, ActionSpec, EnvSpec, Observations
from rl_pipeline.models.architecture import Architecture
from rl_pipeline.models.distribution import ActionDistribution
from rl_pipeline.models.encoders import Parts, hidden_layers
from rl_pipeline.models.initialisation import initialise
from rl_pipeline.models.memory import Memory, Recurrence
from rl_pipeline.models.normaliser import Normaliser
from rl_pipeline.models.value_head import MIN_RETURN_STD, ValueHead, rescale_output

# The most that goes through the critic at once, which bounds the memory that it takes.
CHUNK_ROWS = 4096
CHUNK_BYTES = 4_000_000


class Choice(NamedTuple):
    """What the policy chose for N agents."""

    continuous: NDArray[np.float32]  # as sampled, which is what log_prob is of
    discrete: NDArray[np.int64]
    log_prob: NDArray[np.float32]
    memory: NDArray[np.float32] | None = None  # [N, memory_size] for their next decisions

    def for_env(self) -> Actions:
        within = self.continuous
        return Actions(
            np.minimum(np.maximum(within, -1), 1) if within.size else within, self.discrete
        )


class Actor(Protocol):
    """A policy, or something faster that chooses as it does."""

    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: NDArray[np.float32] | None = None,
    ) -> Choice: ...


class Policy(nn.Module):
    """An actor and a critic: the target of the `model` group. Shapes come from the env's spec."""

    def __init__(self, spec: EnvSpec, **settings: Any) -> None:
        super().__init__()
        self.spec = spec
        self.settings = model = ModelSettings(**settings)
        _check_action_kind(model.action_kind, spec.action)
        size = spec.action.continuous
        choices = sum(spec.action.branches)
        # The actor's outputs, end to end: means, state-dependent log stds, logits.
        self.output_sizes = [size, size if model.sigma_type == "conditioned" else 0, choices]
        critic_activation = model.critic_activation or model.activation
        self.architecture = architecture = Architecture(spec.observations, model)
        self.pictures = architecture.pictures
        self.inputs = architecture.new_scaling()
        self.actor_body, width = architecture.new_body(model.activation)
        self.critic_body = None
        if not model.share_encoder:
            self.critic_body = architecture.new_body(critic_activation)[0]
        self.recurrence = Recurrence(width, model.memory_size) if model.memory_size else None
        # Whether the LSTM stands between the actor's body and its head, rather than beside them.
        self.is_serial = model.memory_size > 0 and model.memory_wiring == "serial"
        recalled_width = model.memory_size // 2
        actor_inputs = recalled_width if self.is_serial else width + recalled_width
        critic_inputs = actor_inputs if model.share_encoder else width + recalled_width
        actor_widths = [model.actor_head_hidden_size] * model.actor_head_layer_num
        critic_widths = [model.critic_head_hidden_size] * model.critic_head_layer_num
        self.actor_head = _head(
            actor_inputs, actor_widths, sum(self.output_sizes), model.activation
        )
        self.critic_head = _head(critic_inputs, critic_widths, 1, critic_activation)
        learns_std = size > 0 and model.sigma_type == "independent"
        self.log_std = nn.Parameter(torch.full((size,), model.initial_log_std), learns_std)
        # Maps returns to the critic's units. It is the identity unless an algorithm updates it.
        self.value_scale = Normaliser((), MIN_RETURN_STD)
        self.signal_heads = nn.ModuleDict()  # further outputs of the critic, by signal

        ours = 0 if model.encoder is None else 1  # a user's encoder keeps its own weights
        actor = [*list(self.actor_body)[ours:], *self.actor_head]
        critic = [*list(self.critic_body or ())[ours:], *self.critic_head]
        initialise(model.weight_init, actor, critic, is_gaussian=size > 0)

    def forward(
        self, observations: Parts, mask: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[ActionDistribution, Tensor]:
        """The distribution over actions, and the critic's output [N] in its own units."""
        distribution, features = self._run(observations, mask, memory)
        return distribution, self.critic_head(features).squeeze(1)

    def with_every_value(
        self, observations: Parts, mask: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[ActionDistribution, list[Tensor]]:
        """`forward`, with each signal's value [N] after the env's."""
        if not self.signal_heads:
            distribution, value = self(observations, mask, memory)
            return distribution, [value]
        distribution, features = self._run(observations, mask, memory)
        return distribution, self._every_value(features)

    def distribution(
        self, observations: Parts, mask: Tensor | None = None, memory: Memory | None = None
    ) -> ActionDistribution:
        """The actor alone."""
        return self.distribution_from(self.actor_features(self.inputs(observations), memory), mask)

    def actor_features(self, inputs: Parts, memory: Memory | None) -> Tensor:
        """What the actor's head reads, from observations that are already scaled."""
        return self._perceive(inputs, memory)[0]

    def distribution_from(self, features: Tensor, mask: Tensor | None) -> ActionDistribution:
        model = self.settings
        mean, std_offset, logits = self.actor_head(features).split(self.output_sizes, dim=1)
        log_std = self.log_std + std_offset if self.output_sizes[1] else self.log_std
        return ActionDistribution(
            mean.tanh() if model.bound_type == "tanh" else mean,
            log_std.clamp(*model.log_std_bounds),
            logits,
            self.spec.action.branches,
            mask,
            model.randn_clip_value,
            is_squashed=model.bound_type == "squash",
        )

    def critic(self, observations: Parts, memory: Memory | None = None) -> Tensor:
        """The critic alone [N], in its own units."""
        if self.critic_body is None or self.recurrence is not None:
            return self(observations, None, memory)[1]
        return self.critic_head(self.critic_body(self.inputs(observations))).squeeze(1)

    def every_critic(self, observations: Parts, memory: Memory | None = None) -> list[Tensor]:
        """`critic`, with each signal's value [N] after the env's."""
        if not self.signal_heads:
            return [self.critic(observations, memory)]
        if self.critic_body is None or self.recurrence is not None:
            return self.with_every_value(observations, None, memory)[1]
        return self._every_value(self.critic_body(self.inputs(observations)))

    def value(self, observations: Parts, memory: Memory | None = None) -> Tensor:
        """The expected discounted return [N]."""
        return self.value_scale.restore(self.critic(observations, memory))

    def remember(self, observations: Parts, memory: Memory | None) -> Tensor:
        """The memory after each of these sequences."""
        after = self._perceive(self.inputs(observations), memory)[2]
        assert after is not None
        return after

    def add_value_head(self, signal: str) -> None:
        """One more output of the critic. Add it before the weights are given to an optimizer."""
        output = self.critic_head[-1]
        assert isinstance(output, nn.Linear)
        self.signal_heads[signal] = ValueHead(output.in_features)

    @property
    def value_heads(self) -> list[Any]:
        """The env's, which is the policy itself, and then each signal's."""
        return [self, *self.signal_heads.values()]

    @property
    def has_own_code(self) -> bool:
        """Whether any of it was written by the user."""
        return self.settings.encoder is not None or type(self) is not Policy

    @contextmanager
    def eval_mode(self) -> Iterator[None]:
        """For all but a gradient step, since a user's module may have dropout or batch norm."""
        if not (self.training and self.has_own_code):
            yield
            return
        self.eval()
        try:
            yield
        finally:
            self.train()

    def critic_parameters(self) -> list[nn.Parameter]:
        """Those that have no bearing on the actions."""
        modules = (self.critic_body or nn.Module(), self.critic_head, self.signal_heads)
        return [parameter for module in modules for parameter in module.parameters()]

    def keep_std_in_bounds(self) -> None:
        """Beyond a bound the log std has no gradient, so it could never come back."""
        if self.spec.action.continuous:
            self.log_std.detach().clamp_(*self.settings.log_std_bounds)

    def new_critic_body(self) -> tuple[nn.Sequential, int]:
        """Fresh layers like the critic's own, for another critic, and the width of their output."""
        activation = self.settings.critic_activation or self.settings.activation
        return self.architecture.new_body(activation, follows_goals=False)

    def rescale_values(self, returns: Tensor) -> None:
        output = self.critic_head[-1]
        assert isinstance(output, nn.Linear)
        rescale_output(output, self.value_scale, returns)

    @torch.inference_mode()
    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
        memory: NDArray[np.float32] | None = None,
    ) -> Choice:
        """Sample with the generator or, given none, take the likeliest action."""
        allowed = None if mask is None else torch.as_tensor(mask, device=self.device)
        before = None if memory is None else Memory(torch.as_tensor(memory, device=self.device))
        inputs = self.inputs(self.as_tensors(observations))
        features, _, after = self._perceive(inputs, before)
        distribution = self.distribution_from(features, allowed)
        action = distribution.mode() if generator is None else distribution.sample(generator)
        chosen = (*action, distribution.log_prob(action), *(() if after is None else (after,)))
        return Choice(*(part.cpu().numpy() for part in chosen))

    def estimate_values(
        self, observations: Observations | Parts, memory: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """`value` for any number of rows. `memory` [N, memory_size] is what came before each."""
        return self.estimate_every_value(observations, memory)[0]

    @torch.no_grad()
    def estimate_every_value(
        self, observations: Observations | Parts, memory: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """[value heads, N] in the rewards' units."""
        row_bytes = sum(part[:1].nbytes for part in observations.values())
        chunk = min(CHUNK_BYTES // max(row_bytes, 1) + 1, CHUNK_ROWS)
        heads = self.value_heads
        values = np.empty((len(heads), len(memory)), np.float32)
        with self.eval_mode():
            for start in range(0, len(memory), chunk):
                rows = slice(start, start + chunk)
                parts = self.as_tensors({name: part[rows] for name, part in observations.items()})
                before = Memory(torch.from_numpy(memory[rows]).to(self.device))
                for index, output in enumerate(self.every_critic(parts, before)):
                    values[index, rows] = heads[index].value_scale.restore(output).cpu().numpy()
        return values

    @property
    def device(self) -> torch.device:
        return self.log_std.device

    def as_tensors(self, observations: Mapping[str, NDArray[Any] | Tensor]) -> Parts:
        """On the policy's device, where some may be already."""
        tensors = {}
        for name, part in self.spec.observations.items():
            values = observations[name]
            if not isinstance(values, Tensor):
                array = np.require(values, part.dtype, ["C_CONTIGUOUS", "WRITEABLE"])
                values = torch.from_numpy(array)
            tensors[name] = values.to(self.device)
        return tensors

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def _run(
        self, observations: Parts, mask: Tensor | None, memory: Memory | None
    ) -> tuple[ActionDistribution, Tensor]:
        """The distribution over actions, and what the critic's head reads."""
        inputs = self.inputs(observations)
        features, recalled, _ = self._perceive(inputs, memory)
        critic_features = features
        if self.critic_body is not None:
            if recalled is not None and self.is_serial:
                recalled = recalled.detach()
            critic_features = _beside(self.critic_body(inputs), recalled)
        return self.distribution_from(features, mask), critic_features

    def _every_value(self, features: Tensor) -> list[Tensor]:
        *hidden, output = self.critic_head
        for layer in hidden:
            features = layer(features)
        signals = [head(features) for head in self.signal_heads.values()]
        return [output(features).squeeze(1), *signals]

    def _perceive(
        self, inputs: Parts, memory: Memory | None
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """What the actor's head reads and, with a memory, the LSTM's output and its next state."""
        features = self.actor_body(inputs)
        if self.recurrence is None:
            return features, None, None
        if memory is None:  # an episode's start
            memory = Memory(features.new_zeros(len(features), self.settings.memory_size))
        recalled, after = self.recurrence(features, memory)
        return recalled if self.is_serial else _beside(features, recalled), recalled, after


def _head(inputs: int, widths: list[int], outputs: int, activation: str) -> nn.Sequential:
    layers = hidden_layers(inputs, widths, activation)
    return nn.Sequential(*layers, nn.Linear([inputs, *widths][-1], outputs))


def _beside(features: Tensor, recalled: Tensor | None) -> Tensor:
    return features if recalled is None else torch.cat([features, recalled], dim=1)


def _check_action_kind(kind: str, action: ActionSpec) -> None:
    if not (action.continuous or action.branches):
        raise UserError("The env has no actions, so there is nothing to learn.")
    if (kind == "gaussian" and action.branches) or (kind == "categorical" and action.continuous):
        needed = "continuous" if kind == "gaussian" else "discrete"
        raise UserError(
            f"model={kind} is for {needed} actions only, but the env's actions are {action}."
            " Use model=mlp, which follows the env."
        )
