"""What each elementwise operator computes, and the best way to spell each activation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes

Values = NDArray[Any]

_erf = np.vectorize(math.erf, otypes=[float])
_LINEAR, _CUBIC = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715
_GATE_END = 4
"""Beyond this, the gate of a GELU is within 0.00002 of 0 or 1."""

FUNCTIONS: dict[str, Callable[..., Values]] = {
    **{"ABS": np.abs, "EXP": np.exp, "LOG": np.log, "NEG": np.negative},
    **{"SQRT": np.sqrt, "SQUARE": np.square, "TANH": np.tanh},
    **{"ADD": np.add, "DIV": np.divide, "MUL": np.multiply, "POW": np.power, "SUB": np.subtract},
    **{"GREATER": np.greater, "GREATER_EQUAL": np.greater_equal, "LESS": np.less, "LESS_EQUAL": np.less_equal},
    **{"ERF": _erf, "MAXIMUM": np.maximum, "MINIMUM": np.minimum, "SELECT": np.where, "SELECT_V2": np.where},
    "GELU": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOGISTIC": lambda x: (1 + np.tanh(x / 2)) / 2,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RSQRT": lambda x: 1 / np.sqrt(x),
}
"""By operator."""


class Activation(NamedTuple):
    function: Callable[[Values], Values]
    spell: Callable[[Nodes, Tensor], Tensor]
    error: float = 0
    """How far a spelling may be from the function, besides rounding, since its constants have few digits."""


def _builtin(op: str, error: float = 0) -> Activation:
    return Activation(FUNCTIONS[op], lambda nodes, x: nodes.compute(op, x), error)


def leaky(slope: float) -> Activation:
    return Activation(
        lambda x: np.where(x < 0, x * slope, x), lambda nodes, x: nodes.compute("LEAKY_RELU", x, alpha=slope)
    )


def tanh_gelu(x: Values) -> Values:
    return x * FUNCTIONS["LOGISTIC"](_LINEAR * x + _CUBIC * x**3)


def _spell_tanh_gelu(nodes: Nodes, x: Tensor) -> Tensor:
    """The cube of a large value would leave no steps for the small ones, so the gate sees only what matters to it."""
    near = nodes.compute("RELU_N1_TO_1", nodes.compute("MUL", x, 1 / _GATE_END))
    cubic = nodes.compute("MUL", nodes.compute("MUL", near, near), _CUBIC * _GATE_END**3)
    inner = nodes.compute("MUL", near, nodes.compute("ADD", cubic, _LINEAR * _GATE_END))
    return nodes.compute("MUL", x, nodes.compute("LOGISTIC", inner))


def _spell_mish(nodes: Nodes, x: Tensor) -> Tensor:
    """NPUs have no LOG. With s = sigmoid(-x), the gate is (1 - s * s) / (1 + s * s)."""
    square = nodes.compute("MUL", *[nodes.compute("LOGISTIC", nodes.compute("MUL", x, -1))] * 2)
    inverse = nodes.compute("MUL", *[nodes.compute("RSQRT", nodes.compute("ADD", square, 1))] * 2)
    return nodes.compute("MUL", x, nodes.compute("MUL", nodes.compute("SUB", 1, square), inverse))


GELU = _builtin("GELU", 5e-4)
PLAIN = (
    Activation(lambda x: x, lambda nodes, x: x),
    *map(_builtin, ("RELU", "RELU6", "ABS", "RSQRT")),
    *(_builtin(op, 1e-6) for op in ("HARD_SWISH", "LOGISTIC")),
    Activation(np.square, lambda nodes, x: nodes.compute("MUL", x, x)),
)
FOR_INTEGERS = (
    Activation(tanh_gelu, _spell_tanh_gelu, 1e-4),
    Activation(lambda x: x * np.tanh(np.logaddexp(0, x)), _spell_mish, 1e-6),
)
"""These spellings are better only once they are quantized."""
