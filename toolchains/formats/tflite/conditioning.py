"""The ranges of a float model's tensors: those that follow from others, and the edits that they call for."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from toolchains.errors import Mistake
from toolchains.formats.tflite import file

HUGE = 1e30
"""Beyond this, a value stands for infinity."""

Ranges = dict[int, tuple[float, float]]
"""The least and greatest value of each computed float tensor of the main graph, by index."""

_SOFTMAX_MARGIN = 12.0
"""A value that is this far below the others gets less of a softmax than 16 bits can show."""

_BIAS_ROOM = 2.0**29
"""A bias may take up a quarter of int32, since the sum of products needs the rest."""

# The positions of the data, the weights and the bias among the inputs, and the weights' channel axis.
LAYERS = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}

MOVES = (
    *("BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER", "GATHER_ND", "MAX_POOL_2D"),
    *("MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "SLICE"),
    *("SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE"),
    "UNPACK",
)
"""These operators only pick and move values, so they round nothing."""

# Rounding and clipping before one of these gives what rounding and clipping after it does.
_COMMUTING = (*MOVES, "CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
_WITHIN_INPUTS = (*_COMMUTING, "AVERAGE_POOL_2D", "MEAN", "RESIZE_BILINEAR")
_FIXED = {"LOGISTIC": (0.0, 1.0), "SOFTMAX": (0.0, 1.0), "TANH": (-1.0, 1.0)}
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}


def _counted(count: int, line: str) -> list[str]:
    return [line.format(count)] if count else []


def condition(model: Any, ranges: Ranges, bits: int) -> list[str]:
    """Edits a float model so that it survives quantization, and updates `ranges` to match.

    It returns a line for the manifest for each kind of change that it made.
    """
    return [*_finite_padding(model, ranges), *_finite_masks(model, ranges), *_nonzero_divisors(model, ranges, bits)]


def _finite_padding(model: Any, ranges: Ranges) -> list[str]:
    """Max-pools are padded with -3.4e38, which no scale can hold. The least value seen does the same job."""
    count = 0
    for operator in file.operators(model, "PADV2"):
        value = file.constant_at(model, operator.inputs[2])
        if value is None or value[0] > -HUGE or operator.inputs[0] not in ranges:
            continue
        count += 1
        least, _ = ranges[operator.outputs[0]] = ranges[operator.inputs[0]]
        if least >= 0:  # PAD pads with zero, and more NPUs have it.
            operator.opcodeIndex, operator.inputs = file.code_index(model, "PAD"), operator.inputs[:2]
            operator.builtinOptionsType = schema.BuiltinOptions.PadOptions
            operator.builtinOptions = schema.PadOptionsT()
        else:
            operator.inputs[2] = file.add_tensor(model, operator.inputs[2], np.array([least], np.float32))
    return _counted(count, "padded {} tensors with their least calibrated value instead of -infinity")


def _finite_masks(model: Any, ranges: Ranges) -> list[str]:
    """An attention mask of -10000 or -infinity would take up the whole range of the scores that it masks."""
    main, count = model.subgraphs[0], 0
    for operator in file.operators(model, "ADD", "SELECT", "SELECT_V2"):
        result = operator.outputs[0]
        readers = {file.op_name(model, each) for each in main.operators if result in each.inputs}
        mask_at = -1 if file.constant_at(model, operator.inputs[-1]) is not None else -2
        mask, scores = file.constant_at(model, operator.inputs[mask_at]), operator.inputs[-3 - mask_at]
        if readers != {"SOFTMAX"} or result in main.outputs or mask is None or scores not in ranges:
            continue
        low, high = ranges[scores]
        added = file.op_name(model, operator) == "ADD"
        floor = (float(mask.max()) - (high - low) if added else low) - _SOFTMAX_MARGIN
        if mask.min() < floor:
            count += 1
            raised = np.maximum(mask, np.float32(floor))
            operator.inputs[mask_at] = file.add_tensor(model, operator.inputs[mask_at], raised)
            ranges[result] = (low + floor, high + float(mask.max())) if added else (floor, high)
    return _counted(count, "raised {} softmax masks to just below the values that they mask")


def _nonzero_divisors(model: Any, ranges: Ranges, bits: int) -> list[str]:
    """A LayerNorm's epsilon rounds to zero, and the integer DIV then stops the program on a flat input."""
    main, count = model.subgraphs[0], 0
    for operator in file.operators(model, "DIV"):
        divisor = operator.inputs[1]
        low, high = ranges.get(divisor, (-1, 0))
        if low < 0 or not high or file.constant_at(model, divisor) is not None:
            continue
        count += 1
        step = file.add_tensor(model, divisor, np.array([high / (255 if bits == 8 else 32767)], np.float32))
        main.tensors[step].shape = [1]
        operator.inputs[1] = file.add_tensor(model, divisor)
        ranges[operator.inputs[1]] = low, high
        maximum = file.new_operator(model, "MAXIMUM", [divisor, step], operator.inputs[1])
        main.operators.insert(main.operators.index(operator), maximum)
    return _counted(count, "kept {} divisors at least one step above zero")


def products_to_dense(model: Any, wanted: Callable[[int], bool]) -> None:
    """Turns a BATCH_MATMUL with constant weights into a FULLY_CONNECTED, which can have a scale for each channel.

    `wanted` is given the index of the weights, and tells whether to do so.
    """
    main = model.subgraphs[0]
    for operator in file.operators(model, "BATCH_MATMUL"):
        tensor, options = main.tensors[operator.inputs[1]], operator.builtinOptions
        values, shape = file.values_of(model, tensor), file.shape_of(tensor)
        shared = sum(operator.inputs[1] in each.inputs for each in main.operators) > 1
        if values is None or len(shape) != 2 or options.adjX or shared or not wanted(operator.inputs[1]):
            continue
        if not options.adjY:
            file.set_values(model, tensor, values.reshape(shape).T)
            tensor.shape = shape[::-1]
        operator.opcodeIndex, operator.inputs = file.code_index(model, "FULLY_CONNECTED"), [*operator.inputs, -1]
        operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
        rank = len(file.shape_of(main.tensors[operator.outputs[0]]))
        operator.builtinOptions = schema.FullyConnectedOptionsT(keepNumDims=rank != 2)


def refuse_infinities(model: Any, among: Collection[int]) -> None:
    """Refuses an operator that reads an infinite constant, if its first output is `among` those tensors."""
    main = model.subgraphs[0]
    for operator in (each for each in main.operators if each.outputs and each.outputs[0] in among):
        constants = (file.constant_at(model, index) for index in operator.inputs)
        if any(each is not None and each.dtype == np.float32 and not np.abs(each).max() < HUGE for each in constants):
            raise Mistake(
                f'{file.op_name(model, operator)} "{file.name_of(main.tensors[operator.outputs[0]])}" reads a constant '
                "that is infinite, or nearly, and no scale can hold that.\n"
                "Fix: use a value near the others in the source model, or choose fp16 or dynamic-int8"
            )


def weight_bounds(
    model: Any, ranges: Ranges, forms: Mapping[int, tuple[int | None, bool]], stated: Mapping[int, NDArray[Any]]
) -> dict[int, NDArray[Any]]:
    """Finds the weights that need a coarser scale than their own or the `stated` one, for their bias to fit.

    A bias's scale is the input's times the weights'. Pruning leaves channels whose weights are next to nothing, and
    their bias then overflows int32 and changes sign.

    `forms` has each quantized layer's bits, and whether it has a scale for each channel, by the index of its output.
    The result has the magnitudes to scale for, by the index of the weights.
    """
    main = model.subgraphs[0]
    bounds: dict[int, NDArray[Any]] = {}
    for operator in file.operators(model, *LAYERS):
        *positions, axis = LAYERS[file.op_name(model, operator)]
        data, kernel, offset = ([*operator.inputs, -1, -1][position] for position in positions)
        weights, bias = file.constant_at(model, kernel), file.constant_at(model, offset)
        bits, per_channel = forms.get(operator.outputs[0], (None, False))
        if weights is None or bias is None or data not in ranges or not bits:
            continue
        low, high = min(ranges[data][0], 0), max(ranges[data][1], 0)
        input_scale = (high - low) / 255 if bits == 8 else max(high, -low) / 32767
        shape = file.shape_of(main.tensors[kernel])
        others = tuple(each for each in range(len(shape)) if each != axis)
        own = np.abs(weights.reshape(shape)).max(axis=others, keepdims=True)
        needed = 127 * np.abs(bias).reshape(own.shape) / (max(input_scale, 1e-9) * _BIAS_ROOM)
        if not per_channel:
            own, needed = own.max(keepdims=True), needed.max(keepdims=True)
        own = stated.get(kernel, own)
        if (needed > own).any():
            bounds[kernel] = np.maximum(np.maximum(own, needed), bounds.get(kernel, 0))
    return bounds


def rank_integers(model: Any) -> None:
    """Takes away the DEQUANTIZE before an ARG_MAX or ARG_MIN, which finds the same index among the integers."""
    main = model.subgraphs[0]
    casts = {each.outputs[0]: each for each in file.operators(model, "DEQUANTIZE")}
    for operator in file.operators(model, "ARG_MAX", "ARG_MIN"):
        cast = casts.get(operator.inputs[0])
        if cast and file.type_of(main.tensors[cast.inputs[0]]) == "int8":
            operator.inputs[0] = cast.inputs[0]
            if not any(cast.outputs[0] in each for each in (main.outputs, *(other.inputs for other in main.operators))):
                main.operators.remove(cast)


def computed_floats(model: Any) -> set[int]:
    """Gives the indices of the main graph's float inputs and results."""
    main = model.subgraphs[0]
    indices = {*main.inputs, *(index for operator in main.operators for index in operator.outputs)}
    return {index for index in indices if file.type_of(main.tensors[index]) == "float32"}


def implied_ranges(model: Any, known: Ranges) -> Ranges:
    """Gives the `known` ranges, and all that follow from them without any sample."""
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
    stored = [file.constant_at(model, index) for index in operator.inputs if index >= 0]
    if op in _WITHIN_INPUTS:
        joined = [each for each in stored if each is not None and each.dtype == np.float32 and op != "PADV2"]
        return _union([*known, *((float(each.min()), float(each.max())) for each in joined)])
    # With two computed operands the bounds would be far wider than the values.
    if op in _ARITHMETIC and len(known) == 1:
        ends = _ARITHMETIC[op](*(np.reshape(known[0], (2, 1)) if each is None else each for each in stored))
        return float(ends.min()), float(ends.max())
    return None
