"""Adam and RMSprop, with a state that every backend can share."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import OptimizerSettings

USUAL_BETAS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.99)}


class Optimizer:
    """An optimizer for some of a model's parameters, with gradient clipping.

    It calls PyTorch's update rules without its optimizer classes, which take seconds to import.
    """

    def __init__(
        self, model: nn.Module, parameters: Iterable[nn.Parameter], settings: OptimizerSettings
    ) -> None:
        name_of = {parameter: name for name, parameter in model.named_parameters()}
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.names = [name_of[parameter] for parameter in self.parameters]
        self.settings = settings
        self.betas = settings.betas or USUAL_BETAS[settings.optimizer]
        self.learning_rate = 0.0
        self.steps = 0
        self.warmup_steps = 0  # over which the step size rises linearly to the learning rate
        # Running means of each gradient and of its square.
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]

    @property
    def step_size(self) -> float:
        """The learning rate of the next step."""
        if self.steps < self.warmup_steps:
            return self.learning_rate * (self.steps + 1) / self.warmup_steps
        return self.learning_rate

    def backward(self, loss: Tensor) -> None:
        """Set each parameter's `grad` to the loss's gradient."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()

    def gradient(self) -> list[Tensor]:
        """Each parameter's, after `backward`."""
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    @torch.no_grad()
    def step(self) -> Tensor:
        """Clip the gradient and apply it. Returns its norm before clipping."""
        limit = self.settings.grad_clip_value or torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, limit)
        self.step_unclipped()
        return norm

    @torch.no_grad()
    def step_unclipped(self) -> None:
        """Apply the gradient as it is, which saves measuring it."""
        self._apply_update_rule()
        self.steps += 1

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "momenta": dict(zip(self.names, self.momenta, strict=True)),
            "squares": dict(zip(self.names, self.squares, strict=True)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        for tensors, saved in ((self.momenta, state["momenta"]), (self.squares, state["squares"])):
            if len(saved) != len(tensors):
                raise UserError(
                    f"The checkpoint's optimizer has {len(saved)} parameters, and this model trains"
                    f" {len(tensors)}. To go on from its weights, use init_from=RUN."
                )
            for position, (name, tensor) in enumerate(zip(self.names, tensors, strict=True)):
                # An upgraded checkpoint has positions where it could not tell the names.
                tensor.copy_(saved[name if name in saved else position])

    def _apply_update_rule(self) -> None:
        weights: list[Tensor] = list(self.parameters)
        gradients: list[Any] = [weight.grad for weight in weights]
        momentum, decay = self.betas
        options: dict[str, Any] = {"lr": self.step_size, "eps": self.settings.eps}
        options |= {"weight_decay": 0.0, "maximize": False}
        device = weights[0].device.type
        foreach = device in ("cpu", "cuda")  # other devices, such as mps, lack these operations
        if self.settings.optimizer == "adam":
            fused = device == "cpu"  # on a GPU it would want its counts there
            counts = list(torch.full((len(weights),), float(self.steps)))
            state: Any = (self.momenta, self.squares, [], counts)
            options |= {"fused": fused, "foreach": foreach and not fused, "amsgrad": False}
            adam(weights, gradients, *state, beta1=momentum, beta2=decay, **options)
        else:
            counts = list(torch.zeros(len(weights)))
            options |= {"foreach": foreach, "centered": False, "momentum": momentum, "alpha": decay}
            rmsprop(weights, gradients, self.squares, [], self.momenta, counts, **options)
