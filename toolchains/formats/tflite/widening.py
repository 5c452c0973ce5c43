"""Turns weights that are stored as float16, as integers or sparsely back into plain float32 constants."""

import copy
from collections import Counter
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from toolchains.formats.tflite import file
from toolchains.formats.tflite.graph import MOVES


def to_float32(model: Any) -> list[str]:
    """The model must compute in float. Returns a line for the manifest for each kind of weights that it had."""
    main, found = model.subgraphs[0], Counter[str]()
    found["sparse"] = _densify(model)
    stored = {index for index in range(len(main.tensors)) if file.constant_at(model, index) is not None}
    for operator in file.operators(model, *MOVES):  # A table of integers is read by a GATHER, and widened after it.
        stored.update(operator.outputs if operator.inputs[0] in stored else ())
    for tensor in map(main.tensors.__getitem__, sorted(stored)):
        if file.scales_of(tensor) and file.type_of(tensor) in ("int8", "uint8") and not tensor.sparsity:
            found["int8"] += _dequantize(model, tensor)
    for operator in file.operators(model, "DEQUANTIZE"):
        (given,), (result,) = operator.inputs, operator.outputs
        if (values := file.constant_at(model, given)) is not None and values.dtype.kind == "f":
            found["fp16"] += values.dtype == np.float16
            file.set_values(model, main.tensors[result], values.astype(np.float32))
            main.operators.remove(operator)
        elif file.type_of(main.tensors[given]) == "float32":
            for other in main.operators:
                other.outputs = [result if index == given else index for index in other.outputs]
                other.inputs = [result if index == given else index for index in other.inputs]
            main.operators.remove(operator)
    return [f"widened {count} {kind} constants to float32" for kind, count in found.items() if count]


def _dequantize(model: Any, tensor: Any) -> bool:
    """Makes the tensor a float one, and tells whether it was a constant."""
    values, parameters, shape = file.values_of(model, tensor), tensor.quantization, file.shape_of(tensor)
    if values is not None:
        spread = [-1 if axis == parameters.quantizedDimension else 1 for axis in range(len(shape))]
        zero_points = np.reshape([0] if parameters.zeroPoint is None else parameters.zeroPoint, spread)
        counts = values if zero_points.any() else values.view(np.int8)  # Old converters called signed weights uint8.
        scales = np.reshape(parameters.scale, spread).astype(np.float32)
        file.set_values(model, tensor, (counts.reshape(shape) - zero_points.astype(np.float32)) * scales)
    tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    return values is not None


def _densify(model: Any) -> int:
    """LiteRT runs just the DENSIFY operators, and their results become constants."""
    main, operators = model.subgraphs[0], file.operators(model, "DENSIFY")
    if not operators:
        return 0
    results, alone = [each.outputs[0] for each in operators], copy.deepcopy(model)
    part = alone.subgraphs[0]
    part.operators, part.inputs, part.outputs, alone.signatureDefs = file.operators(alone, "DENSIFY"), [], results, None
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=file.pack(alone), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.invoke()
    for index in results:
        file.set_values(model, main.tensors[index], interpreter.get_tensor(index))
    main.operators = [each for each in main.operators if each not in operators]
    return len(results)
