"""The edits of `[export]`: cutting a graph, moving an input's axes, and keeping unlike values out of one output.

Each takes a model whose shapes have been inferred. It finds its way through a view that onnx-ir makes without copying
the weights, and changes the protobuf itself. The view is never written out, since that would describe every weight
anew and drop empty fields, and so change the bytes of a deliverable.
"""

import difflib
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from toolchains.errors import Mistake
from toolchains.formats.onnx import graph, heads


class Step(TypedDict, total=False):
    """One step of the manifest's `assembly`. `op` names a NumPy function."""

    op: str
    inputs: list[str]
    axis: int | None
    axes: list[int]
    shape: list[int | None]
    output: str


def _shape(value: ir.Value | None) -> list[int | None]:
    sizes = value.shape if value else None
    return [size if isinstance(size, int) and size > 0 else None for size in sizes or ()]


def _origin(value: ir.Value | None) -> tuple[ir.Node | None, list[ir.Node]]:
    """Gives the node that computes the values, and the nodes that only move them on the way, last first."""
    moves = []
    while (node := value.producer() if value else None) is not None and node.op_type in heads.MOVES:
        moves.append(node)
        value = node.inputs[0]
    return node, moves


def cut(model: onnx.ModelProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """With no `inputs`, it keeps those that the outputs need. With no `outputs`, it keeps the model's own."""
    view = ir.from_proto(model).graph
    values = ir.convenience.create_value_mapping(view, include_subgraphs=False)
    typed = [each.name for each in (*model.graph.input, *model.graph.value_info, *model.graph.output)]
    for name in (*inputs, *outputs):
        if name not in typed:
            node = next((each for each in model.graph.node if each.name == name), None)
            close = list(node.output) if node else difflib.get_close_matches(name, typed, 1)
            fix = f' Did you mean "{close[0]}"?' if close else "\nFix: name an operator's output, as Netron shows it"
            raise Mistake(f'the model has no tensor "{name}" of a known type.{fix}')
        if name in inputs and None in (_shape(values[name]) or [None]):
            raise Mistake(f'the shape of "{name}" is known only as the model runs.\nFix: cut at another tensor')
    outputs = outputs or [each.name for each in model.graph.output]
    own = [each.name for each in model.graph.input if each.name not in inputs]
    part = ir.convenience.extract(view, [*inputs, *own], outputs)
    needed = {each.name for each in part.inputs if each.uses() or each.is_graph_output()}
    if unused := [name for name in inputs if name not in needed]:
        raise Mistake(f'no output depends on "{unused[0]}".\nFix: remove it from inputs in [export]')
    own = [name for name in own if name in needed]
    if inputs and own:
        raise Mistake(f'the outputs also need "{own[0]}".\nFix: add it, or a tensor after it, to inputs in [export]')
    return Extractor(model).extract_model(list(inputs or own), list(outputs))


def split_outputs(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[Step]]:
    """Gives the new model, and the steps that put its outputs together again."""
    view, steps = ir.from_proto(model).graph, list[Step]()
    writers, parts = heads.writers_of(model), dict[str, str]()

    def take_apart(value: ir.Value, called: str, top: bool) -> None:
        node, moves = _origin(value)
        last = top and all(each.op_type == "Identity" for each in moves)
        if not node or node.op_type != "Concat" or not (last or len(heads.holds_scores(writers, str(value.name))) > 1):
            parts[called] = str(value.name)
            return
        pieces = [f"{called}_{index}" for index in range(len(node.inputs))]
        for given, piece in zip(filter(None, node.inputs), pieces, strict=True):
            take_apart(given, piece, top=False)
        steps.append(Step(op="concatenate", inputs=pieces, axis=node.attributes.get_int("axis"), output=called))
        for move in reversed(moves):
            shape = _shape(move.outputs[0])
            if move.op_type == "Transpose":
                axes = list(move.attributes.get_ints("perm") or reversed(range(len(shape))))
                steps.append(Step(op="transpose", axes=axes, inputs=[called], output=called))
            elif move.op_type not in ("Identity", "Cast"):
                steps.append(Step(op="reshape", shape=shape, inputs=[called], output=called))

    for output in view.outputs:
        take_apart(output, str(output.name), top=True)
    if not steps:
        raise Mistake(
            "no output of the model is a concatenation.\n"
            "Fix: remove split_outputs, or name the tensors that you want as outputs in [export]"
        )
    taken = ir.convenience.create_value_mapping(view)
    for called, name in parts.items():
        if called != name:
            if called in taken:
                raise Mistake(f'the model already has a tensor "{called}".\nFix: use outputs in place of split_outputs')
            model.graph.node.append(helper.make_node("Identity", [name], [called]))
    return cut(onnx.shape_inference.infer_shapes(model, data_prop=True), (), list(parts)), steps


def normalize_boxes(model: onnx.ModelProto, width: int, height: int) -> int:
    """Divides a YOLO head's boxes and keypoints by the picture's size. Gives the number of tensors divided."""
    view, main, writers = ir.from_proto(model).graph, model.graph, heads.writers_of(model)
    divided: dict[ir.Node, int] = {}
    for head, axis in _coordinates_and_scores(writers, view.outputs, 4):
        divided |= dict([*_coordinates_and_scores(writers, head.inputs[2:], 2), (head, axis)])
    for concat, axis in divided.items():
        position = next(index for index, node in enumerate(main.node) if concat.outputs[0].name in node.output)
        name, shape = main.node[position].input[0], _shape(concat.inputs[0])
        sizes = np.resize([width, height], shape[axis] or 0).reshape([-1] + [1] * (len(shape) - axis - 1))
        factor = np.asarray(1 / (width if width == height else sizes), np.float32)
        main.initializer.append(numpy_helper.from_array(factor, f"{name}/pixel"))
        main.node[position].input[0] = f"{name}/normalized"
        main.node.insert(position, helper.make_node("Mul", [name, f"{name}/pixel"], [f"{name}/normalized"]))
    if not divided:
        raise Mistake(
            "no output of the model joins four rows of boxes with scores, as those of YOLOv8 and later do.\n"
            "Fix: use split_outputs in place of normalize_boxes"
        )
    return len(divided)


def _coordinates_and_scores(
    writers: heads.Writers, values: Sequence[ir.Value | None], rows: int
) -> Iterator[tuple[ir.Node, int]]:
    """Finds those of the values that join that many rows of coordinates with scores. Gives each Concat and its axis."""
    for node, _ in map(_origin, values):
        if node and node.op_type == "Concat" and (shape := _shape(node.inputs[0])):
            axis = node.attributes.get_int("axis", 0) % len(shape)
            scores = [heads.holds_scores(writers, str(each.name)) for each in node.inputs[:2] if each]
            if shape[axis] == rows and scores == [{False}, {True}]:
                yield node, axis


def move_input(model: onnx.ModelProto, name: str, axes: Sequence[int]) -> None:
    """The input keeps its name, and holds its former axes in that order. A Transpose puts them back."""
    main, view = model.graph, ir.from_proto(model).graph
    place = [each.name for each in main.input].index(name)
    dims, readers = main.input[place].type.tensor_type.shape.dim, view.inputs[place].consumers()
    for dim, size in zip(dims, [dims[axis].dim_value for axis in axes], strict=True):
        dim.dim_value = size
    for copy in [each for each in main.value_info if each.name == name]:  # A cut leaves such a copy.
        main.value_info.remove(copy)
    if len(readers) == 1 and readers[0].op_type == "DequantizeLinear" and readers[0].graph is view:
        position = view.index(readers[0]) + 1  # The cast must stay first, since it tells the input's scale.
        cast = main.node[position - 1]
        given, result = f"{cast.output[0]}/moved", cast.output[0]
        cast.output[0] = given
    else:
        given, result, position = name, f"{name}/moved", 0
        graph.rename(model, {name: result})
    main.node.insert(position, helper.make_node("Transpose", [given], [result], perm=np.argsort(axes).tolist()))
