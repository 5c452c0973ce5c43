"""Operators that add or compare along axes: reductions, normalizations and matrix products."""

import math
from collections.abc import Iterable

import numpy as np

from toolchains.drivers.onnx_to_tflite.translation.call import Call, Translate, require
from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.layers import zero_bias
from toolchains.formats.tflite.rewrites.parts import array, integers, shaped
from toolchains.formats.tflite.schema import TYPES

_REDUCTIONS = {
    **{"ReduceMax": "REDUCE_MAX", "ReduceMean": "MEAN", "ReduceMin": "REDUCE_MIN", "ReduceProd": "REDUCE_PROD"},
    **{"ReduceL2": "SUM", "ReduceSum": "SUM", "ReduceSumSquare": "SUM"},
}


def _dropping(call: Call, result: Tensor, axes: Iterable[int]) -> Tensor:
    dropped = {axis % result.rank for axis in axes if not call.stated("keepdims", 1)}
    return call.reshape(result, [size for axis, size in enumerate(result.shape) if axis not in dropped])


def reduce(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = call.numbers(given, "axes")
    require(axes or not call.stated("noop_with_empty_axes"), "it reduces no axis")
    terms = call.compute("MUL", x, x) if call.op in ("ReduceL2", "ReduceSumSquare") else x
    result = call.reduce(_REDUCTIONS[call.op], terms, axes or range(x.rank))
    return _dropping(call, call.compute("SQRT", result) if call.op == "ReduceL2" else result, axes or range(x.rank))


def global_pool(call: Call, x: Tensor) -> Tensor:
    return call.reduce("MEAN" if call.op == "GlobalAveragePool" else "REDUCE_MAX", x, range(2, x.rank))


def place_of_extreme(call: Call, x: Tensor) -> Tensor:
    require(not call.stated("select_last_index"), "it selects the last of equal values")
    rows, op = call.axis_to_end(x, axis := call.stated("axis", 0)), "ARG_MAX" if call.op == "ArgMax" else "ARG_MIN"
    places = shaped(Tensor(x.name, (), "int64"), rows.shape[:-1])
    call.add(op, [rows, integers("axis", x.rank - 1)], places, output_type=TYPES.index("int64"))
    return _dropping(call, call.axis_from_end(call.reshape(places, (*places.shape, 1)), axis), [axis])


def softmax(call: Call, x: Tensor) -> Tensor:
    op, axis = "SOFTMAX" if call.op == "Softmax" else "LOG_SOFTMAX", call.stated("axis", -1 if call.opset >= 13 else 1)
    if call.opset < 13:  # It then works on all the axes from this one on.
        rows = call.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        return call.reshape(call.compute(op, rows, beta=1.0), x.shape)
    return call.axis_from_end(call.compute(op, call.axis_to_end(x, axis), beta=1.0), axis)


def batch_normalization(call: Call, x: Tensor, *given: Tensor) -> Tensor:
    require(not call.stated("training_mode") and call.stated("spatial", 1), "it does not use stored statistics")
    gain, shift, mean, variance = (array(call.by_channel(each, x.rank)).astype(np.float64) for each in given)
    gain = gain / np.sqrt(variance + call.stated("epsilon", 1e-5))
    return call.compute("ADD", call.compute("MUL", x, gain), shift - mean * gain)


def _normalized(call: Call, x: Tensor, axes: Iterable[int], centred: bool = True) -> Tensor:
    """NPUs have RSQRT and MUL, and few have SQRT or DIV."""
    axes = list(axes)
    x = call.compute("SUB", x, call.reduce("MEAN", x, axes)) if centred else x
    variance = call.compute("ADD", call.reduce("MEAN", call.compute("MUL", x, x), axes), call.stated("epsilon", 1e-5))
    return call.compute("MUL", x, call.compute("RSQRT", variance))


def _scaled(call: Call, x: Tensor, gain: Tensor | None, shift: Tensor | None) -> Tensor:
    for op, given, idle in (("MUL", gain, 1), ("ADD", shift, 0)):
        if given and not (given.constant and (array(given) == idle).all()):
            x = call.compute(op, x, given)
    return x


def layer_normalization(call: Call, x: Tensor, gain: Tensor, shift: Tensor | None = None) -> Tensor:
    axes = range(call.stated("axis", -1) % x.rank, x.rank)
    return _scaled(call, _normalized(call, x, axes, centred=call.op == "LayerNormalization"), gain, shift)


def instance_normalization(call: Call, x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    result = _normalized(call, x, range(2, x.rank))
    return _scaled(call, result, call.by_channel(gain, x.rank), call.by_channel(shift, x.rank))


def lp_normalization(call: Call, x: Tensor) -> Tensor:
    require(call.stated("p", 2) == 2, "its norm is not L2")
    squares = call.reduce("SUM", call.compute("MUL", x, x), [call.stated("axis", -1)])
    return call.compute("MUL", x, call.compute("RSQRT", call.compute("MAXIMUM", squares, 1e-30)))


def product(call: Call, left: Tensor, right: Tensor) -> Tensor:
    """Multiplies matrices as NumPy does. A constant one becomes a dense layer's weights."""
    require(left.dtype == "float32", "it multiplies integers")
    if left.rank == 1 or right.rank == 1:
        rows = left if left.rank > 1 else call.reshape(left, (1, left.size))
        columns = right if right.rank > 1 else call.reshape(right, (right.size, 1))
        *batch, height, width = (result := product(call, rows, columns)).shape
        return call.reshape(result, (*batch, *[height] * (left.rank > 1), *[width] * (right.rank > 1)))
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    if right.constant and math.prod(right.shape[:-2]) == 1:
        weights = call.transpose(call.reshape(right, right.shape[-2:]), (1, 0))
        inputs, result = (
            [left, weights, zero_bias(left, weights, shape[-1])],
            shaped(left, (*left.shape[:-1], shape[-1])),
        )
        return call.reshape(call.add("FULLY_CONNECTED", inputs, result, keep_num_dims=left.rank != 2), shape)
    if left.constant and math.prod(left.shape[:-2]) == 1:
        return call.axis_to_end(product(call, call.axis_to_end(right, -2), call.axis_to_end(left, -2)), -2)
    return call.add("BATCH_MATMUL", [left, right], shaped(left, shape))


def einsum(call: Call, left: Tensor, right: Tensor | None = None, *more: Tensor) -> Tensor:
    """It is a matrix product, once each operand's axes are grouped by where else they occur."""
    given, arrow, wanted = call.stated("equation").replace(" ", "").partition("->")
    first, _, second = given.partition(",")
    twice = (set(first) ^ set(second)) <= set(wanted) and all(len(set(each)) == len(each) for each in (first, second))
    if not right or more or not arrow or "." in given or not twice:
        raise ValueError("it is not a plain product of two tensors")
    sizes = dict(zip(first + second, left.shape + right.shape, strict=True))
    batch, summed = ([axis for axis in first if axis in second and (axis in wanted) == kept] for kept in (True, False))
    rows, columns = [axis for axis in first if axis not in second], [axis for axis in second if axis not in first]

    def grouped(tensor: Tensor, names: str, *groups: list[str]) -> Tensor:
        moved = call.transpose(tensor, [names.index(axis) for group in groups for axis in group])
        return call.reshape(moved, [math.prod(sizes[axis] for axis in group) for group in groups])

    result = product(call, grouped(left, first, batch, rows, summed), grouped(right, second, batch, summed, columns))
    order = batch + rows + columns
    return call.transpose(call.reshape(result, [sizes[axis] for axis in order]), list(map(order.index, wanted)))


def gemm(call: Call, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    sides = ((left, "transA"), (right, "transB"))
    result = product(call, *(call.transpose(each, (1, 0)) if call.stated(flag) else each for each, flag in sides))
    if (alpha := call.stated("alpha", 1)) != 1:
        result = call.compute("MUL", result, alpha)
    if bias and (beta := call.stated("beta", 1)) != 1:
        return call.compute("ADD", result, beta * array(bias))
    return _scaled(call, result, None, bias)


OPERATORS: dict[str, Translate] = {
    **dict.fromkeys(_REDUCTIONS, reduce),
    "ArgMax": place_of_extreme,
    "ArgMin": place_of_extreme,
    "BatchNormalization": batch_normalization,
    "Einsum": einsum,
    "Gemm": gemm,
    "InstanceNormalization": instance_normalization,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": softmax,
    "LpNormalization": lp_normalization,
    "MatMul": product,
    "RMSNormalization": layer_normalization,
    "Softmax": softmax,
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": global_pool,
}
