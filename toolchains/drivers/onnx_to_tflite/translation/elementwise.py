"""Arithmetic on each element, and activations."""

import functools

import numpy as np
from onnx import helper

from toolchains.drivers.onnx_to_tflite.translation.call import Call, Translate, require
from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.parts import array, constant, shaped

_SAME_NAME = "Abs Add Ceil Cos Erf Exp Floor Log Mul Relu Round Sign Sin Sqrt Sub Tanh"
_SAME_IN_TFLITE = {
    **{name: name.upper() for name in _SAME_NAME.split()},
    **{"HardSwish": "HARD_SWISH", "Max": "MAXIMUM", "Min": "MINIMUM", "Sigmoid": "LOGISTIC", "Sum": "ADD"},
    **{"And": "LOGICAL_AND", "Not": "LOGICAL_NOT", "Or": "LOGICAL_OR"},
}
_COMPARISONS = {
    **{"Equal": "EQUAL", "Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL"},
    **{"Less": "LESS", "LessOrEqual": "LESS_EQUAL"},
}
_NO_LIMIT = 1e30


def same_in_tflite(call: Call, x: Tensor, *more: Tensor) -> Tensor:
    op = _SAME_IN_TFLITE[call.op]
    require(x.dtype not in ("int8", "int16", "uint8"), "TFLite takes such integers for quantized values")
    require(not call.stated("broadcast"), "it broadcasts as opsets before 7 do")
    if more or call.op in ("Max", "Min", "Sum"):
        return functools.reduce(functools.partial(call.compute, op), more, x)
    return call.compute(op, x)


def compare(call: Call, x: Tensor, y: Tensor) -> Tensor:
    result = shaped(Tensor(x.name, (), "bool"), np.broadcast_shapes(x.shape, y.shape))
    return call.add(_COMPARISONS[call.op], [x, y], result)


def cast(call: Call, x: Tensor, like: Tensor | None = None) -> Tensor:
    dtype = like.dtype if like else helper.tensor_dtype_to_np_dtype(call.stated("to")).name
    if x.constant:
        return constant(x.name, array(x), dtype)
    return x if dtype == x.dtype else call.add("CAST", [x], shaped(Tensor(x.name, (), dtype), x.shape))


def divide(call: Call, x: Tensor, y: Tensor) -> Tensor:
    require(x.dtype in ("float32", "int32"), "TFLite cannot divide such integers")
    if y.constant and y.dtype == "float32" and (np.abs(array(y)) > 1 / _NO_LIMIT).all():
        return call.compute("MUL", x, 1 / array(y))
    return call.compute("DIV", x, y)


def power(call: Call, x: Tensor, y: Tensor) -> Tensor:
    exponent = array(y).item() if y.constant and y.size == 1 and y.rank <= x.rank else None
    if exponent in (1, 2, 3, 4):
        return functools.reduce(functools.partial(call.compute, "MUL"), [x] * int(exponent))
    if exponent in (0.5, -0.5):
        return call.compute("SQRT" if exponent > 0 else "RSQRT", x)
    return call.compute("POW", x, array(y) if y.constant else y)


def clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    (least,), (most,) = call.numbers(low, "min", -np.inf), call.numbers(high, "max", np.inf)
    if x.dtype == "float32" and -_NO_LIMIT < least < most < _NO_LIMIT and least in (0, -most):
        # A quantized MAXIMUM or MINIMUM would keep its input's wider range.
        op, end = ("RELU6", 6) if least == 0 else ("RELU_N1_TO_1", 1)
        return _times(call, call.compute(op, _times(call, x, end / most)), most / end)
    if least > -_NO_LIMIT:
        x = call.compute("MAXIMUM", x, least) if least or x.dtype != "float32" else call.compute("RELU", x)
    return call.compute("MINIMUM", x, most) if most < _NO_LIMIT else x


def _times(call: Call, x: Tensor, gain: float) -> Tensor:
    return x if np.isclose(gain, 1, 1e-6, 0) else call.compute("MUL", x, gain)


def hard_sigmoid(call: Call, x: Tensor) -> Tensor:
    """Every runtime and NPU has RELU6, and few have RELU_0_TO_1."""
    line = call.compute("ADD", _times(call, x, 6 * call.stated("alpha", 0.2)), 6 * call.stated("beta", 0.5))
    return _times(call, call.compute("RELU6", line), 1 / 6)


def elu(call: Call, x: Tensor) -> Tensor:
    alpha = call.stated("alpha", 1.0 if call.op == "Elu" else 1.6732632)
    result = call.compute("ELU", x)
    if alpha != 1:
        result = call.compute("ADD", _times(call, result, alpha), _times(call, call.compute("RELU", x), 1 - alpha))
    return result if call.op == "Elu" else _times(call, result, call.stated("gamma", 1.050701))


def softplus(call: Call, x: Tensor) -> Tensor:
    """In this form no step overflows, or has a range too wide to quantize."""
    rest = call.compute("LOG", call.compute("LOGISTIC", call.compute("ABS", x)))
    return call.compute("SUB", call.compute("RELU", x), rest)


def prelu(call: Call, x: Tensor, slope: Tensor) -> Tensor:
    if slope.constant and slope.size == 1 and 0 < array(slope).item() < 1:
        return call.compute("LEAKY_RELU", x, alpha=array(slope).item())
    return call.compute("PRELU", x, slope)


OPERATORS: dict[str, Translate] = {
    **dict.fromkeys(_SAME_IN_TFLITE, same_in_tflite),
    **dict.fromkeys(_COMPARISONS, compare),
    **{"Cast": cast, "Clip": clip, "Div": divide, "Elu": elu, "HardSigmoid": hard_sigmoid, "Pow": power},
    **{"CastLike": cast, "PRelu": prelu, "Selu": elu, "Softplus": softplus},
    "Gelu": lambda call, x: call.compute("GELU", x, approximate=call.stated("approximate") == "tanh"),
    "LeakyRelu": lambda call, x: call.compute("LEAKY_RELU", x, alpha=call.stated("alpha", 0.01)),
    "IsNaN": lambda call, x: call.add("NOT_EQUAL", [x, x], shaped(Tensor(x.name, (), "bool"), x.shape)),
    "Neg": lambda call, x: call.compute("MUL", x, -1),
    "Reciprocal": lambda call, x: call.compute("DIV", 1, x),
    "Where": lambda call, chosen, x, y: call.compute("SELECT_V2", chosen, x, y),
}
