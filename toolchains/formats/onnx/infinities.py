"""Finds the constants that stand for infinity, as in a mask or a padding, and gives them a size that suits a scale."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from toolchains.formats.onnx import graph

_LOWEST, _HIGHEST = -1e4, 1e9
"""Transformers mask with -10000 or less. A large positive value is more often meant as it is."""
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_READERS = """
    Add Cast Concat ConstantOfShape Expand Gather Identity Max Min Mul Pad Reshape Slice Sub Tile Trilu Unsqueeze Where
"""


def _beyond(values: NDArray[Any]) -> NDArray[np.bool_]:
    return (values <= _LOWEST) | (values.astype(np.float32) >= _HIGHEST)


def stand_ins(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Gives the constants that hold such a value, and whose values may reach a tensor that is quantized."""
    nodes = list(graph.nodes(model))
    read = {name for node in nodes if node.op_type in _READERS.split() for name in node.input}
    tensors = [each for inner in graph.graphs(model.graph) for each in inner.initializer if each.name in read]
    for node in nodes:
        if node.op_type == "ConstantOfShape" or (node.op_type == "Constant" and node.output[0] in read):
            tensors += (each.t for each in node.attribute if each.HasField("t"))
    stored = (each for each in tensors if each.data_type in _FLOATS and each.data_location != TensorProto.EXTERNAL)
    return (each for each in stored if _beyond(numpy_helper.to_array(each)).any())


def limit(model: onnx.ModelProto, size: float) -> int:
    """Gives each such value that size, with its own sign. Gives the number of constants that it has changed."""
    tensors = list(stand_ins(model))
    for tensor in tensors:
        values = numpy_helper.to_array(tensor)
        limited = np.where(_beyond(values), np.sign(values) * size, values).astype(values.dtype)
        tensor.CopyFrom(numpy_helper.from_array(limited, tensor.name))
    return len(tensors)
