"""A model's inputs and outputs: their names, order and types."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from toolchains.formats.tflite import file
from toolchains.formats.tflite.graph import CASTS

Edges = Sequence[tuple[str, int]]
"""The inputs or the outputs, each as its name and the index of its tensor."""


def edges_of(model: Any) -> tuple[Edges, Edges]:
    main = model.subgraphs[0]
    inputs = [(file.name_of(main.tensors[index]), index) for index in main.inputs]
    return inputs, [(file.name_of(main.tensors[index]), index) for index in main.outputs]


def signature_of(model: Any) -> tuple[dict[str, int], dict[str, int]]:
    """Gives the tensor indices of the first signature's inputs and outputs, by name."""
    signature = model.signatureDefs[0] if model.signatureDefs else schema.SignatureDefT()
    inputs, outputs = (
        {entry.name.decode(): int(entry.tensorIndex) for entry in entries or ()}
        for entries in (signature.inputs, signature.outputs)
    )
    return inputs, outputs


def set_edges(model: Any, inputs: Edges, outputs: Edges) -> None:
    """Gives the model these inputs and outputs, a signature to match, and no two tensors of one name."""
    main = model.subgraphs[0]
    main.name = b"main"
    main.inputs, main.outputs = [index for _, index in inputs], [index for _, index in outputs]
    names = {index: name.encode() for name, index in (*outputs, *inputs)}
    taken = set(names.values())
    for subgraph in model.subgraphs:
        for index, tensor in enumerate(subgraph.tensors):
            if subgraph is main and index in names:
                tensor.name = names[index]
                continue
            while not tensor.name or tensor.name in taken:
                tensor.name = (tensor.name or b"tensor") + b"_%d" % index
            taken.add(tensor.name)

    signature = schema.SignatureDefT(signatureKey=b"serving_default")
    signature.inputs = [schema.TensorMapT(name=name.encode(), tensorIndex=index) for name, index in inputs]
    signature.outputs = [schema.TensorMapT(name=name.encode(), tensorIndex=index) for name, index in outputs]
    model.signatureDefs = [signature, *(each for each in model.signatureDefs or () if each.subgraphIndex != 0)]


def set_types(model: Any, input_type: str | None, output_type: str | None) -> None:
    """Casts the edges of a quantized model. Edges that hold plain integers stay as they are."""
    inputs, outputs = edges_of(model)
    if input_type:
        inputs = [(name, _cast_input(model, index, input_type)) for name, index in inputs]
    if output_type:
        outputs = [(name, _cast_output(model, index, output_type)) for name, index in outputs]
    set_edges(model, inputs, outputs)
    file.drop_unused_tensors(model)


def _cast_input(model: Any, index: int, dtype: str) -> int:
    main = model.subgraphs[0]
    if file.type_of(main.tensors[index]) == dtype:
        return index
    readers = [operator for operator in main.operators if index in operator.inputs]
    cast = len(readers) == 1 and file.op_name(model, readers[0]) == "QUANTIZE" and index not in main.outputs
    if cast and _casts_directly(main.tensors[readers[0].outputs[0]], dtype):
        main.operators.remove(readers[0])
        index = readers[0].outputs[0]
    edge = _retyped(model, index, dtype)
    if edge != index:
        main.operators.insert(0, file.new_operator(model, "QUANTIZE", [edge], index))
    return edge


def _cast_output(model: Any, index: int, dtype: str) -> int:
    main = model.subgraphs[0]
    if file.type_of(main.tensors[index]) == dtype:
        return index
    writer = next((operator for operator in main.operators if index in operator.outputs), None)
    read_again = any(index in operator.inputs for operator in main.operators)
    if writer and file.op_name(model, writer) in CASTS and _casts_directly(main.tensors[writer.inputs[0]], dtype):
        index = writer.inputs[0]
        if not read_again:
            main.operators.remove(writer)
    edge = _retyped(model, index, dtype)
    if edge != index:
        op = "DEQUANTIZE" if dtype == "float32" else "QUANTIZE"
        main.operators.append(file.new_operator(model, op, [index], edge))
    return edge


def _casts_directly(inner: Any, dtype: str) -> bool:
    """Runtimes have no cast between uint8 and int16."""
    return bool(file.scales_of(inner)) and {file.type_of(inner), dtype} != {"uint8", "int16"}


def _retyped(model: Any, index: int, dtype: str) -> int:
    """Adds a tensor of `dtype` with the same range, and gives its index. Gives `index` if there is nothing to cast."""
    main = model.subgraphs[0]
    inner = main.tensors[index]
    inner_type = file.type_of(inner)
    if inner_type == dtype or "int" not in inner_type or not file.scales_of(inner):
        return index
    added = file.add_tensor(model, index)
    edge = main.tensors[added]
    edge.type, edge.quantization = getattr(schema.TensorType, dtype.upper()), None
    if dtype != "float32":
        old, new = np.iinfo(inner_type), np.iinfo(dtype)
        stretch = 2.0 ** (old.bits - new.bits)
        zero_point = round((int(inner.quantization.zeroPoint[0]) - old.min) / stretch) + new.min
        scale = file.scales_of(inner)[0] * stretch
        edge.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
    return added


def copy_of(model: Any, index: int) -> int:
    """Adds a second tensor with the same values, since two outputs cannot be one tensor and keep two names."""
    main = model.subgraphs[0]
    sizes = file.shape_of(main.tensors[index])
    result, shape = file.add_tensor(model, index), file.add_tensor(model, index, np.array(sizes, np.int32))
    main.tensors[shape].shape, main.tensors[shape].shapeSignature = [len(sizes)], None
    main.operators.append(file.new_operator(model, "RESHAPE", [index, shape], result))
    return result
