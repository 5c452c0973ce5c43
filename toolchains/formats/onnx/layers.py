"""Lists the layers of an ONNX model."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import AttributeProto

from toolchains.formats.layers import Layer, details
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.casts import CASTS

_WEIGHTED = ("Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_TELLING = """
    axes axis blocksize ceil_mode coordinate_transformation_mode dilations direction equation group hidden_size
    kernel_shape align_corners antialias mode perm strides
"""


def listing() -> dict[str, list[Layer]]:
    return {"layers": layers_of(graph.load("model.onnx"))}


def layers_of(model: onnx.ModelProto) -> list[Layer]:
    """A QuantizeLinear or DequantizeLinear counts as part of the layer before it."""
    main = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = (each for each in (*main.input, *main.value_info, *main.output) if each.type.tensor_type.elem_type)
    known = {each.name: graph.describe(each) for each in values}
    shapes = {name: [size or "?" for size in each["shape"] or ()] for name, each in known.items()}
    shapes |= {each.name: list(each.dims) for each in main.initializer}
    writers: dict[str, Layer | None] = dict.fromkeys(each.name for each in graph.real_inputs(model))
    layers = []
    for node in main.node:
        inner = (each for body in graph.graphs(onnx.GraphProto(node=[node])) for each in body.node)
        reads = [name for each in inner for name in each.input if name in writers]
        writes = list(filter(None, node.output))
        if not reads or not writes or node.op_type in ("Shape", "Size"):
            continue
        ends = [name for name in writes if name in known]
        if node.op_type in CASTS:
            if layer := writers[reads[0]]:
                layer["writes"] += writes
                layer["ends"] += ends
        else:
            layer = Layer(
                op=node.op_type,
                name=node.name,
                reads=reads,
                writes=writes,
                ends=ends,
                real=ends == writes and all("float" in known[name]["dtype"] for name in ends),
                weighted=node.op_type in _WEIGHTED,
                details=details(_attributes(node, shapes), shapes.get(reads[0], ()), shapes.get(writes[0], ())),
            )
            layers.append(layer)
        writers |= dict.fromkeys(writes, layer)
    return layers


def _attributes(node: onnx.NodeProto, shapes: Mapping[str, Sequence[object]]) -> dict[str, object]:
    """Gives those that may decide whether an NPU takes the node."""
    found: dict[str, object] = {}
    if node.op_type in ("Conv", "ConvTranspose") and shapes.get(node.input[1]):
        found["kernel_shape"] = shapes[node.input[1]][2:]
    for each in node.attribute:
        idle = each.name in ("dilations", "group", "strides") and set(each.ints or [each.i]) == {1}
        if each.name in _TELLING.split() and not idle:
            is_text = each.type == AttributeProto.STRING
            found[each.name] = each.s.decode(errors="replace") if is_text else onnx.helper.get_attribute_value(each)
    return found
