"""Stores a model's weights in fewer bits: as float16, or as integers whose rounding errors cancel."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolchains.formats.tflite import file
from toolchains.formats.tflite.graph import WEIGHTED

_ROWS_AT_ONCE = 256
# The order that makes a layer's weights [outputs, inputs, kernel...].
_ORDERS = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "FULLY_CONNECTED": (0, 1)}


def to_float16(model: Any, spared: Collection[int] = ()) -> None:
    """Stores each layer's weights as float16, unless its output is `spared` or float16 cannot hold them.

    The runtime widens them again when it loads the model.
    """
    main = model.subgraphs[0]
    layers = (each for each in file.operators(model, *WEIGHTED, "GATHER") if each.outputs[0] not in spared)
    widening = []
    for index in sorted({index for layer in layers for index in layer.inputs if index >= 0}):
        values = file.constant_at(model, index)
        if values is not None and values.dtype == np.float32 and np.abs(values).max() <= np.finfo(np.float16).max:
            stored = file.add_tensor(model, index, values.astype(np.float16))
            widening.append(file.new_operator(model, "DEQUANTIZE", [stored], index))
            main.tensors[index].buffer = 0
    main.operators = widening + main.operators


def _cancelling(errors: NDArray[Any]) -> NDArray[Any]:
    """Gives steps of 1, -1 or 0 that cancel the sum along the last axis. They go where the errors are greatest."""
    total = np.rint(errors.sum(-1, keepdims=True))
    ranks = (-errors * np.sign(total)).argsort(-1, kind="stable").argsort(-1)
    return np.asarray((ranks < np.abs(total)) * np.sign(total))


def balanced(steps: NDArray[Any]) -> NDArray[Any]:
    """Rounds weights of shape [outputs, inputs, kernel], given in steps of their scale. Each moves under one step."""
    whole = np.rint(steps)
    whole += _cancelling(steps - whole)
    errors = steps - whole
    moves = _cancelling(errors.sum(-1))[..., None]
    whole += moves * (np.arange(steps.shape[-1]) == (errors * moves).argmax(-1)[..., None])
    return np.asarray(np.clip(whole, -127, 127), np.int8)


def balance(float_model: Any, model: Any) -> None:
    """Rounds the weights of `model` anew. It was quantized from `float_model`, and has its tensors at the same indices.

    Neighbouring pixels are alike, and so are channels after a ReLU, so a layer's error is mostly the sum of its
    weights' errors. Rounding a few weights the other way brings that sum near zero for each kernel, and then for each
    output channel. It needs no samples. The idea is that of SQuant (Guo and others, ICLR 2022).
    """
    layers = file.operators(float_model, *_ORDERS)
    orders = {layer.inputs[1]: _ORDERS[file.op_name(float_model, layer)] for layer in layers}
    for index, order in orders.items():
        tensor, exact = model.subgraphs[0].tensors[index], file.constant_at(float_model, index)
        if exact is None or exact.dtype != np.float32 or file.type_of(tensor) != "int8":
            continue
        moved = exact.reshape(file.shape_of(tensor)).transpose(order)
        rows = moved.reshape(*moved.shape[:2], -1)
        scales = np.broadcast_to(np.reshape(file.scales_of(tensor), (-1, 1, 1)), (len(rows), 1, 1))
        parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
        whole = np.concatenate([balanced(rows[part] / scales[part].astype(np.float64)) for part in parts])
        file.set_values(model, tensor, whole.reshape(moved.shape).transpose(np.argsort(order)))
