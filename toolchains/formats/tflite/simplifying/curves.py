"""Recognises an activation that an exporter has spelt out, such as a hardswish or a GELU.

Exporters have many spellings of each, so none is looked for. Any group of nodes that computes its result from one
tensor and plain numbers is evaluated over a wide grid, and compared with each activation times a gain plus a shift.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.activations import FUNCTIONS, GELU, PLAIN, Activation, Values, leaky
from toolchains.formats.tflite.rewrites.parts import Nodes, array, reshaped
from toolchains.formats.tflite.rewrites.wiring import Wiring, rewritten, substituted
from toolchains.formats.tflite.schema import ACTIVATIONS

_FAR = np.geomspace(1e-12, 1e12, 97)
_GRID = np.concatenate([[0, 8, -8], np.linspace(-12.01, 12, 1000), _FAR, -_FAR])
"""The gain, the shift and a leaky slope are read from the first three points."""
_MOST_NODES = 12
_ROUNDING = 1e-6
_ON_EVERY_NPU = ("ADD", "HARD_SWISH", "LOGISTIC", "MUL", "RELU", "RELU6", "RELU_N1_TO_1", "SUB", "TANH")
_COST_OF_OTHERS = {"MAXIMUM": 1.5, "MINIMUM": 1.5, "ABS": 1, "GELU": 1, "RSQRT": 1, "RELU_0_TO_1": 1}
"""An operator of `_ON_EVERY_NPU` costs 1, and one that is in neither list costs 10, since it may split the graph."""


class _Curve(NamedTuple):
    values: Values
    nodes: frozenset[Node]


def recognise(graph: Graph, known: Sequence[Activation] = PLAIN) -> Graph:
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
                if free and sum(map(_cost, curve.nodes)) > 1 and (nodes := _plainest(root, curve, node.output, known)):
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


def _plainest(root: Tensor, curve: _Curve, result: Tensor, known: Sequence[Activation]) -> Nodes | None:
    values = curve.values
    slope = float((values[0] - values[2]) / (values[1] - values[0]))
    has_erf = any(each.op in ("ERF", "GELU") for each in curve.nodes)
    for activation in [GELU] if has_erf else [*known, *[leaky(slope)] * (0 < slope < 1)]:
        own, error = activation.function(_GRID), max(activation.error, _ROUNDING)
        at_zero = (values[0], own[0]) if math.isfinite(own[0]) else (0, 0)
        gain = float((values[1] - at_zero[0]) / (own[1] - at_zero[1]))
        gain = 1 if abs(gain - 1) < error else gain
        shift = float(at_zero[0] - gain * at_zero[1])
        floor = error * abs(shift) + activation.error * abs(gain)
        if gain and math.isfinite(gain + shift) and np.allclose(gain * own + shift, values, 2 * error, floor, True):
            tensor = activation.spell(nodes := Nodes(), root)
            tensor = nodes.compute("MUL", tensor, gain) if gain != 1 else tensor
            tensor = nodes.compute("ADD", tensor, shift) if abs(shift) > floor / 2 else tensor
            return Nodes(substituted(nodes, {tensor: result})) if nodes else reshaped(root, result)
    return None
