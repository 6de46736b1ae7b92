"""A small builder for ONNX graphs of opset 9, which is what ML-Agents itself exports."""

import io
import warnings
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from rl_pipeline import __version__

OPSET, IR_VERSION = 9, 4
BATCH = "batch"


class Graph:
    """Values are known by their names. An operand that is not a name becomes a constant."""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "policy", [], [])
        self._numbers = count()

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._graph.input.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape])
        )
        return name

    def output(self, name: str, value: Any, shape: Sequence[int | str], kind: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [self._operand(value)], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        name = f"{operator}_{next(self._numbers)}"
        inputs = [self._operand(operand) for operand in operands]
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def columns(self, value: str, start: int, stop: int) -> str:
        return self("Slice", value, axes=[1], starts=[start], ends=[stop])

    def joined(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=1)

    def reshaped(self, value: str, *shape: int) -> str:
        return self("Reshape", value, self._constant(np.array([-1, *shape], np.int64)))

    def traced(
        self, module: torch.nn.Module, values: Sequence[str], examples: Sequence[Any]
    ) -> str:
        """Splice in a module that we know nothing about, as PyTorch's exporter translates it."""
        file, names = io.BytesIO(), [f"input_{index}" for index in range(len(values))]
        with warnings.catch_warnings():
            # The older exporter is the only one that reaches opset 9.
            warnings.simplefilter("ignore", DeprecationWarning)
            torch.onnx.export(
                module,
                tuple(examples),
                file,  # type: ignore[arg-type]
                input_names=names,
                dynamic_axes={name: {0: BATCH} for name in names},
                opset_version=OPSET,
                dynamo=False,
            )
        inner = onnx.compose.add_prefix(onnx.load_from_string(file.getvalue()), "encoder_").graph
        for name, value in zip(names, values, strict=True):
            self._graph.node.append(helper.make_node("Identity", [value], [f"encoder_{name}"]))
        self._graph.node.extend(inner.node)
        self._graph.initializer.extend(inner.initializer)
        return inner.output[0].name

    def model(self) -> onnx.ModelProto:
        model = helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="rl_pipeline",
            producer_version=__version__,
        )
        onnx.checker.check_model(model, full_check=True)
        return model

    def _operand(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        return self._constant(np.atleast_1d(np.asarray(operand, np.float32)))

    def _constant(self, values: Any) -> str:
        name = f"constant_{next(self._numbers)}"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name
