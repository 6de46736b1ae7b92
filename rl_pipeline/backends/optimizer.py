"""Adam and RMSprop, with their state in plain sight."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rl_pipeline.config.schema import DescentSettings

USUAL_BETAS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.99)}


class Optimizer:
    """PyTorch's update rules without its optimiser classes, which take seconds to import."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: DescentSettings) -> None:
        self.parameters = [weight for weight in parameters if weight.requires_grad]
        self.settings = settings
        self.betas = settings.betas or USUAL_BETAS[settings.optimizer]
        self.learning_rate = 0.0
        self.steps = 0
        # Running means of each gradient and of its square.
        self.momenta = [torch.zeros_like(weight) for weight in self.parameters]
        self.squares = [torch.zeros_like(weight) for weight in self.parameters]

    def descend(self, loss: Tensor) -> Tensor:
        """One step down the loss's clipped gradient. Gives the gradient's norm before clipping."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        for weight, gradient in zip(self.parameters, gradients, strict=True):
            weight.grad = gradient.contiguous()
        limit = self.settings.grad_clip_value or torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, limit)
        with torch.no_grad():
            self._step()
        self.steps += 1
        return norm

    def _step(self) -> None:
        weights: list[Tensor] = list(self.parameters)
        gradients: list[Any] = [weight.grad for weight in weights]
        momentum, decay = self.betas
        shared: dict[str, Any] = {"lr": self.learning_rate, "eps": self.settings.eps}
        shared |= {"weight_decay": 0.0, "maximize": False}
        device = weights[0].device.type
        foreach = device in ("cpu", "cuda")  # other devices, such as mps, lack these operations
        if self.settings.optimizer == "adam":
            fused = device == "cpu"  # on a GPU it would want its counts there
            counts = list(torch.full((len(weights),), float(self.steps)))
            state: Any = (self.momenta, self.squares, [], counts)
            shared |= {"fused": fused, "foreach": foreach and not fused, "amsgrad": False}
            adam(weights, gradients, *state, beta1=momentum, beta2=decay, **shared)
        else:
            counts = list(torch.zeros(len(weights)))
            shared |= {"foreach": foreach, "centered": False, "momentum": momentum, "alpha": decay}
            rmsprop(weights, gradients, self.squares, [], self.momenta, counts, **shared)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "momenta": self.momenta, "squares": self.squares}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        saved = (*state["momenta"], *state["squares"])
        for ours, theirs in zip((*self.momenta, *self.squares), saved, strict=True):
            ours.copy_(theirs)
