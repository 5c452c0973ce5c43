"""Weights stored as float16, which the runtime widens when it loads the model."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from toolchains.formats.tflite import file
from toolchains.formats.tflite.graph import WEIGHTED


def narrow(model: Any, spared: Collection[int] = ()) -> None:
    """Of the layers that have weights, unless their output is `spared`. What float16 cannot hold stays as it is."""
    main = model.subgraphs[0]
    layers = (each for each in main.operators if file.op_name(model, each) in (*WEIGHTED, "GATHER"))
    layers = (each for each in layers if each.outputs[0] not in spared)
    widening = []
    for index in sorted({index for layer in layers for index in layer.inputs if index >= 0}):
        values = file.values_of(model, main.tensors[index])
        if values is not None and values.dtype == np.float32 and np.abs(values).max() <= np.finfo(np.float16).max:
            stored = file.add_tensor(model, index, values.astype(np.float16))
            widening.append(file.new_operator(model, "DEQUANTIZE", [stored], index))
            main.tensors[index].buffer = 0
    main.operators = widening + main.operators


def widen(model: Any) -> list[str]:
    """Turns them back into float32 constants, which is how the quantizer needs them."""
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
