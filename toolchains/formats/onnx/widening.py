"""Makes a model compute in float32, which is the only type that quantizers start from."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from toolchains.errors import ToolFailure, brief
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.runtime import Runtime

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_NAMING_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")


def widen() -> dict[str, object]:
    """Writes `model.onnx` as `result.onnx`, and checks that it still runs."""
    model = graph.load("model.onnx")
    found = to_float32(model)
    onnx.save(model, "result.onnx")
    try:
        runtime = Runtime("result.onnx")
        runtime.run(runtime.probe())
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        raise ToolFailure(
            f"the model does not run once its {' and '.join(found)} tensors are float32: {brief(error)}\n"
            "Fix: export it in float32"
        ) from None
    return {"types": found, "precision": graph.precision(model)}


def to_float32(model: onnx.ModelProto) -> list[str]:
    """Gives the names of the types that it has replaced. Every tensor keeps its name."""
    found = set()
    for tensor in graph.tensors(model):
        if tensor.data_type in _OTHER_FLOATS:
            found.add(tensor.data_type)
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in (each for node in graph.nodes_with_functions(model) for each in node.attribute):
        if attribute.name in _NAMING_A_TYPE and attribute.i in _OTHER_FLOATS:
            found.add(attribute.i)
            attribute.i = TensorProto.FLOAT
    values = [each for inner in graph.graphs(model.graph) for each in (*inner.input, *inner.output, *inner.value_info)]
    for declared in (_tensor_type(each.type) for each in values):
        if declared.elem_type in _OTHER_FLOATS:
            found.add(declared.elem_type)
            declared.elem_type = TensorProto.FLOAT
    _drop_idle_casts(model)
    return sorted(helper.tensor_dtype_to_np_dtype(each).name for each in found)


def _tensor_type(declared: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    for holder in ("sequence_type", "optional_type"):
        if declared.HasField(holder):
            return _tensor_type(getattr(declared, holder).elem_type)
    return declared.tensor_type


def _drop_idle_casts(model: onnx.ModelProto) -> None:
    """A cast from float32 to float32 would keep the layers on its two sides from being quantized as one."""
    typed = list(graph.graphs(onnx.shape_inference.infer_shapes(model).graph))
    types = {each.name: each.data_type for inner in typed for each in inner.initializer}
    for inner in typed:
        types |= {
            each.name: each.type.tensor_type.elem_type for each in (*inner.input, *inner.value_info, *inner.output)
        }
    for node in graph.nodes(model):
        if node.op_type == "Cast" and types.get(node.input[0]) == types.get(node.output[0]) == TensorProto.FLOAT:
            node.op_type = "Identity"
            del node.attribute[:]
