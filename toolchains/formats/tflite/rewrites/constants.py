"""Finds what a graph computes that could have been stored, such as a shape that is worked out from another."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.data_movement import subscript
from toolchains.formats.tflite.rewrites.parts import Rewrite, array, holding, reshaped

_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "ADD": lambda node, first, second: first + second,
    "CAST": lambda node, values: values,
    "CONCATENATION": lambda node, *parts: np.concatenate(parts, node.option("axis")),
    "FLOOR_DIV": lambda node, first, second: first // second,
    "GATHER": lambda node, values, places: np.take(values, places, node.option("axis")),
    "MUL": lambda node, first, second: first * second,
    "REDUCE_PROD": lambda node, values, axes: np.prod(values, tuple(axes.ravel())),
    "STRIDED_SLICE": lambda node, values, *_: values[tuple(subscript(node))],
    "SUB": lambda node, first, second: first - second,
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), lambda node, values, *_: values),
}
_LONGEST_SHAPE = 64


class Constants:
    def __init__(self, graph: Graph) -> None:
        self.unsettled: set[Tensor] = set()
        """The tensors whose shape may depend on the data, whatever the file says."""
        self._values: dict[Tensor, Tensor] = {}
        self._halves = {node.output: node.data for node in graph.nodes if node.output.widened}
        self.rewrite = Rewrite("constants", (), self._fold, "worked out ahead of time, or given such values")
        for node in graph.nodes:
            given = replace(node, inputs=tuple(self._values.get(each, each) for each in node.inputs))
            if given.dynamic or _opaque(node) or self.unsettled.intersection(node.inputs):
                self.unsettled.update(node.outputs)
            elif len(node.outputs) == 1:
                with suppress(ArithmeticError, LookupError, TypeError, ValueError), np.errstate(all="raise"):
                    values = np.asarray(_evaluate(given), node.output.dtype).reshape(node.output.shape)
                    self._values[node.output] = holding(node.output, values)

    def knows(self, tensor: Tensor) -> bool:
        return tensor in self._values or tensor in self._halves

    def _stored(self, tensor: Tensor) -> Tensor:
        if tensor in self._halves:
            return holding(tensor, array(self._halves[tensor]).astype(np.float32))
        return self._values.get(tensor, tensor)

    def _fold(self, node: Node) -> list[Node] | None:
        if self.knows(node.output):
            return reshaped(self._stored(node.output), node.output)
        if not any(map(self.knows, node.inputs)):
            return None
        return [replace(node, inputs=tuple(map(self._stored, node.inputs)))]


def _opaque(node: Node) -> bool:
    """Tells whether its outputs' shapes follow from code outside this graph. A loop that keeps its shapes is clear."""
    if node.op == "WHILE":
        pairs = zip(node.inputs, node.outputs, strict=False)
        return any(given.shape != result.shape or -1 in result.signature[1:] for given, result in pairs)
    return node.custom or node.op == "IF"


def _evaluate(node: Node) -> NDArray[Any]:
    """Computes a node's result from constants. Raises ValueError if that cannot be done."""
    if node.op == "SHAPE":
        return np.array(node.data.shape)
    if node.op == "PACK":
        return np.stack(list(map(array, node.inputs)), node.option("axis"))
    tensors = (*node.inputs, node.output)
    plain = all(each.dtype in ("int32", "int64") and not each.scale and each.size <= _LONGEST_SHAPE for each in tensors)
    does_more = node.option("fused_activation_function") or node.option("batch_dims")
    if node.op not in _ON_INTEGERS or not plain or does_more:
        raise ValueError("not arithmetic on shapes")
    return np.asarray(_ON_INTEGERS[node.op](node, *map(array, node.inputs)))
