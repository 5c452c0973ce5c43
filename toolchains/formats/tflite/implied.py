"""The ranges of a float model's tensors that follow from those of their neighbours, without any sample."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from toolchains.formats.tflite import file
from toolchains.formats.tflite.conditioning import Ranges

MOVES = (
    *("BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER", "GATHER_ND", "MAX_POOL_2D"),
    *("MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "SLICE"),
    *("SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE"),
    "UNPACK",
)
"""They only pick and move values, so they round nothing."""

# Rounding and clipping before one of these gives what rounding and clipping after it does.
_COMMUTING = (*MOVES, "CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
_WITHIN_INPUTS = (*_COMMUTING, "AVERAGE_POOL_2D", "MEAN", "RESIZE_BILINEAR")
_FIXED = {"LOGISTIC": (0.0, 1.0), "SOFTMAX": (0.0, 1.0), "TANH": (-1.0, 1.0)}
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}


def computed_floats(model: Any) -> set[int]:
    """The main graph's float inputs and results."""
    main = model.subgraphs[0]
    indices = {*main.inputs, *(index for operator in main.operators for index in operator.outputs)}
    return {index for index in indices if file.TYPE_NAMES[main.tensors[index].type] == "float32"}


def ranges(model: Any, known: Ranges) -> Ranges:
    """`known`, and all that follow from them."""
    main, floats, found = model.subgraphs[0], computed_floats(model), dict(known)
    readers = Counter([*main.outputs, *(index for operator in main.operators for index in set(operator.inputs))])
    for operator in reversed(main.operators):
        if file.op_name(model, operator) in _COMMUTING and all(index in found for index in operator.outputs):
            for index in floats.intersection(operator.inputs):
                if readers[index] == 1:
                    found.setdefault(index, _union([found[each] for each in operator.outputs]))
    for operator in main.operators:
        given = [index for index in operator.inputs if index in floats]
        if result := _result(model, operator, [found.get(index) for index in given]):
            found = dict.fromkeys(floats.intersection(operator.outputs), result) | found
    return found


def _union(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _result(model: Any, operator: Any, given: list[tuple[float, float] | None]) -> tuple[float, float] | None:
    op, known = file.op_name(model, operator), [each for each in given if each]
    if op in _FIXED or not known or len(known) < len(given):
        return _FIXED.get(op)
    stored = [file.values_of(model, model.subgraphs[0].tensors[index]) for index in operator.inputs if index >= 0]
    if op in _WITHIN_INPUTS:
        joined = [each for each in stored if each is not None and each.dtype == np.float32 and op != "PADV2"]
        return _union([*known, *((float(each.min()), float(each.max())) for each in joined)])
    # With two computed operands the bounds would be far wider than the values.
    if op in _ARITHMETIC and len(known) == 1:
        ends = _ARITHMETIC[op](*(np.reshape(known[0], (2, 1)) if each is None else each for each in stored))
        return float(ends.min()), float(ends.max())
    return None
