"""Translates a whole graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from toolchains.drivers.onnx_to_tflite.qdq import name_before_casts
from toolchains.drivers.onnx_to_tflite.translation import elementwise, moves, resizing, sums, windows
from toolchains.drivers.onnx_to_tflite.translation.call import Call, require
from toolchains.formats.onnx import graph
from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, holding, shaped
from toolchains.formats.tflite.rewrites.wiring import substituted

OPERATORS = elementwise.OPERATORS | moves.OPERATORS | resizing.OPERATORS | sums.OPERATORS | windows.OPERATORS
_TYPES = ("bool", "float32", "int8", "int16", "int32", "int64", "uint8")


class Untranslated(Exception):
    """Its text names the operator as the source does, and says why if other forms of it can be translated."""


def translate(model: onnx.ModelProto, orders: Mapping[str, Sequence[int]]) -> Graph:
    """The model's constants must have been folded. An input in `orders` holds its axes in that order."""
    stored = {each.name: each for each in model.graph.initializer}
    values, nodes, inputs = dict[str, Tensor](), Nodes(), []
    for edge in map(graph.describe, graph.real_inputs(model)):
        order = orders.get(edge["name"], range(len(edge["shape"])))
        inputs.append(shaped(Tensor(edge["name"], (), edge["dtype"]), [edge["shape"][axis] for axis in order]))
        values[edge["name"]] = nodes.transpose(inputs[-1], np.argsort(order).tolist())

    def tensor(name: str) -> Tensor:
        if name not in values:
            found = numpy_helper.to_array(stored[name])
            values[name] = holding(Tensor(name, (), found.dtype.name), found)
        return values[name]

    read = {name for node in model.graph.node for name in node.input} | {each.name for each in model.graph.output}
    for node in model.graph.node:
        call = Call(node, graph.opset(model))
        try:
            given = [each if each and each.size else None for each in (name and tensor(name) for name in node.input)]
            results = _results(call, given)
            require(read.isdisjoint(filter(None, node.output[len(results) :])), "more than its first output is used")
        except (LookupError, TypeError, ValueError) as error:
            raise Untranslated(f'{node.op_type} "{node.output[0]}" ({error})') from None
        names = _names(call, dict(zip(results, node.output, strict=False)))
        nodes += substituted(call, names)
        values |= {name: names.get(result, result) for name, result in zip(node.output, results, strict=False)}
    outputs = []
    for each in model.graph.output:
        result = tensor(each.name)
        outputs.append(nodes.reshape(result, result.shape, shaped(replace(result, name=each.name), result.shape)))
    return Graph(tuple(nodes), tuple(inputs), tuple(outputs))


def _results(call: Call, given: Sequence[Tensor | None]) -> Sequence[Tensor]:
    if call.node.domain not in ("", "ai.onnx") or call.op not in OPERATORS:
        raise Untranslated(f'{call.op} "{call.node.output[0]}"')
    found = OPERATORS[call.op](call, *given)
    results = [found] if isinstance(found, Tensor) else found
    require(all(each.dtype in _TYPES and each.size > 0 for each in results), "its result is empty, or of a rare type")
    return results


def _names(nodes: Sequence[Node], results: Mapping[Tensor, str]) -> dict[Tensor, Tensor]:
    """Names each new tensor after the source's. Transposes will cancel, so the last real work takes the name itself."""
    first = next(iter(results.values()))
    names = {node.output: f"{first}/{node.op.lower()}" for node in nodes}
    makers = {node.output: node for node in nodes}
    for tensor, name in results.items():
        while tensor in makers and makers[tensor].op in ("RESHAPE", "TRANSPOSE") and makers[tensor].data in makers:
            tensor = makers[tensor].data
        if tensor in makers:
            names[tensor] = name
    return {tensor: replace(tensor, name=name_before_casts(name)) for tensor, name in names.items()}
