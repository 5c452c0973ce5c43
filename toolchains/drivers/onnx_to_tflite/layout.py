"""Decides which inputs and outputs of an ONNX model get their channels last, as NPUs want them."""

from collections.abc import Collection

import onnx

from toolchains.formats.onnx import graph
from toolchains.samples.layout import image_layout

_CHANNELS_FIRST = (
    *("AveragePool", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool", "GlobalMaxPool"),
    *("InstanceNormalization", "MaxPool", "SpaceToDepth"),
)
_OTHER_AXES = ("Einsum", "Flatten", "Gemm", "GRU", "LSTM", "MatMul", "Reshape", "RNN", "Shape", "Squeeze", "Unsqueeze")


def channels_last(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def input_orders(model: onnx.ModelProto, fixed: Collection[str]) -> dict[str, tuple[int, ...]]:
    """Gives the new order of axes for each input that has its channels first, unless it is among the `fixed` ones."""
    edges = [each for each in map(graph.describe, graph.real_inputs(model)) if 3 <= len(each["shape"]) <= 5]
    moved = (each for each in edges if each["name"] not in fixed and _has_channels_first(model, each))
    return {each["name"]: channels_last(len(each["shape"])) for each in moved}


def _has_channels_first(model: onnx.ModelProto, edge: graph.Edge) -> bool:
    """The first operator that gives its axes a meaning tells. If none does, a picture's shape tells."""
    same_axes, shape = {edge["name"]}, edge["shape"]
    for node in model.graph.node:
        if node.op_type in (*_CHANNELS_FIRST, "Transpose") and node.input[0] in same_axes:
            order = tuple(node.attribute[0].ints) if node.attribute else ()
            return node.op_type != "Transpose" or (len(shape) > 3 and order == channels_last(len(shape)))
        if node.op_type not in _OTHER_AXES and same_axes.intersection(node.input):
            same_axes.update(node.output)
    return len(shape) == 4 and image_layout(shape, None, "nhwc") == "nchw"
