"""Rewrites of a traced graph, which remove the nodes that Barracuda takes for a change of layout.

It keeps images channels last. On seeing such a node near a convolution, it assumes that the model
came from TensorFlow and reads the whole graph in another layout.
"""

import math

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

TO_CHANNELS_LAST = [0, 2, 3, 1]

Shapes = dict[str, tuple[int, ...]]  # without the batch axis, for values where all else is known


def remove_layout_changes(model: onnx.ModelProto) -> None:
    """Rewrite the model in place. Its outputs stay the same."""
    graph = model.graph
    shapes = _shapes(model)
    outputs = {output.name for output in graph.output}
    for node in list(graph.node):
        if node.output[0] in outputs or node.output[0] not in shapes:
            continue
        if node.op_type == "Reshape" and shapes.get(node.input[0]) == shapes[node.output[0]]:
            _bypass(graph, node)
        elif node.op_type == "Transpose" and _attribute(node, "perm") == TO_CHANNELS_LAST:
            _fold_into_weights(graph, node, shapes)
    for node in list(graph.node):
        is_constant = node.op_type == "Constant" and node.output[0] not in outputs
        if is_constant and not _readers(graph, node.output[0]):
            graph.node.remove(node)


def _fold_into_weights(graph: GraphProto, transpose: NodeProto, shapes: Shapes) -> None:
    """If its output is only flattened for linear layers, reorder their weights instead."""
    height, width, channels = shapes[transpose.output[0]]
    size = height * width * channels
    uses: list[tuple[str, int]] = []
    for reader in _readers(graph, transpose.output[0]):
        if reader.op_type not in ("Reshape", "Flatten") or shapes.get(reader.output[0]) != (size,):
            return
        found = _weights_reading(graph, reader.output[0], shapes)
        if found is None:
            return
        uses += found

    order = np.arange(size).reshape(height, width, channels).transpose(2, 0, 1).ravel()
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for name, first_column in uses:
        weight = numpy_helper.to_array(initializers[name]).copy()
        weight[:, first_column : first_column + size] = weight[:, first_column + order]
        initializers[name].CopyFrom(numpy_helper.from_array(weight, name))
    _bypass(graph, transpose)


def _weights_reading(graph: GraphProto, value: str, shapes: Shapes) -> list[tuple[str, int]] | None:
    """Each weight that multiplies this vector, and from which column. None if it has other uses."""
    uses = []
    for reader in _readers(graph, value):
        if _is_linear_layer(graph, reader, value):
            uses.append((reader.input[1], 0))
        elif reader.op_type == "Concat" and _attribute(reader, "axis") in (1, -1):
            later = _weights_reading(graph, reader.output[0], shapes)
            if later is None or not all(name in shapes for name in reader.input):
                return None
            start = 0
            for name in reader.input:
                if name == value:
                    uses += [(weight, start + column) for weight, column in later]
                start += math.prod(shapes[name])
        else:
            return None
    return uses


def _is_linear_layer(graph: GraphProto, node: NodeProto, value: str) -> bool:
    """Whether the node multiplies this value by a weight [outputs, inputs] that is its alone."""
    return (
        node.op_type == "Gemm"
        and value not in node.input[1:]
        and not _attribute(node, "transA")
        and _attribute(node, "transB") == 1
        and any(tensor.name == node.input[1] for tensor in graph.initializer)
        and len(_readers(graph, node.input[1])) == 1
    )


def _bypass(graph: GraphProto, node: NodeProto) -> None:
    """Remove the node, and give its readers its first input."""
    for reader in _readers(graph, node.output[0]):
        for index, name in enumerate(reader.input):
            if name == node.output[0]:
                reader.input[index] = node.input[0]
    graph.node.remove(node)


def _readers(graph: GraphProto, value: str) -> list[NodeProto]:
    return [node for node in graph.node if value in node.input]


def _attribute(node: NodeProto, name: str) -> object:
    values = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(values, None)


def _shapes(model: onnx.ModelProto) -> Shapes:
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {}
    for value in (*inferred.input, *inferred.value_info):
        shape = tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim[1:])
        if shape and all(shape):
            shapes[value.name] = shape
    return shapes
