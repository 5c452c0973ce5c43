"""Counts multiply-accumulates, which is how NPUs' work is measured."""

import math

from toolchains.formats.tflite.graph import Node


def count(node: Node) -> int:
    """Only the layers that have weights count. Any other operator gives 0."""
    data, weights, results = node.data, node.input(1), node.output.size
    if node.op in ("CONV_2D", "FULLY_CONNECTED"):
        return results * math.prod(weights.shape[1:])
    if node.op in ("DEPTHWISE_CONV_2D", "CONV_3D"):
        return results * math.prod(weights.shape[:-1])
    if node.op == "TRANSPOSE_CONV":
        return data.size * math.prod(weights.shape[:-1])
    if node.op == "BATCH_MATMUL" and data.rank > 1:
        return results * data.shape[-2 if node.option("adj_x") else -1]
    if node.op.endswith(("LSTM", "RNN")) and not node.custom:
        return math.prod(data.shape[:-1]) * sum(each.size for each in node.inputs if each.constant and each.rank == 2)
    return 0
