"""Names a converted model's inner tensors after the source's, so that a recipe can pick layers by name.

onnx2tf calls a layer's result after the next node, as in "MaxPool_2_input_nhwc" for that of a convolution.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import onnx

_MARK = re.compile(r"(marked_node_\d+)(_input(?=_nhwc)|_output(?=_nhwc))?")
_CAST = re.compile(r"_(?:Q|Deq)uantizeLinear_(?:In|Out)put")
_EDGE = re.compile(r"edge_(?:input|output)_\d+")


def mark(source: onnx.ModelProto) -> dict[str, tuple[str, str]]:
    """Numbers the nodes. Returns the first input and output of each, by its new name."""
    for index, node in enumerate(source.graph.node):
        node.name = f"marked_node_{index}"
    return {node.name: (next(iter(node.input), ""), next(filter(None, node.output), "")) for node in source.graph.node}


def restore(model: Any, marked: Mapping[str, tuple[str, str]], edges: Mapping[str, str]) -> None:
    """`edges` has the source's names of inputs and outputs, by those that onnx2tf saw."""
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        name = re.sub("^wa/", "/", (tensor.name or b"").decode(errors="replace"))  # its spelling of a leading slash
        name = _MARK.sub(lambda found: marked[found[1]][found[2] != "_input"] if found[1] in marked else found[0], name)
        name = _CAST.sub("", name)
        tensor.name = _EDGE.sub(lambda found: edges.get(found[0], found[0]), name).encode()
