"""A small builder for ONNX graphs of opset 9, which is what ML-Agents itself exports."""

import io
import warnings
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from rl_pipeline import __version__
from rl_pipeline.interop.onnx.layout import remove_layout_changes

OPSET = 9
IR_VERSION = 4
PRODUCER = "rl_pipeline"
BATCH = "batch"


class Graph:
    """An ONNX graph being built: a traced module, and then nodes added one at a time.

    Values are known by their names. An operand that is not a name becomes a constant.
    """

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "policy", [], [])
        self._numbers = count()

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._graph.input.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape])
        )
        return name

    def output(
        self, name: str, value: Any, shape: Sequence[int | str], kind: int = TensorProto.FLOAT
    ) -> None:
        self._graph.node.append(helper.make_node("Identity", [self._operand(value)], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        name = self._new_name(operator)
        inputs = [self._operand(operand) for operand in operands]
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def columns(self, value: str, start: int, stop: int) -> str:
        return self("Slice", value, axes=[1], starts=[start], ends=[stop])

    def joined(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=1)

    def trace(
        self, module: torch.nn.Module, examples: Mapping[str, torch.Tensor], outputs: Sequence[str]
    ) -> None:
        """Add a module as PyTorch's exporter translates it. Each example becomes an input."""
        file = io.BytesIO()
        with warnings.catch_warnings():
            # The older exporter is the only one that reaches opset 9.
            warnings.simplefilter("ignore", DeprecationWarning)
            torch.onnx.export(
                module.eval(),
                tuple(examples.values()),
                file,  # type: ignore[arg-type]
                input_names=list(examples),
                output_names=outputs,
                dynamic_axes={name: {0: BATCH} for name in examples},
                opset_version=OPSET,
                # Otherwise equal weights are shared through Identity nodes, and so stop being
                # the constants that Barracuda's layers expect.
                keep_initializers_as_inputs=True,
                dynamo=False,
            )
        traced = onnx.load_from_string(file.getvalue())
        remove_layout_changes(traced)
        # The exporter drops unused inputs, but Unity feeds every sensor.
        for name, example in examples.items():
            self.input(name, example.shape[1:])
        self._graph.node.extend(traced.graph.node)
        self._graph.initializer.extend(traced.graph.initializer)

    def model(self) -> onnx.ModelProto:
        model = helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name=PRODUCER,
            producer_version=__version__,
        )
        onnx.checker.check_model(model, full_check=True)
        return model

    def _operand(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        name = self._new_name("constant")
        values = np.atleast_1d(np.asarray(operand, np.float32))
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def _new_name(self, kind: str) -> str:
        """The prefix keeps it apart from the exporter's names, such as Add_3."""
        return f"action_{kind}_{next(self._numbers)}"
