"""Puts the factors of `toolchains.dataflow.equalizing` into a float model."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from toolchains.dataflow import saturation
from toolchains.dataflow.equalizing import Equalized
from toolchains.dataflow.graph import Array
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.dataflow import Description

_RESTORED = "/unscaled"


def rescale(model: onnx.ModelProto, described: Description, plan: Equalized) -> None:
    """Each tensor then holds its channels divided by their factors, and keeps its name."""
    nodes: list[onnx.NodeProto] = []
    for operation, node in described.nodes.items():
        before, after = (
            plan.factors.get(operation.inputs[0] if operation.inputs else ""),
            plan.factors.get(node.output[0]),
        )
        if operation in plan.gates and before is not None:
            nodes += _reading_true_values(
                model, node, operation.inputs[0], before, len(described.shapes[node.output[0]])
            )
            continue
        if operation.weights and (before is not None or after is not None):
            _scale_layer(model, node, described.stored, operation.weights.depthwise, before, after)
        elif node.op_type in ("Add", "Sub") and after is not None:
            along = after.reshape(-1, *[1] * (len(described.shapes[node.output[0]]) - 2))
            for place, name in enumerate(node.input):
                if name in described.stored:
                    node.input[place] = _store(model, f"{node.output[0]}/shift", described.stored[name].item() / along)
        nodes.append(node)
    _set_nodes(model, nodes)


def clip(model: onnx.ModelProto, floors: Mapping[str, float]) -> None:
    """Cuts off what the gates of a rescaled model ignore. Any vendor's quantizer then leaves it out of its ranges."""
    spans = {name: span for name, span in saturation.spans(Description(model).flow).items() if name.endswith(_RESTORED)}
    spans |= {name: (floor, math.inf) for name, floor in floors.items()}
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in spans:
            low, high = np.clip(spans[name], -np.finfo(np.float32).max, np.finfo(np.float32).max)
            node.output[0] = f"{name}/whole"
            nodes.append(_clip(model, node.output[0], name, low, high))
    _set_nodes(model, nodes)


def _scale_layer(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    stored: Mapping[str, Array],
    depthwise: bool,
    before: Array | None,
    after: Array | None,
) -> None:
    weights = stored[node.input[1]]
    if before is not None:
        weights = weights * before.reshape(-1, *[1] * (weights.ndim - 2 + depthwise))
    if after is not None:
        weights = weights / after.reshape(-1, *[1] * (weights.ndim - 1))
        if any(node.input[2:]):
            node.input[2] = _store(model, f"{node.output[0]}/bias", stored[node.input[2]] / after)
    node.input[1] = _store(model, f"{node.output[0]}/weights", weights)


def _reading_true_values(
    model: onnx.ModelProto, gate: onnx.NodeProto, given: str, factors: Array, rank: int
) -> Iterator[onnx.NodeProto]:
    """A depthwise layer restores them. With a scale for each channel, its one weight is exact in 8 bits."""
    whole, ones = gate.op_type == "HardSwish", [1] * (rank - 2)
    name, (gain, shift) = gate.output[0] + ("/slope" if whole else _RESTORED), (1 / 6, 0.5) if whole else (1, 0)
    weights = _store(model, f"{name}/weights", (factors * gain).reshape(-1, 1, *ones))
    bias = _store(model, f"{name}/bias", np.full(len(factors), shift))
    yield helper.make_node("Conv", [given, weights, bias], [name], name, group=len(factors), kernel_shape=ones)
    if whole:
        yield _clip(model, name, opened := f"{gate.output[0]}/gate", 0, 1)
        yield helper.make_node("Mul", [given, opened], gate.output, gate.name)
    else:
        gate.input[:] = [name if each == given else each for each in gate.input]
        yield gate


def _clip(model: onnx.ModelProto, given: str, result: str, low: float, high: float) -> onnx.NodeProto:
    ends = _store(model, f"{result}/low", low), _store(model, f"{result}/high", high)
    return helper.make_node("Clip", [given, *ends], [result], f"{result}/clip")


def _store(model: onnx.ModelProto, name: str, values: ArrayLike) -> str:
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
    return name


def _set_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    read = {name for node in graph.nodes(model) for name in node.input} | {each.name for each in model.graph.output}
    used = [each for each in model.graph.initializer if each.name in read]
    del model.graph.initializer[:]
    model.graph.initializer.extend(used)
