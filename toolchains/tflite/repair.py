"""Mends what converters get wrong. Each repair returns a line for the manifest per kind of change made."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from toolchains.tflite import file

HUGE = 1e30
"""Beyond this, a value stands for infinity."""

Ranges = dict[int, tuple[float, float]]
"""The least and greatest value of each float tensor of the main graph, by index."""


def _tensors(model: Any) -> list[Any]:
    return [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]


def close_shapes(model: Any) -> None:
    """For a model whose inputs are fixed. Compilers leave any tensor marked as open to the CPU."""
    for tensor in model.subgraphs[0].tensors:
        tensor.shapeSignature = None


def quantized_dimensions(model: Any) -> list[str]:
    """Old converters gave a bias the channel axis of its weights, which today's runtimes refuse."""
    wrong = [
        tensor
        for tensor in _tensors(model)
        if len(file.shape_of(tensor)) == 1 and tensor.quantization and tensor.quantization.quantizedDimension
    ]
    for tensor in wrong:
        tensor.quantization.quantizedDimension = 0
    return [f"set quantized_dimension to 0 on {len(wrong)} vectors"] if wrong else []


def widen_fp16(model: Any) -> list[str]:
    """Turns fp16 weights back into float32 constants, which is how the quantizer needs them."""
    main, kept = model.subgraphs[0], []
    for operator in main.operators:
        source = main.tensors[operator.inputs[0]] if file.op_name(model, operator) == "DEQUANTIZE" else None
        values = file.values_of(model, source) if source else None
        if values is not None and values.dtype == np.float16:
            file.set_values(model, main.tensors[operator.outputs[0]], values.astype(np.float32))
        else:
            kept.append(operator)
    widened, main.operators = len(main.operators) - len(kept), kept
    return [f"widened {widened} fp16 constants to float32"] if widened else []


def infinite_padding(model: Any, ranges: Ranges) -> list[str]:
    """Max-pools are padded with -3.4e38, which no scale can hold. The least value seen does the same job."""
    main, count = model.subgraphs[0], 0
    for operator in main.operators:
        if file.op_name(model, operator) != "PADV2" or operator.inputs[0] not in ranges:
            continue
        constant = main.tensors[operator.inputs[2]]
        value = file.values_of(model, constant)
        if value is None or value[0] > -HUGE:
            continue
        count += 1
        least, _ = ranges[operator.outputs[0]] = ranges[operator.inputs[0]]
        if least >= 0:  # PAD pads with zero, and more NPUs have it
            operator.opcodeIndex, operator.inputs = file.code_index(model, "PAD"), operator.inputs[:2]
            operator.builtinOptionsType = schema.BuiltinOptions.PadOptions
            operator.builtinOptions = schema.PadOptionsT()
        else:
            main.tensors.append(copy.copy(constant))
            file.set_values(model, main.tensors[-1], np.array([least], np.float32))
            operator.inputs[2] = len(main.tensors) - 1
    return [f"padded {count} tensors with their least calibrated value instead of -infinity"] if count else []
