"""How much arithmetic a policy takes to train."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn

from rl_pipeline.models.policy import Policy

FLOPS_A_PRODUCT = 6  # a multiply and an add: once forward, and twice backward


@torch.no_grad()
def training_flops(policy: Policy) -> int:
    """For one step in one epoch, counting only dense layers, convolutions and the LSTM."""
    products = 0

    def count(layer: nn.Linear | nn.Conv2d | nn.LSTM, inputs: Any, output: Any) -> None:
        nonlocal products
        if isinstance(layer, nn.LSTM):
            products += sum(weight.numel() for weight in layer.parameters())
        else:
            products += output.numel() * layer.weight[0].numel()

    parts = policy.spec.observations
    one_row = {name: np.ones((1, *part.shape), part.dtype) for name, part in parts.items()}
    with ExitStack() as stack:
        stack.enter_context(policy.eval_mode())
        for module in policy.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.LSTM):
                stack.enter_context(module.register_forward_hook(count))
        policy(policy.as_tensors(one_row))
    return FLOPS_A_PRODUCT * products
