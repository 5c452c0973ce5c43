"""The edits of `[export]`: cutting a graph, moving an input's axes, and keeping unlike values out of one output.

Each takes a model whose shapes have been inferred.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from toolchains.errors import Mistake
from toolchains.formats.onnx import graph

Step = dict[str, Any]
_MOVES = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SCORES = ("Sigmoid", "Softmax")


class _Wiring:
    def __init__(self, model: onnx.ModelProto) -> None:
        main = model.graph
        self.writers = {name: node for node in main.node for name in node.output}
        self.values = {each.name: each for each in (*main.input, *main.value_info, *main.output)}

    def shape(self, name: str) -> list[Any]:
        return list(graph.describe(self.values[name])["shape"] or ()) if name in self.values else []

    def origin(self, name: str) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
        """The node that computes those values, and those that only move them on the way, last first."""
        moves = []
        while (node := self.writers.get(name)) and node.op_type in _MOVES:
            moves.append(node)
            name = node.input[0]
        return node, moves

    def holds_scores(self, name: str) -> set[bool]:
        """Whether its values are scores from 0 to 1. Both, if some are."""
        node, _ = self.origin(name)
        if node and node.op_type == "Concat":
            return set().union(*map(self.holds_scores, node.input))
        return {bool(node and node.op_type in _SCORES)}


def _attribute(node: onnx.NodeProto, name: str) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)


def cut(model: onnx.ModelProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """With no `inputs`, it keeps those that the outputs need; with no `outputs`, the model's own."""
    wiring = _Wiring(model)
    for name in (*inputs, *outputs):
        if name not in wiring.values:
            node = next((each for each in model.graph.node if each.name == name), None)
            close = list(node.output) if node else difflib.get_close_matches(name, wiring.values, 1)
            fix = f'Did you mean "{close[0]}"?' if close else "\nFix: name an operator's output, as Netron shows it"
            raise Mistake(f'the model has no tensor "{name}" of a known type. {fix}'.replace(" \n", "\n"))
        if name in inputs and (not wiring.shape(name) or None in wiring.shape(name)):
            raise Mistake(f'the shape of "{name}" is known only as the model runs.\nFix: cut at another tensor')
    outputs = outputs or [each.name for each in model.graph.output]
    stored, needed, waiting = {each.name for each in model.graph.initializer}, set(), list(outputs)
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            node = None if name in inputs or name in stored else wiring.writers.get(name)
            waiting += _read_by(node) if node else ()
    if unused := [name for name in inputs if name not in needed]:
        raise Mistake(f'no output depends on "{unused[0]}".\nFix: remove it from inputs in [export]')
    own = [each.name for each in model.graph.input if each.name in needed and each.name not in inputs]
    if inputs and own:
        raise Mistake(f'the outputs also need "{own[0]}".\nFix: add it, or a tensor after it, to inputs in [export]')
    return Extractor(model).extract_model(list(inputs or own), list(outputs))


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for body in (each.g for each in node.attribute if each.HasField("g")):
        yield from (name for inner in body.node for name in _read_by(inner))


def split_outputs(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[Step]]:
    """Also gives the steps that put the new outputs together again."""
    wiring, steps = _Wiring(model), list[Step]()
    parts: dict[str, str] = {}

    def take_apart(name: str, called: str, top: bool) -> None:
        node, moves = wiring.origin(name)
        last = top and all(each.op_type == "Identity" for each in moves)
        if not node or node.op_type != "Concat" or not (last or len(wiring.holds_scores(name)) > 1):
            parts[called] = name
            return
        pieces = [f"{called}_{index}" for index in range(len(node.input))]
        for given, piece in zip(node.input, pieces, strict=True):
            take_apart(given, piece, top=False)
        steps.append({"op": "concatenate", "inputs": pieces, "axis": _attribute(node, "axis"), "output": called})
        for move in (each for each in reversed(moves) if each.op_type != "Identity"):
            step = {"op": "reshape", "shape": wiring.shape(move.output[0])}
            if move.op_type == "Transpose":
                backwards = list(range(len(step["shape"])))[::-1]
                step = {"op": "transpose", "axes": _attribute(move, "perm") or backwards}
            steps.append({**step, "inputs": [called], "output": called})

    for output in model.graph.output:
        take_apart(output.name, output.name, top=True)
    if not steps:
        raise Mistake(
            "no output of the model is a concatenation.\n"
            "Fix: remove split_outputs, or name the tensors that you want as outputs in [export]"
        )
    for called, name in parts.items():
        if called != name:
            if called in wiring.values or called in wiring.writers:
                raise Mistake(f'the model already has a tensor "{called}".\nFix: use outputs in place of split_outputs')
            model.graph.node.append(helper.make_node("Identity", [name], [called]))
    return cut(onnx.shape_inference.infer_shapes(model, data_prop=True), (), list(parts)), steps


def normalize_boxes(model: onnx.ModelProto, width: int, height: int) -> int:
    """Divides a YOLO head's boxes and keypoints by the picture's size. Gives the number of tensors divided."""
    wiring, divided = _Wiring(model), 0

    def divide(concat: onnx.NodeProto, position: int, axis: int) -> None:
        nonlocal divided
        name, shape = concat.input[position], wiring.shape(concat.input[position])
        sizes = np.resize([width, height], shape[axis]).reshape([-1] + [1] * (len(shape) - axis - 1))
        factor = np.asarray(1 / (width if width == height else sizes), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(factor, f"{name}/pixel"))
        scaling = helper.make_node("Mul", [name, f"{name}/pixel"], [f"{name}/normalized"])
        model.graph.node.insert(list(model.graph.node).index(concat), scaling)
        concat.input[position], divided = f"{name}/normalized", divided + 1

    def coordinates_first(name: str, count: int) -> tuple[onnx.NodeProto, int] | None:
        """A concatenation of that many rows with scores, and its axis."""
        node, _ = wiring.origin(name)
        if not node or node.op_type != "Concat" or len(node.input) < 2 or not wiring.shape(node.input[0]):
            return None
        axis = _attribute(node, "axis") % len(wiring.shape(node.input[0]))
        kinds = [wiring.holds_scores(each) for each in node.input[:2]]
        return (node, axis) if wiring.shape(node.input[0])[axis] == count and kinds == [{False}, {True}] else None

    for head, axis in filter(None, (coordinates_first(each.name, 4) for each in model.graph.output)):
        for keypoints in filter(None, [coordinates_first(name, 2) for name in head.input[2:]]):
            divide(keypoints[0], 0, keypoints[1])
        divide(head, 0, axis)
    if not divided:
        raise Mistake(
            "no output of the model joins four rows of boxes with scores, as those of YOLOv8 and later do.\n"
            "Fix: use split_outputs in place of normalize_boxes"
        )
    return divided


def move_input(model: onnx.ModelProto, name: str, axes: Sequence[int]) -> None:
    """The input keeps its name, and holds its former axes in that order. A Transpose puts them back."""
    main, wiring = model.graph, _Wiring(model)
    sizes = [wiring.shape(name)[axis] for axis in axes]
    for copy in [each for each in main.value_info if each.name == name]:  # which a cut leaves
        main.value_info.remove(copy)
    value = next(each for each in main.input if each.name == name)
    for dim, size in zip(value.type.tensor_type.shape.dim, sizes, strict=True):
        dim.dim_value = size
    readers = [node for node in main.node if name in _read_by(node)]
    if len(readers) == 1 and readers[0].op_type == "DequantizeLinear":  # it must stay first, to tell the input's scale
        cast = readers[0]
        given, result = f"{cast.output[0]}/moved", cast.output[0]
        cast.output[0], position = given, list(main.node).index(cast) + 1
    else:
        given, result, position = name, f"{name}/moved", 0
        graph.rename(model, {name: result})
    main.node.insert(position, helper.make_node("Transpose", [given], [result], perm=np.argsort(axes).tolist()))
