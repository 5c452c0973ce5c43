"""Converts a model to another opset.

ONNX's own converter takes a model up, but it lacks most steps down, even where an operator only gained a type. So on
the way down, a node that is valid at the earlier opset is kept, a few known changes are undone, and ONNX's own
definition stands in for a newer operator.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import defs, helper, inliner, numpy_helper, version_converter

from toolchains.errors import Mistake, brief
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.runtime import Runtime, differs

_ERROR = 1e-4
"""The error that is allowed, as a share of an output's largest value."""
_DEEPEST = 4
"""An operator's definition may use other new operators. They are expanded to this depth."""
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# For each operator, the position of the input that used to be an attribute, and the name of that attribute.
_WAS_ATTRIBUTE = {
    **{f"Reduce{name}": (1, "axes") for name in _REDUCTIONS.split()},
    "Split": (1, "split"),
    "Squeeze": (1, "axes"),
    "Unsqueeze": (1, "axes"),
}


def convert(opset: int) -> dict[str, int]:
    """This is the worker. It converts `model.onnx` to `result.onnx`, and compares their outputs."""
    model = graph.load("model.onnx")
    now, fix = graph.opset(model), f"Fix: export it with opset {opset}"
    reference = Runtime("model.onnx")
    sample = reference.probe()
    try:
        model = (_lower if opset < now else version_converter.convert_version)(model, opset)
        graph.strip(model)
        onnx.checker.check_model(model)
        onnx.save(model, "result.onnx")
        found = Runtime("result.onnx").run(sample)
    except Exception as error:  # The converter's and ONNX Runtime's exceptions share no base.
        cause = brief(error).rpartition(" failed: ")[2]
        raise Mistake(
            f"the model has opset {now}, and cannot be given the {opset} that its tool reads: {cause}\n{fix}"
        ) from None
    for value, want, got in zip(model.graph.output, reference.run(sample), found, strict=True):
        if differs(want, got, _ERROR):
            raise Mistake(f'converting the model from opset {now} to {opset} changed its output "{value.name}".\n{fix}')
    return {"operators": len(model.graph.node)}


def _lower(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Raises ValueError, naming an operator that has no earlier form."""
    now = graph.opset(model)
    if model.functions:
        model = inliner.inline_local_functions(model)
    for _ in range(_DEEPEST):
        newer = {op for op in graph.operators(model) if defs.has(op) and not defs.has(op, opset)}
        if not newer:
            break
        if lacking := sorted(op for op in newer if not _defined(op, now)):
            raise ValueError(f"{', '.join(lacking)} did not exist yet")
        functions = [("", op) for op in newer]
        model = inliner.inline_selected_functions(_typed(model), functions, inline_schema_functions=True)
        model = _with_plain_casts(_typed(model))
    for inner in graph.graphs(model.graph):
        stored = dict(_constants(inner))
        for node in inner.node:
            if node.domain in ("", "ai.onnx"):
                _lower_node(node, now, opset, stored)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = opset
    return model


def _typed(model: onnx.ModelProto) -> onnx.ModelProto:
    """Infers the type of every tensor, since an operator's definition may depend on its inputs' types."""
    del model.graph.value_info[:]
    for each in model.graph.initializer:
        model.graph.value_info.append(helper.make_tensor_value_info(each.name, each.data_type, each.dims))
    return onnx.shape_inference.infer_shapes(model)


def _with_plain_casts(model: onnx.ModelProto) -> onnx.ModelProto:
    """Definitions type their constants with CastLike, which a compiler may leave to the CPU instead of folding it."""
    main = model.graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*main.input, *main.value_info, *main.output)}
    for node in main.node:
        if node.op_type == "CastLike" and types.get(node.input[1]):
            node.op_type = "Cast"
            node.attribute.append(helper.make_attribute("to", types[node.input.pop()]))
    return model


def _defined(op: str, opset: int) -> bool:
    schema: Any = defs.get_schema(op, opset)
    return bool(schema.has_function or schema.has_context_dependent_function)


def _constants(inner: onnx.GraphProto) -> Iterator[tuple[str, Any]]:
    """Gives the constants that could become attributes, by name."""
    yield from ((each.name, numpy_helper.to_array(each)) for each in inner.initializer if len(each.dims) < 2)
    for node in inner.node:
        if node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            yield node.output[0], numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _lower_node(node: onnx.NodeProto, now: int, opset: int, stored: dict[str, NDArray[Any]]) -> None:
    if not defs.has(node.op_type, opset):
        raise ValueError(f"{node.op_type} did not exist yet")
    new, old = defs.get_schema(node.op_type, now), defs.get_schema(node.op_type, opset)
    position, name = _WAS_ATTRIBUTE.get(node.op_type, (0, ""))
    if name in old.attributes and len(node.input) > position:
        if (given := node.input.pop()) and given not in stored:
            raise ValueError(f"the {name} of a {node.op_type} are computed, and had to be constant")
        if given and np.size(stored[given]):
            node.attribute.append(helper.make_attribute(name, np.ravel(stored[given]).tolist()))
    for attribute in list(node.attribute):
        if attribute.name not in old.attributes:
            value, default = helper.get_attribute_value(attribute), new.attributes[attribute.name].default_value
            # Split makes as many equal parts as it has outputs, and allowzero matters only for a size of 0.
            harmless = attribute.name in ("num_outputs", "allowzero")
            harmless |= attribute.name == "dilations" and set(value) == {1}
            if not harmless and not (default.type and value == helper.get_attribute_value(default)):
                raise ValueError(f'{node.op_type} did not yet have the attribute "{attribute.name}"')
            node.attribute.remove(attribute)
    while len(node.input) > old.max_input and not node.input[-1]:
        node.input.pop()
