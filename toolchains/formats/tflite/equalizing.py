"""Puts the factors of `toolchains.dataflow.equalizing` into a float model."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from toolchains.dataflow.graph import Array
from toolchains.formats.tflite.graph import LAYERS, Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, array, changed, constant, holding, shaped
from toolchains.formats.tflite.rewrites.wiring import rewritten
from toolchains.formats.tflite.schema import VALID

_RELU6, _GATE_TOP = 3, 6


def gain_of(gate: Node) -> float:
    """A HARD_SWISH becomes x * relu6(x + 3), with x divided by 6 beforehand."""
    return _GATE_TOP if gate.op == "HARD_SWISH" else 1


def rescaled(graph: Graph, factors: Mapping[Tensor, Array], gates: Collection[Node]) -> Graph:
    """Each tensor then holds its channels divided by their factors, and keeps its name."""
    factors = {**factors, **{gate.data: factors[gate.data] * gain_of(gate) for gate in gates if gain_of(gate) != 1}}

    def rewrite(node: Node) -> list[Node] | None:
        if node in gates:
            return _reading_true_values(node, factors)
        if node.op in LAYERS and (node.data in factors or node.output in factors):
            return [_layer(node, factors.get(node.data), factors.get(node.output))]
        if node.op in ("ADD", "SUB") and node.output in factors:
            scale = factors[node.output]
            return [changed(node, [holding(e, array(e).ravel() / scale) if e.constant else e for e in node.inputs])]
        return None

    return rewritten(graph, rewrite)


def _layer(node: Node, before: Array | None, after: Array | None) -> Node:
    _, weights_at, bias_at, axis = LAYERS[node.op]
    inputs, weights = list(node.inputs), array(node.input(weights_at))
    if before is not None:
        weights = weights * before
    if after is not None:
        weights = weights / after.reshape([-1] + [1] * (weights.ndim - axis - 1))
        if not (bias := node.input(bias_at)).absent:
            inputs[bias_at] = holding(bias, array(bias) / after)
    inputs[weights_at] = holding(inputs[weights_at], weights)
    return changed(node, inputs)


def _reading_true_values(gate: Node, factors: Mapping[Tensor, Array]) -> Nodes:
    """A depthwise layer restores them. With a scale for each channel, its one weight is exact in 8 bits."""
    given, nodes = next(each for each in gate.inputs if not each.constant), Nodes()
    scale, name, whole = factors[given], f"{given.name}/unscaled", gate.op == "HARD_SWISH"
    weights = constant(f"{name}/weights", scale.reshape(1, 1, 1, -1))
    bias = constant(f"{name}/bias", np.full(len(scale), 3 * whole))
    options = {"padding": VALID, "stride_w": 1, "stride_h": 1, "depth_multiplier": 1}
    result = shaped(replace(given, name=name), given.shape)
    nodes.add("DEPTHWISE_CONV_2D", [given, weights, bias], result, fused_activation_function=_RELU6 * whole, **options)
    if whole:
        nodes.compute("MUL", given, result, into=gate.output)
    else:
        nodes.append(changed(gate, [result if each is given else each for each in gate.inputs]))
    return nodes
