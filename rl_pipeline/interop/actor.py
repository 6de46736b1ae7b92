"""The acting half of a policy as plain arrays, and the check that a copy of it acts the same."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.models.policy import Policy

TOLERANCE = 1e-3  # on actions in [-1, 1]; float32 rounding stays far below it


class Layer(NamedTuple):
    """A dense layer as plain arrays."""

    weight: NDArray[np.float32]  # [outputs, inputs]
    bias: NDArray[np.float32]
    is_activated: bool = False


def array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def layers_of(modules: Iterable[nn.Module]) -> list[Layer]:
    layers: list[Layer] = []
    for module in modules:
        if isinstance(module, nn.Linear) and module.bias is not None:
            layers.append(Layer(array(module.weight), array(module.bias)))
        else:
            layers[-1] = layers[-1]._replace(is_activated=True)
    return layers


def gates_of(policy: Policy) -> Layer | None:
    """The LSTM as one layer from [features, hidden] to its gates: input, forget, cell, output."""
    if policy.recurrence is None:
        return None
    input_weight, hidden_weight, *biases = map(array, policy.recurrence.lstm.parameters())
    return Layer(np.concatenate([input_weight, hidden_weight], axis=1), biases[0] + biases[1])


def statistics(policy: Policy) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
    """For each part that is scaled: what is taken from it, and what it is then divided by."""
    inputs = policy.inputs
    standardised = {
        n: (array(each.mean), array(each.std)) for n, each in inputs.standardised.items()
    }
    ranged = {n: (each.offset, each.width) for n, each in inputs.ranged.items()}
    return standardised | ranged


def require_same(exported: NDArray[Any], expected: NDArray[Any], scale: Any = 1.0) -> None:
    if (
        exported.shape != expected.shape
        or not (abs(exported - expected) <= TOLERANCE * scale).all()
    ):
        raise UserError(
            "The exported model does not act as the policy does, so it was not written. A model"
            " class of your own can be exported only if it computes what rl_pipeline.Policy does."
        )
