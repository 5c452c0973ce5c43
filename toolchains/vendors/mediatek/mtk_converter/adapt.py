"""Makes an ONNX model one that `mtk_converter` reads, with the same outputs."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnxruntime
from onnx import helper, inliner

from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.runtime import Runtime, differs

_IR_VERSION = 7
_STANDARD = ("", "ai.onnx")
_NHWC, _BACK = [0, 2, 3, 1], [0, 3, 1, 2]
_SIZE_OPERATORS = {"Range", "Shape"}


def adapt(images: Sequence[str]) -> dict[str, list[str]]:
    """`images` names the inputs that are to take their channels last."""
    model, rewrites = graph.load("model.onnx"), []
    reference = Runtime("model.onnx")
    sample = reference.probe()
    expected = reference.run(sample)
    if model.functions:
        model = inliner.inline_local_functions(model)
    if graph.operators(model) & _SIZE_OPERATORS:
        model = _folded(model)
        rewrites.append("replaced computed sizes with constants")
    _refuse_unreadable(model)
    # It refuses another domain that is only declared, and stops at a dimension that has only a name.
    opset = helper.make_opsetid("", graph.opset(model))
    del model.opset_import[:], model.graph.value_info[:]
    model.opset_import.append(opset)
    for value, result in zip(model.graph.output, expected, strict=True):
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, result.shape))
    for index, value in enumerate(model.graph.input):
        if value.name in images:
            _take_channels_last(model, value)
            sample[index] = sample[index].transpose(_NHWC)
            rewrites.append(f'moved the axes of "{value.name}" to the order {_NHWC}')
    graph.strip(model)
    model.ir_version = _IR_VERSION
    onnx.save(model, "result.onnx")
    _verify(model, sample, expected)
    return {"rewrites": rewrites}


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Folds constants with ONNX Runtime, which at its basic level writes only standard operators."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = "folded.onnx", 3
    onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return graph.load("folded.onnx")


def _refuse_unreadable(model: onnx.ModelProto) -> None:
    for node in graph.nodes(model):
        if node.domain not in _STANDARD:
            raise Mistake(
                f'mtk_converter reads standard ONNX operators only, and {node.op_type} is of "{node.domain}".\n'
                "Fix: export the model again, without a runtime's optimizations"
            )
        if node.op_type == "Range":
            raise Mistake(
                f'mtk_converter cannot convert Range, and "{node.output[0]}" depends on the input\'s values.\n'
                "Fix: give it a fixed length in the source model, or make it an input"
            )


def _take_channels_last(model: onnx.ModelProto, value: onnx.ValueInfoProto) -> None:
    """The input keeps its name, and its readers get the Transpose's output."""
    taken = {name for node in graph.nodes(model) for name in (*node.input, *node.output)}
    inner_name = f"{value.name}_nchw"
    while inner_name in taken:
        inner_name += "_"
    graph.rename(model, {value.name: inner_name})
    model.graph.node.insert(0, helper.make_node("Transpose", [value.name], [inner_name], inner_name, perm=_BACK))
    sizes = [value.type.tensor_type.shape.dim[axis].dim_value for axis in _NHWC]
    value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))


def _verify(model: onnx.ModelProto, sample: Sequence[Any], expected: Sequence[Any]) -> None:
    fix = "\nFix: try nhwc_inputs = false in [converter]"
    try:
        found = Runtime("result.onnx").run(sample)
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        raise ToolFailure(f"the model no longer runs once it suits mtk_converter: {brief(error)}{fix}") from None
    for value, want, got in zip(model.graph.output, expected, found, strict=True):
        if differs(want, got, 1e-3):
            raise ToolFailure(f'making the model suit mtk_converter changed its output "{value.name}".{fix}')
