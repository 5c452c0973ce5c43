"""Keeps Vela before version 5 from compiling an operator wrongly when a RESHAPE follows it.

Vela drops the RESHAPE, and has the operator write the reshaped tensor. Where it then rebuilds that operator, it takes
the new shape for the operator's own. The NPU's commands then cover only part of the input, and Vela says nothing.
`--verbose-register-command-stream` shows it, from 3.8 to 4.3.
"""

from dataclasses import replace

import numpy as np

from toolchains.formats.tflite.graph import Graph, Node
from toolchains.formats.tflite.rewrites.axes import full_shape
from toolchains.formats.tflite.rewrites.parts import Nodes, Rewrite, holding, shaped
from toolchains.formats.tflite.rewrites.wiring import Wiring
from toolchains.placement.legalizing.search import Legalized

_REBUILT = (
    *("EXP", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "PRELU", "RSQRT", "TANH", "RELU", "RELU6", "RELU_0_TO_1"),
    *("RELU_N1_TO_1", "AVERAGE_POOL_2D", "MAXIMUM", "MIRROR_PAD", "SQUARED_DIFFERENCE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
)
_REBUILT_AFTER_A_PAD = ("CONV_2D", "DEPTHWISE_CONV_2D")
_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_GUARD = Rewrite(
    "guard", (), lambda node: None, "followed by an ADD of zero, since Vela miscompiles it before a RESHAPE"
)


def guarded(graph: Graph) -> Legalized:
    wiring, nodes, changes = Wiring(graph), Nodes(), []
    for node in graph.nodes:
        if node.op in _RESHAPES and (maker := _at_risk(wiring, node)):
            given = node.data
            zero = holding(given, np.full(1, given.zero_point, given.dtype))
            copy = nodes.add("ADD", [given, zero], shaped(given, given.shape))
            node = replace(node, inputs=(copy, *node.inputs[1:]))
            changes.append((_GUARD, maker))
        nodes.append(node)
    return Legalized(replace(graph, nodes=tuple(nodes)), changes)


def _at_risk(wiring: Wiring, reshape: Node) -> Node | None:
    """Gives the operator whose result would take another shape of four axes, perhaps through several reshapes."""
    maker = wiring.makers.get(reshape.data)
    while maker and maker.op in _RESHAPES and full_shape(maker.data, 4) == full_shape(maker.output, 4):
        maker = wiring.makers.get(maker.data)
    if not maker or not reshape.data.scale or full_shape(reshape.data, 4) == full_shape(reshape.output, 4):
        return None
    padded = maker.op in _REBUILT_AFTER_A_PAD and wiring.maker(maker.data, "PAD")
    return maker if padded or maker.op in _REBUILT else None
