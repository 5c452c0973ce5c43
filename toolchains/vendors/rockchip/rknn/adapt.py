"""Rewrites an ONNX model, exactly, into a form that rknn-toolkit2 takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import TensorProto, helper

from toolchains.formats.onnx import graph

_MOVES = ("Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def adapted(path: str, inputs: Sequence[Mapping[str, Any]]) -> str:
    """Gives the path of the model to load."""
    model = onnx.load(path)
    _state_pads(model)
    for value in model.graph.input:
        if value.type.tensor_type.elem_type == TensorProto.UINT8 and _is_only_cast(model, value.name):
            # The toolkit crashes on that Cast. librknnrt converts the bytes that it is given to any input's type.
            value.type.tensor_type.elem_type = TensorProto.FLOAT
            del model.graph.value_info[:]
    _put_channels_first(model, [each["name"] for each in inputs if each.get("layout") == "nhwc"])
    onnx.save(model, "adapted.onnx")
    return "adapted.onnx"


def _is_only_cast(model: onnx.ModelProto, name: str) -> bool:
    readers = (node for node in graph.nodes(model) if name in node.input)
    return name not in (each.name for each in model.graph.output) and all(
        node.op_type == "Cast" or (node.op_type in _MOVES and _is_only_cast(model, node.output[0])) for node in readers
    )


def _state_pads(model: onnx.ModelProto) -> None:
    """The toolkit gives a Conv of one axis a second, and then fails if that has `auto_pad`."""
    padding = [
        (node, each)
        for node in model.graph.node
        for each in node.attribute
        if node.op_type == "Conv" and each.name == "auto_pad" and each.s != b"NOTSET"
    ]
    main = onnx.shape_inference.infer_shapes(model, data_prop=True).graph if padding else onnx.GraphProto()
    tensors = (each for each in (*main.input, *main.value_info, *main.output) if each.type.tensor_type.elem_type)
    shapes = {each.name: graph.describe(each)["shape"] for each in tensors}
    shapes |= {each.name: list(each.dims) for each in main.initializer}
    for node, mode in padding:
        given, weights, result = (shapes.get(name) or [] for name in (*node.input[:2], node.output[0]))
        if all(len(shape) == 3 and shape[2] for shape in (given, weights, result)):
            steps = {each.name: each.ints[0] for each in node.attribute if each.ints}
            reach = (result[2] - 1) * steps.get("strides", 1) + (weights[2] - 1) * steps.get("dilations", 1) + 1
            total = max(0, reach - given[2])
            before = (total + (mode.s == b"SAME_LOWER")) // 2
            mode.CopyFrom(helper.make_attribute("pads", [before, total - before]))


def _put_channels_first(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """The toolkit takes any four axes for NCHW, and has the board's application give them as NHWC."""
    graph.rename(model, {name: f"{name}_nhwc" for name in names})
    for value in (value for value in model.graph.input if value.name in names):
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, [dims[axis].dim_value for axis in (0, 3, 1, 2)], strict=True):
            dim.dim_value = size
        move = helper.make_node("Transpose", [value.name], [f"{value.name}_nhwc"], perm=[0, 2, 3, 1])
        model.graph.node.insert(0, move)
