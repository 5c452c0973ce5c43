"""Counts the multiply-accumulates of an ONNX model's layers."""

from __future__ import annotations

import math
from collections.abc import Collection

import onnx

from toolchains.formats.onnx import graph
from toolchains.shapes import multiplications

_UNCOUNTED = ("Einsum", "GRU", "LSTM", "RNN")


def share_without(model: onnx.ModelProto, left: Collection[onnx.NodeProto]) -> float | None:
    """The share in all but the nodes `left`, which a tool may have fused or renamed. None if that cannot be told."""
    left = [node for node in left if node.op_type.endswith(("Conv", "ConvTranspose", "Gemm", "MatMul", *_UNCOUNTED))]
    if not left:
        return 1.0
    main = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {each.name: graph.describe(each)["shape"] for each in (*main.input, *main.value_info, *main.output)}
    shapes |= {each.name: list(each.dims) for each in main.initializer}
    counts, names = {}, {name for node in left for name in (node.name, *node.output) if name}
    for node in (each for each in main.node if len(each.input) > 1):
        sides = [shapes.get(name) or [] for name in (*node.input[:2], node.output[0])]
        if node.op_type in _UNCOUNTED or any(None in side for side in sides):
            return None
        if count := multiplications(node.op_type, *sides):
            counts[node.output[0]] = count, bool(names & {node.name, *node.output})
    outside = [count for count, is_left in counts.values() if is_left]
    return 1 - math.fsum(outside) / sum(count for count, _ in counts.values()) if len(outside) == len(left) else None
