"""Resize, which has dozens of forms in ONNX and six in TFLite.

ONNX Runtime resizes an identity matrix along one axis, which shows how much each input counts for each output. If a
form of TFLite's gives the same weights, it is used. Otherwise the weights themselves are.
"""

import itertools
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from toolchains.drivers.onnx_to_tflite.translation import moves, sums
from toolchains.drivers.onnx_to_tflite.translation.call import Call, Translate, require
from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.data_movement import nearest_sources
from toolchains.formats.tflite.rewrites.parts import constant, integers, shaped

_FLAGS = ((False, False), (False, True), (True, False))
"""Each is `align_corners` and `half_pixel_centers`. The first suits the most runtimes."""
_LONGEST = 8192


def resize(call: Call, x: Tensor, *given: Tensor | None) -> Tensor:
    scales, sizes, *_ = (*(given[1:] if call.opset > 10 else given), None, None)
    require(call.stated("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    require(call.stated("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops")
    asked = zip(call.stated("axes") or range(x.rank), call.numbers(sizes or scales, "scales"), strict=True)
    changed = {axis % x.rank: each for axis, each in asked if each != (x.shape[axis] if sizes else 1)}
    weights = {axis: _weights(call, x.shape[axis], each) for axis, each in changed.items()}
    for op, flags in itertools.product(("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"), _FLAGS):
        same = all(np.allclose(each, _tflite_weights(op, each.shape, *flags), 0, 1e-4) for each in weights.values())
        if same and (result := _built_in(call, x, {axis: each.shape[1] for axis, each in weights.items()}, op, *flags)):
            return result
    for axis, each in weights.items():
        if call.stated("mode", "nearest") == "nearest":
            x = moves.take(call, x, each.argmax(0), axis)
        else:
            x = call.axis_from_end(sums.product(call, call.axis_to_end(x, axis), constant("weights", each)), axis)
    return x


def _weights(call: Call, size: int, asked: float) -> NDArray[Any]:
    """Gives [inputs, outputs]. `asked` is the new size, or a float for a factor."""
    require(size <= _LONGEST, f"it resizes an axis of more than {_LONGEST}")
    wanted = np.array([1, 1, size, asked]) if isinstance(asked, int) else np.array([1, 1, 1, asked], np.float32)
    inputs = ["x", *[""] * (call.opset > 10) * (1 + isinstance(asked, int)), "wanted"]
    node = helper.make_node("Resize", inputs, ["y"])
    node.attribute.extend(each for each in call.node.attribute if each.name not in ("axes", "scales"))
    given, results = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph([node], "probe", given, results, [numpy_helper.from_array(wanted, "wanted")])
    opsets = [helper.make_opsetid("", max(call.opset, 13) if call.opset > 10 else 10)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, {"x": np.eye(size, dtype=np.float32)[None, None]})[0][0, 0])


def _tflite_weights(op: str, shape: tuple[int, ...], corners: bool, centers: bool) -> NDArray[Any]:
    before, after = shape
    if op == "RESIZE_NEAREST_NEIGHBOR":
        places = np.array(nearest_sources(before, after, corners, centers))
    else:
        stride = (before - 1) / (after - 1) if corners and after > 1 else before / after
        places = np.clip((np.arange(after) + centers / 2) * stride - centers / 2, 0, before - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(np.arange(before)[:, None] - places)))


def _built_in(call: Call, x: Tensor, sizes: dict[int, int], op: str, corners: bool, centers: bool) -> Tensor | None:
    channels = next((axis for axis in (1, x.rank - 1) if axis not in sizes), None)
    if x.rank not in (3, 4) or not sizes or 0 in sizes or channels is None:
        return None
    moved = call.axis_to_end(x, channels)
    batch, *new, depth = [sizes.get(axis, x.shape[axis]) for axis in range(x.rank) if axis != channels] + [
        x.shape[channels]
    ]
    picture, new_size = call.reshape(moved, (batch, *(1, *moved.shape[1:])[-3:])), [1, *new][-2:]
    flags = {"align_corners": corners, "half_pixel_centers": centers}
    result = call.add(op, [picture, integers("size", new_size)], shaped(x, (batch, *new_size, depth)), **flags)
    return call.axis_from_end(call.reshape(result, (batch, *new, depth)), channels)


OPERATORS: dict[str, Translate] = {"Resize": resize, "Upsample": resize}
