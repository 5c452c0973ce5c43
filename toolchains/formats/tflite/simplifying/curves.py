"""Recognises an activation that an exporter has spelt out, such as a hardswish or a GELU.

Exporters have many spellings of each, so none is looked for. Any group of nodes that computes its result from one
tensor and plain numbers is evaluated over a wide grid, and compared with each activation times a gain plus a shift.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, array, reshaped
from toolchains.formats.tflite.rewrites.wiring import Wiring, rewritten, substituted
from toolchains.formats.tflite.schema import ACTIVATIONS

Values = NDArray[Any]

_FAR = np.geomspace(1e-12, 1e12, 97)
_GRID = np.concatenate([[0, 8, -8], np.linspace(-12.01, 12, 1000), _FAR, -_FAR])
"""The gain, the shift and a leaky slope are read from the first three points."""
_MOST_NODES = 12
_erf = np.vectorize(math.erf, otypes=[float])

FUNCTIONS: dict[str, Callable[..., Values]] = {
    **{"ABS": np.abs, "EXP": np.exp, "LOG": np.log, "NEG": np.negative},
    **{"SQRT": np.sqrt, "SQUARE": np.square, "TANH": np.tanh},
    **{"ADD": np.add, "DIV": np.divide, "MUL": np.multiply, "POW": np.power, "SUB": np.subtract},
    **{"GREATER": np.greater, "GREATER_EQUAL": np.greater_equal, "LESS": np.less, "LESS_EQUAL": np.less_equal},
    **{"ERF": _erf, "MAXIMUM": np.maximum, "MINIMUM": np.minimum, "SELECT": np.where, "SELECT_V2": np.where},
    "GELU": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "MISH": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RSQRT": lambda x: 1 / np.sqrt(x),
}
_CANDIDATES = ("", "RELU", "RELU6", "ABS", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "MISH", "RSQRT", "SQUARE")
"""The first is no activation at all. A curve with an ERF is compared with GELU instead."""
_ON_EVERY_NPU = ("ADD", "HARD_SWISH", "LOGISTIC", "MUL", "RELU", "RELU6", "RELU_N1_TO_1", "SUB", "TANH")
_COST_OF_OTHERS = {"MAXIMUM": 1.5, "MINIMUM": 1.5, "ABS": 1, "GELU": 1, "RSQRT": 1, "RELU_0_TO_1": 1}
"""An operator of `_ON_EVERY_NPU` costs 1, and one that is in neither list costs 10, since it may split the graph."""


class _Curve(NamedTuple):
    values: Values
    nodes: frozenset[Node]


def recognise(graph: Graph) -> Graph:
    wiring, curves = Wiring(graph), dict[Tensor, dict[Tensor, _Curve]]()
    replaced, taken = dict[Node, Nodes](), set[Node]()
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            curves[node.output] = dict(_curves_of(node, curves))
        for node in (each for each in reversed(graph.nodes) if each.output.dtype == "float32"):
            savings = []
            for root, curve in curves[node.output].items():
                inner = (reader for each in curve.nodes - {node} for reader in wiring.readers[each.output])
                free = curve.nodes.isdisjoint(taken) and curve.nodes.issuperset(inner)
                if free and sum(map(_cost, curve.nodes)) > 1 and (nodes := _plainest(root, curve, node.output)):
                    savings.append((sum(map(_cost, curve.nodes)) - sum(map(_cost, nodes)), nodes, curve))
            if savings and (best := max(savings, key=lambda each: each[0]))[0] > 0:
                replaced[node] = best[1]
                taken |= best[2].nodes
    return rewritten(graph, replaced.get)


def _cost(node: Node) -> float:
    free = node.op == "RESHAPE"
    return 0 if free else 1 if node.op in (*_ON_EVERY_NPU, "LEAKY_RELU") else _COST_OF_OTHERS.get(node.op, 10)


def _curves_of(node: Node, known: Mapping[Tensor, Mapping[Tensor, _Curve]]) -> Iterator[tuple[Tensor, _Curve]]:
    """Gives the node's result as a function of each tensor that it follows from alone."""
    computed = [each for each in node.inputs if not each.constant]
    numbers = all(
        each.size == 1 and each.dtype == "float32" and len(each.data) for each in node.inputs if each.constant
    )
    activation = node.option("fused_activation_function")
    if node.op not in FUNCTIONS or not computed or not numbers or activation > 3 or node.option("approximate"):
        return
    itself = _Curve(_GRID, frozenset())
    sources = {each: {**known.get(each, {}), each: itself} for each in computed}
    for root in sources[computed[0]]:
        if (
            root.dtype == "float32"
            and root.shape == node.output.shape
            and all(root in each for each in sources.values())
        ):
            operands = (
                float(array(each).item()) if each.constant else sources[each][root].values for each in node.inputs
            )
            values = FUNCTIONS[node.op](*operands)
            nodes = frozenset([node]).union(*(each[root].nodes for each in sources.values()))
            if len(nodes) <= _MOST_NODES:
                yield root, _Curve(FUNCTIONS[ACTIVATIONS[activation]](values) if activation else values, nodes)


def _plainest(root: Tensor, curve: _Curve, result: Tensor) -> Nodes | None:
    values, has_erf = curve.values, any(each.op in ("ERF", "GELU") for each in curve.nodes)
    slope = float((values[0] - values[2]) / (values[1] - values[0]))
    for op in ("GELU",) if has_erf else _CANDIDATES:
        own = np.where(_GRID < 0, _GRID * slope, _GRID) if op == "LEAKY_RELU" else FUNCTIONS[op](_GRID) if op else _GRID
        gain = float(values[1] / own[1] if op == "RSQRT" else (values[1] - values[0]) / (own[1] - own[0]))
        shift = 0 if op == "RSQRT" else float(values[0] - gain * own[0])
        # A GELU's constants may have been rounded to float16.
        error = 5e-4 if op == "GELU" else 1e-6
        if abs(gain - 1) < error:
            gain = 1
        floor = error * (abs(shift) + abs(gain) * (op in ("GELU", "HARD_SWISH", "LOGISTIC", "MISH")))
        fits = np.allclose(gain * own + shift, values, 2 * error, floor, equal_nan=True)
        if fits and gain and math.isfinite(gain + shift) and (op != "LEAKY_RELU" or 0 < slope < 1):
            return _spelt(root, op, slope, gain, shift if abs(shift) > floor / 2 else 0, result)
    return None


def _spelt(root: Tensor, op: str, slope: float, gain: float, shift: float, result: Tensor) -> Nodes:
    nodes, tensor = Nodes(), root
    if op == "MISH":  # NPUs have no LOG. With s = sigmoid(-x), its gate is (1 - s * s) / (1 + s * s).
        square = nodes.compute("MUL", *[nodes.compute("LOGISTIC", nodes.compute("MUL", root, -1))] * 2)
        inverse = nodes.compute("MUL", *[nodes.compute("RSQRT", nodes.compute("ADD", square, 1))] * 2)
        tensor = nodes.compute("MUL", root, nodes.compute("MUL", nodes.compute("SUB", 1, square), inverse))
    elif op == "SQUARE":
        tensor = nodes.compute("MUL", root, root)
    elif op:
        tensor = nodes.compute(op, root, **{"alpha": slope} if op == "LEAKY_RELU" else {})
    tensor = nodes.compute("MUL", tensor, gain) if gain != 1 else tensor
    tensor = nodes.compute("ADD", tensor, shift) if shift else tensor
    return Nodes(substituted(nodes, {tensor: result})) if nodes else reshaped(root, result)
