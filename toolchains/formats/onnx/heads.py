"""Finds where a detector joins its boxes with its scores. In one tensor they would have to share a scale."""

from collections.abc import Mapping

import onnx

MOVES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_PICKS = ("Gather", "GatherElements", "ReduceMax", "Slice", "Split", "TopK")
"""The results of these are some of the values of their first input."""
_SCORES = ("Sigmoid", "Softmax")
Writers = Mapping[str, onnx.NodeProto]


def writers_of(model: onnx.ModelProto) -> Writers:
    return {name: node for node in model.graph.node for name in node.output}


def _origin(writers: Writers, name: str, through: tuple[str, ...]) -> onnx.NodeProto | None:
    for _ in writers:  # A damaged graph may have a cycle.
        node = writers.get(name)
        if not node or node.op_type not in through or not node.input:
            return node
        if node.op_type == "TopK" and name != node.output[0]:  # These are the indices.
            return node
        name = node.input[0]
    return None


def holds_scores(writers: Writers, name: str) -> set[bool]:
    """Tells whether the values are scores from 0 to 1. The set holds both answers if only some of them are."""
    answers, waiting, seen = set(), [name], set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if (node := _origin(writers, name, MOVES)) and node.op_type == "Concat":
            waiting += node.input
        else:
            answers.add(bool((node := _origin(writers, name, MOVES + _PICKS)) and node.op_type in _SCORES))
    return answers


def joins_boxes(model: onnx.ModelProto) -> bool:
    writers = writers_of(model)
    return any(len(holds_scores(writers, value.name)) > 1 for value in model.graph.output)
