"""Folds into a float layer what follows it: a gain, a shift, a reordering of its channels, and its activation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from toolchains.formats.tflite.graph import LAYERS, Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.axes import ELEMENTWISE
from toolchains.formats.tflite.rewrites.layers import zero_bias
from toolchains.formats.tflite.rewrites.parts import array, changed, holding
from toolchains.formats.tflite.rewrites.wiring import Wiring, pruned
from toolchains.formats.tflite.schema import ACTIVATIONS

_NUMBERS = {op: number for number, op in ACTIVATIONS.items()}
# Runtimes before 2.12 cannot do this for a TRANSPOSE_CONV.
_APPLY_ACTIVATIONS = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB")


def fuse(graph: Graph) -> Graph:
    wiring, makers = Wiring(graph), dict[Tensor, Node]()
    kept = dict[Node, None]()  # This is an ordered set.
    for node in graph.nodes:
        computed = [each for each in node.inputs if not each.constant]
        chain = _chain(computed[0], node, makers, wiring) if len(computed) == 1 and not node.output.scales else []
        fused = _reordered(chain, node) if node.op == "GATHER" else chain and _absorbing(chain[-1], node, wiring)
        if fused:
            for each in chain[-len(fused) :]:
                del kept[each]
        for each in fused or [node]:
            kept[each] = None
            makers |= dict.fromkeys(each.outputs, each)
    return pruned(replace(graph, nodes=tuple(kept)))


def _chain(tensor: Tensor, reader: Node, makers: Mapping[Tensor, Node], wiring: Wiring) -> list[Node]:
    """Gives the maker of a tensor that has one reader. For a GATHER, it goes on back to a layer through activations."""
    node = makers.get(tensor)
    if not node or tensor.dtype != "float32" or len(wiring.readers[tensor]) != 1:
        return []
    plain = node.op in ELEMENTWISE and all(each.constant and each.size == 1 for each in node.inputs[1:])
    return [*(_chain(node.data, reader, makers, wiring) if plain and reader.op == "GATHER" else ()), node]


def _parameters(layer: Node) -> tuple[Tensor, Tensor, int] | None:
    """Gives a layer's weights, its bias and the weights' axis of channels, if they are float constants."""
    if layer.op not in LAYERS:
        return None
    _, weights_at, bias_at, axis = LAYERS[layer.op]
    weights, bias = layer.input(weights_at), layer.input(bias_at)
    bias = zero_bias(layer.data, weights, layer.output.shape[-1]) if bias.absent else bias
    plain = all(each.constant and each.dtype == "float32" and not each.sparse for each in (weights, bias))
    return (weights, bias, axis) if plain else None


def _with(layer: Node, weights: Tensor, bias: Tensor) -> Node:
    return changed(layer, (layer.inputs[0], weights, *layer.inputs[2 : LAYERS[layer.op][2]], bias))


def _absorbing(layer: Node, node: Node, wiring: Wiring) -> list[Node] | None:
    activation, result = _NUMBERS.get(node.op) or node.option("fused_activation_function"), node.output
    if layer.option("fused_activation_function") or layer.output.shape != result.shape:
        return None
    if activation and layer.op not in _APPLY_ACTIVATIONS:
        return None
    if node.op in ("ADD", "MUL") or (node.op == "SUB" and node.input(1).constant):
        stored, parameters = node.input(int(node.input(1).constant)), _parameters(layer)
        if not parameters or stored.size != (1, *stored.shape)[-1] or not (np.abs(array(stored)) < 1e30).all():
            return None
        (weights, bias, axis), values = parameters, array(stored).ravel()
        if node.op == "MUL":
            if len(wiring.readers[weights]) > 1:  # Each reader would need a copy.
                return None
            gains = values.reshape([-1] + [1] * (weights.rank - axis - 1))
            layer = _with(layer, holding(weights, array(weights) * gains), holding(bias, array(bias) * values))
        else:
            layer = _with(layer, weights, holding(bias, array(bias) + (values if node.op == "ADD" else -values)))
    elif node.op not in _NUMBERS:
        return None
    return [changed(replace(layer, outputs=(result,)), fused_activation_function=activation)]


def _reordered(chain: list[Node], node: Node) -> list[Node] | None:
    """A convolution can write its channels in the order in which a GATHER would pick them."""
    if not chain or chain[0].op != "CONV_2D" or chain[0].grouped or not (parameters := _parameters(chain[0])):
        return None
    places = list(node.input(1).values)
    if node.option("axis") not in (3, -1) or node.output.shape != node.data.shape or not places:
        return None
    weights, bias, _ = parameters
    nodes = [_with(chain[0], holding(weights, array(weights)[places]), holding(bias, array(bias)[places])), *chain[1:]]
    return [*nodes[:-1], replace(nodes[-1], outputs=node.outputs)]
