"""The actor and the critic, with everything they need to work on raw observations."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import ModelSettings
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import Actions, ActionSpec, EnvSpec, Observations
from rl_pipeline.models.distribution import ActionDistribution
from rl_pipeline.models.encoders import Flatten, InputScaling, Parts, hidden_layers, linear
from rl_pipeline.models.normaliser import Normaliser

ACTOR_OUTPUT_GAIN = 0.01  # so that training starts from nearly uniform choices and zero means
MIN_RETURN_STD = 0.01  # so that a constant return does not blow the critic's targets up


class Choice(NamedTuple):
    """What the policy chose for N agents."""

    continuous: NDArray[np.float32]  # as sampled, which is what log_prob is of
    discrete: NDArray[np.int64]
    log_prob: NDArray[np.float32]

    def for_env(self) -> Actions:
        return Actions(self.continuous.clip(-1.0, 1.0), self.discrete)


class Policy(nn.Module):
    """The target of the `model` group. Shapes and action kinds come from the env's spec."""

    def __init__(self, spec: EnvSpec, **settings: Any) -> None:
        super().__init__()
        self.spec = spec
        self.settings = model = ModelSettings(**settings)
        _check_action_kind(model.action_kind, spec.action)
        size, choices = spec.action.continuous, sum(spec.action.branches)
        # The actor's outputs, end to end: means, state-dependent log stds, logits.
        self.output_sizes = [size, size if model.sigma_type == "conditioned" else 0, choices]

        self.inputs = InputScaling(spec.observations, model.obs_norm)
        self.actor_body, width = self._body()
        self.critic_body = None if model.share_encoder else self._body()[0]
        actor_widths = [model.actor_head_hidden_size] * model.actor_head_layer_num
        critic_widths = [model.critic_head_hidden_size] * model.critic_head_layer_num
        self.actor_head = self._head(width, actor_widths, sum(self.output_sizes), ACTOR_OUTPUT_GAIN)
        self.critic_head = self._head(width, critic_widths, 1, gain=1.0)
        learns_std = size > 0 and model.sigma_type == "independent"
        self.log_std = nn.Parameter(torch.full((size,), model.initial_log_std), learns_std)
        # Maps returns to the critic's units. It is the identity unless an algorithm updates it.
        self.value_scale = Normaliser((), MIN_RETURN_STD)

    def forward(
        self, observations: Parts, mask: Tensor | None = None
    ) -> tuple[ActionDistribution, Tensor]:
        """The distribution over actions, and the critic's output [N] in its own units."""
        inputs = self.inputs(observations)
        features = self.actor_body(inputs)
        critic_features = features if self.critic_body is None else self.critic_body(inputs)
        return self._distribution(features, mask), self.critic_head(critic_features).squeeze(1)

    def distribution(self, observations: Parts, mask: Tensor | None = None) -> ActionDistribution:
        """The actor alone."""
        return self._distribution(self.actor_body(self.inputs(observations)), mask)

    def value(self, observations: Parts) -> Tensor:
        """The critic alone: the expected discounted return [N]."""
        body = self.actor_body if self.critic_body is None else self.critic_body
        output = self.critic_head(body(self.inputs(observations))).squeeze(1)
        return self.value_scale.restore(output)

    @torch.no_grad()
    def rescale_values(self, returns: Tensor) -> None:
        """Fit the critic's units to these returns too, without changing any value that it gives.

        This is PopArt (van Hasselt et al., 2016). Were the values left to stretch with their units,
        so would the bootstrapped returns, which would stretch the units again.
        """
        scale, output = self.value_scale, self.critic_head[-1]
        assert isinstance(output, nn.Linear)
        was_fitted, old_mean, old_std = scale.count > 0, scale.mean.clone(), scale.std
        scale.update(returns)
        if was_fitted:  # a new critic's values are not worth keeping
            output.weight *= old_std / scale.std
            output.bias.copy_(scale(output.bias * old_std + old_mean))

    @torch.inference_mode()
    def act(
        self,
        observations: Observations,
        mask: NDArray[np.bool_] | None,
        generator: torch.Generator | None,
    ) -> Choice:
        """Sample with the generator or, given none, take the likeliest action."""
        allowed = None if mask is None else torch.as_tensor(mask, device=self.device)
        distribution = self.distribution(self.as_tensors(observations), allowed)
        action = distribution.mode() if generator is None else distribution.sample(generator)
        return Choice(*(part.cpu().numpy() for part in (*action, distribution.log_prob(action))))

    @property
    def device(self) -> torch.device:
        return self.log_std.device

    def as_tensors(self, observations: Observations) -> Parts:
        arrays = {
            name: np.require(observations[name], part.dtype, ["C_CONTIGUOUS", "WRITEABLE"])
            for name, part in self.spec.observations.items()
        }
        return {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def _distribution(self, features: Tensor, mask: Tensor | None) -> ActionDistribution:
        mean, std_offset, logits = self.actor_head(features).split(self.output_sizes, dim=1)
        log_std = self.log_std + std_offset if self.output_sizes[1] else self.log_std
        bounded = log_std.clamp(*self.settings.log_std_bounds)
        return ActionDistribution(mean, bounded, logits, self.spec.action.branches, mask)

    def _body(self) -> tuple[nn.Sequential, int]:
        """The encoder and the hidden layers after it, and the width of their output."""
        model = self.settings
        shapes = {name: part.shape for name, part in self.spec.observations.items()}
        if model.encoder is None:
            encoder = Flatten(shapes)
        else:
            encoder = build(model.encoder, "model.encoder", shapes=shapes)
            if not (isinstance(encoder, nn.Module) and hasattr(encoder, "output_size")):
                raise UserError("model.encoder must be a torch.nn.Module with an output_size.")
        widths = [encoder.output_size, *model.encoder_hidden_size_list]
        layers = hidden_layers(widths[0], widths[1:], model.activation)
        return nn.Sequential(encoder, *layers), widths[-1]

    def _head(self, inputs: int, widths: list[int], outputs: int, gain: float) -> nn.Sequential:
        layers = hidden_layers(inputs, widths, self.settings.activation)
        return nn.Sequential(*layers, linear([inputs, *widths][-1], outputs, gain))


def _check_action_kind(kind: str, action: ActionSpec) -> None:
    if not (action.continuous or action.branches):
        raise UserError("The env has no actions, so there is nothing to learn.")
    if (kind == "gaussian" and action.branches) or (kind == "categorical" and action.continuous):
        needed = "continuous" if kind == "gaussian" else "discrete"
        raise UserError(
            f"model={kind} is for {needed} actions only, but the env's actions are {action}."
            " Use model=mlp, which follows the env."
        )
