"""The acting half of a policy as plain arrays, and the check that a copy of it acts the same."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_pipeline.config.errors import UserError
from rl_pipeline.models.policy import Policy

TOLERANCE = 1e-3  # on actions in [-1, 1]; float32 rounding stays far below it


class Layer(NamedTuple):
    weight: NDArray[np.float32]  # [outputs, inputs]
    bias: NDArray[np.float32]


def array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def layers_after_encoder(policy: Policy) -> list[Layer]:
    """Each but the last is followed by the model's activation."""
    modules = [*list(policy.actor_body)[1:], *policy.actor_head]
    linear = [module for module in modules if isinstance(module, nn.Linear)]
    return [Layer(array(layer.weight), array(layer.bias)) for layer in linear]


def statistics(policy: Policy) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
    """The mean and std of each part that is standardised."""
    normalisers: Any = policy.inputs.normalisers
    pairs = zip(policy.inputs.standardised, normalisers, strict=True)
    return {name: (array(each.mean), array(each.std)) for name, each in pairs}


def require_same(exported: NDArray[Any], expected: NDArray[Any], scale: Any = 1.0) -> None:
    if (
        exported.shape != expected.shape
        or not (abs(exported - expected) <= TOLERANCE * scale).all()
    ):
        raise UserError(
            "The exported model does not act as the policy does, so it was not written. A model"
            " class of your own can be exported only if it computes what rl_pipeline.Policy does."
        )
