"""Replaces custom operators that builtin ones can stand for, so that any runtime can load the model."""

import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from toolchains.formats.tflite import file
from toolchains.formats.tflite.schema import SAME, VALID

_TRANSPOSE_CONV = b"Convolution2DTransposeBias"
_PADDINGS = {1: SAME, 2: VALID}
"""MediaPipe stores TFLite's C struct of parameters, in which padding has other numbers than in the schema."""


def to_builtin(model: Any) -> list[str]:
    """MediaPipe's transposed convolution dates from when TRANSPOSE_CONV had no bias."""
    main, count = model.subgraphs[0], 0
    for operator in file.operators(model, "CUSTOM"):
        options = bytes(np.asarray([] if operator.customOptions is None else operator.customOptions, np.uint8))
        if model.operatorCodes[operator.opcodeIndex].customCode != _TRANSPOSE_CONV or len(options) < 12:
            continue
        padding, stride_w, stride_h = struct.unpack_from("<3i", options)
        if padding not in _PADDINGS or len(operator.inputs) != 3:
            continue
        data, weights, bias = operator.inputs
        shape = file.add_tensor(model, data, np.array(file.shape_of(main.tensors[operator.outputs[0]]), np.int32))
        main.tensors[shape].shape, main.tensors[shape].shapeSignature, main.tensors[shape].name = [4], None, b"shape"
        operator.opcodeIndex, operator.inputs = file.code_index(model, "TRANSPOSE_CONV"), [shape, weights, data, bias]
        operator.customOptions, operator.builtinOptionsType = None, schema.BuiltinOptions.TransposeConvOptions
        operator.builtinOptions = schema.TransposeConvOptionsT(_PADDINGS[padding], stride_w, stride_h)
        count += 1
    if count:
        file.raise_versions(model)
    return [f"made {count} {_TRANSPOSE_CONV.decode()} a TRANSPOSE_CONV"] * bool(count)
