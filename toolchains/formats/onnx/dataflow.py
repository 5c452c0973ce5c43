"""Describes a float model to `toolchains.dataflow`. Its channels are the second axis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from toolchains.dataflow.graph import Array, Dataflow, Operation, Role, Weights
from toolchains.formats.onnx import graph

_MOVES = (
    *("Concat", "DepthToSpace", "Flatten", "GlobalMaxPool", "Identity", "MaxPool", "Reshape", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Transpose", "Unsqueeze"),
)
_CARRIERS = (
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Identity", "LeakyRelu", "MaxPool", "PRelu", "ReduceMax"),
    *("ReduceMean", "Relu", "Resize"),
)
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{"Add": np.add, "Div": np.divide, "Max": np.maximum, "Min": np.minimum, "Mul": np.multiply, "Sub": np.subtract},
    "Clip": lambda x, low=None, high=None: np.clip(x, -np.inf if low is None else low, high),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Tanh": np.tanh,
}


class Description:
    """Its keys are the tensors' names. The model's constants must be initializers, and its opset 11 or later."""

    def __init__(self, model: onnx.ModelProto) -> None:
        main = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self.stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        floats = (
            each for each in (*main.input, *main.value_info, *main.output) if each.type.tensor_type.elem_type == 1
        )
        self.shapes = {
            each.name: graph.describe(each)["shape"] or [] for each in floats if each.name not in self.stored
        }
        self.nodes = {self._operation(node): node for node in model.graph.node if node.output}
        # The body of a loop or a branch may read any tensor, which must then stay as it is.
        bodies = list(graph.graphs(model.graph))[1:]
        outputs = [each.name for body in (model.graph, *bodies) for each in body.output]
        outputs += [name for body in bodies for node in body.node for name in node.input]
        self.flow = Dataflow(list(self.nodes), [each.name for each in model.graph.input], outputs)

    def _operation(self, node: onnx.NodeProto) -> Operation:
        inputs = tuple(name for name in node.input if name and name not in self.stored)
        if node.domain or not inputs or not all(name in self.shapes for name in (*inputs, *node.output)):
            return Operation(inputs, tuple(node.output))
        weights, ceiling, result = self._weights(node), self._ceiling(node), self.shapes[node.output[0]]
        role: Role = "layer" if weights else "carrier" if ceiling else self._role(node, inputs, result)
        fills = tuple(place for place, name in enumerate(inputs) if self.shapes[name] == result)
        return Operation(
            inputs, tuple(node.output), role, weights, self._function(node), node.op_type in _MOVES, fills, ceiling
        )

    def _weights(self, node: onnx.NodeProto) -> Weights | None:
        if (
            node.op_type != "Conv"
            or node.input[0] in self.stored
            or any(e and e not in self.stored for e in node.input[1:])
        ):
            return None
        values, groups = self.stored[node.input[1]], _attributes(node).get("group", 1)
        kernels = values.reshape(*values.shape[:2], -1)
        if groups == 1:
            return Weights.of(kernels.transpose(0, 2, 1), False)
        return Weights.of(kernels.transpose(1, 2, 0), True) if values.shape[:2] == (groups, 1) else None

    def _ceiling(self, node: onnx.NodeProto) -> float | None:
        ends = [self.stored.get(name) for name in node.input[1:]] if node.op_type == "Clip" else []
        return (
            float(ends[1].item()) if len(ends) == 2 and ends[0] == 0 and ends[1] is not None and ends[1] > 0 else None
        )

    def _role(self, node: onnx.NodeProto, inputs: tuple[str, ...], result: list[int | None]) -> Role:
        op, stored = node.op_type, [self.stored[name] for name in node.input if name in self.stored]
        same_channels = [
            len(self.shapes[name]) == len(result) > 2 and self.shapes[name][1] == result[1] for name in inputs
        ]
        if op == "Mul" and len(inputs) == 2:
            return "product" if len(result) > 2 else "other"
        if not all(same_channels) or len(node.output) > 1:
            return "other"
        if op in ("Add", "Mul", "Sub") or (op == "Div" and node.input[1] in self.stored):
            return "carrier" if all(each.size == 1 for each in stored) else "other"
        pads_nothing = op == "Pad" and not any(each.any() for each in stored if each.dtype.kind == "f")
        if inputs == (node.input[0],) and (op in _CARRIERS or pads_nothing):
            return "carrier"
        return "gated" if op == "HardSwish" else "other"

    def _function(self, node: onnx.NodeProto) -> Callable[..., Array] | None:
        if node.op_type not in _FUNCTIONS or any(
            self.stored[name].size > 1 for name in node.input if name in self.stored
        ):
            return None
        # The tail of 1 / x is nearly flat, but there it is the ratios of the results that count.
        inverse = node.op_type == "Div" and node.input[1] not in self.stored
        if inverse or (node.op_type in ("Max", "Min") and len(node.input) != 2):
            return None

        def function(*given: Array) -> Array:
            values = iter(given)
            operands = (self.stored[e].item() if e in self.stored else next(values) if e else None for e in node.input)
            return _FUNCTIONS[node.op_type](*operands, **_attributes(node))

        return function


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
