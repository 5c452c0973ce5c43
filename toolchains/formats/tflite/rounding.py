"""Rounds weights so that their errors cancel.

Neighbouring pixels are alike, and so are channels after a ReLU, so a layer's error is mostly the sum of its weights'
errors. Rounding a few weights the other way brings that sum near zero for each kernel, and then for each output
channel. It needs no samples. The idea is that of SQuant (Guo and others, ICLR 2022).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolchains.formats.tflite import file

_ROWS_AT_ONCE = 256
# The order that makes a layer's weights [outputs, inputs, kernel...].
_ORDERS = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "FULLY_CONNECTED": (0, 1)}


def _cancelling(errors: NDArray[Any]) -> NDArray[Any]:
    """Steps of 1, -1 or 0 that cancel the sum along the last axis. They go where the errors are greatest."""
    total = np.rint(errors.sum(-1, keepdims=True))
    ranks = (-errors * np.sign(total)).argsort(-1, kind="stable").argsort(-1)
    return np.asarray((ranks < np.abs(total)) * np.sign(total))


def balanced(steps: NDArray[Any]) -> NDArray[Any]:
    """From [outputs, inputs, kernel], in steps of the scale. Each result is under one step from its weight."""
    whole = np.rint(steps)
    whole += _cancelling(steps - whole)
    errors = steps - whole
    moves = _cancelling(errors.sum(-1))[..., None]
    whole += moves * (np.arange(steps.shape[-1]) == (errors * moves).argmax(-1)[..., None])
    return np.asarray(np.clip(whole, -127, 127), np.int8)


def balance(float_model: Any, model: Any) -> None:
    """`model` is the other quantized, with its tensors at the same indices."""
    before, tensors = float_model.subgraphs[0], model.subgraphs[0].tensors
    orders = {
        each.inputs[1]: _ORDERS[op] for each in before.operators if (op := file.op_name(float_model, each)) in _ORDERS
    }
    for index, order in orders.items():
        tensor, exact = tensors[index], file.values_of(float_model, before.tensors[index])
        if exact is None or exact.dtype != np.float32 or file.TYPE_NAMES[tensor.type] != "int8":
            continue
        moved = exact.reshape(file.shape_of(tensor)).transpose(order)
        rows = moved.reshape(*moved.shape[:2], -1)
        scales = np.broadcast_to(np.reshape(file.scales_of(tensor), (-1, 1, 1)), (len(rows), 1, 1))
        parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
        whole = np.concatenate([balanced(rows[part] / scales[part].astype(np.float64)) for part in parts])
        file.set_values(model, tensor, whole.reshape(moved.shape).transpose(np.argsort(order)))
