"""The weights that a policy starts from."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import nn

from rl_pipeline.models.attention import EntityAttention
from rl_pipeline.models.goals import HyperLayer
from rl_pipeline.models.visual import ResidualBlock

HIDDEN_GAIN = math.sqrt(2)
ACTOR_OUTPUT_GAIN = 0.01  # so that training starts from nearly uniform choices and zero means
RESIDUAL_SCALE = 0.1  # so that a stack of blocks starts near the identity, and does not blow up


def _within(modules: Iterable[nn.Module], *kinds: type) -> Iterator[nn.Linear]:
    for module in modules:
        if isinstance(module, kinds):
            yield module  # type: ignore[misc]
        elif not isinstance(module, EntityAttention | HyperLayer):  # which have their own scheme
            yield from _within(module.children(), *kinds)


def _orthogonal(layer: nn.Linear, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)


def _widening(layer: nn.Linear) -> float:
    """The factor by which an orthogonal layer shrinks each output because it has fewer inputs."""
    outputs, inputs = layer.weight.flatten(1).shape
    return math.sqrt(max(outputs / inputs, 1))


@torch.no_grad()
def initialise(
    scheme: str, actor: list[nn.Module], critic: list[nn.Module], is_gaussian: bool
) -> None:
    """Each list ends in its output layer. The scheme "torch" leaves PyTorch's own weights."""
    if scheme in ("orthogonal", "fan_in"):
        for layer in _within(actor[:-1] + critic[:-1], nn.Linear, nn.Conv2d):
            _orthogonal(layer, HIDDEN_GAIN * (_widening(layer) if scheme == "fan_in" else 1))
        for block in _within(actor + critic, ResidualBlock):
            *_, last = _within([block], nn.Conv2d)
            last.weight *= RESIDUAL_SCALE
        gains = (ACTOR_OUTPUT_GAIN, 1.0)
        for layer, gain in zip(_within([actor[-1], critic[-1]], nn.Linear), gains, strict=True):
            _orthogonal(layer, gain)
    elif scheme == "di_engine_ppo":
        for layer in _within(actor + critic, nn.Linear):
            _orthogonal(layer, HIDDEN_GAIN if is_gaussian else 1.0)
        for layer in _within(actor if is_gaussian else (), nn.Linear):
            layer.weight *= ACTOR_OUTPUT_GAIN  # the hidden layers too


@torch.no_grad()
def initialise_by_fan_in(model: nn.Module) -> None:
    """As ML-Agents starts its reward models, whose raw outputs its `strength` is tuned for."""
    for layer in _within([model], nn.Linear, nn.Conv2d):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        nn.init.zeros_(layer.bias)
