"""Folds a TRANSPOSE that only feeds a dense layer into that layer's weights.

A model from PyTorch flattens its channels first, so in TFLite a TRANSPOSE comes before its first dense layer. Vela
before version 5 leaves that one to the CPU. Putting the weights' columns in the other order gives the same sums.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from toolchains.tflite import reader
from toolchains.tflite.flatbuffer import root
from toolchains.tflite.graph import Graph, Node

# Slots in TFLite's schema.
_SUBGRAPHS, _TENSORS, _OPERATORS, _BUFFER, _INPUTS = 2, 0, 3, 2, 1


def fold_transposes(data: bytearray) -> list[str]:
    """Changes the file in place, and gives the manifest's lines. Vela drops the TRANSPOSE, which nothing reads now."""
    graph, subgraphs = reader.read(data), root(memoryview(data)).tables(_SUBGRAPHS)
    buffers = [[tensor.number(_BUFFER, "I") for tensor in each.tables(_TENSORS)] for each in subgraphs]
    users, lines = Counter(buffer for each in buffers for buffer in each), []
    for transpose, following, dense in list(_flattenings(graph)):
        given, weights = transpose.input(0), dense.input(1)
        if users[buffers[0][graph.tensors.index(weights)]] > 1:
            continue
        # For each column as it stands, the place of its value before the TRANSPOSE.
        places = np.arange(given.size).reshape(given.shape).transpose(transpose.input(1).values).ravel()
        columns: Any = np.frombuffer(weights.data, np.int8).reshape(weights.shape)
        columns[:, places] = columns.copy()
        subgraphs[0].tables(_OPERATORS)[following.index or 0].overwrite_first(_INPUTS, "i", graph.tensors.index(given))
        lines.append(f'folded the TRANSPOSE before "{dense.output.name}" into its weights')
    return lines


def _flattenings(graph: Graph) -> Iterator[tuple[Node, Node, Node]]:
    """Each TRANSPOSE, the RESHAPE that follows it, and the dense layer that takes all of that as one row."""
    readers = Counter((*(tensor for node in graph.nodes for tensor in node.inputs), *graph.outputs))
    makers = {node.output: node for node in graph.nodes if node.outputs}
    for dense in (node for node in graph.nodes if node.op == "FULLY_CONNECTED"):
        weights, node, following = dense.input(1), dense, dense
        while readers[node.input(0)] == 1 and (maker := makers.get(node.input(0))) and node.op != "TRANSPOSE":
            if maker.op not in ("RESHAPE", "TRANSPOSE"):
                break
            node, following = maker, node
        if node.op != "TRANSPOSE" or following is dense or not node.input(1).values:
            continue
        given = node.input(0)
        own_weights = weights.constant and weights.dtype == "int8" and not weights.sparse and readers[weights] == 1
        same_scale = (given.scale, given.zero_point) == (node.output.scale, node.output.zero_point)
        if own_weights and same_scale and len(weights.data) and weights.shape[1:] == (given.size,):
            yield node, following, dense
