"""Describes a float model to `toolchains.dataflow`."""

import math
from collections.abc import Callable, Collection

from toolchains.dataflow.graph import Array, Dataflow, Operation, Role, Weights
from toolchains.formats.tflite.graph import LAYERS, MOVES, Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.activations import FUNCTIONS
from toolchains.formats.tflite.rewrites.parts import array
from toolchains.formats.tflite.rewrites.wiring import Wiring
from toolchains.formats.tflite.schema import ACTIVATIONS

_CARRIERS = (
    *("AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "MEAN", "MIRROR_PAD", "PAD", "PRELU", "REDUCE_MAX", "RELU"),
    *("RELU6", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SQUEEZE"),
)
_BY_RATIO = ("EXP", "POW", "RSQRT")
"""These have tails that are nearly flat, but there it is the ratios of their results that count."""
_CARRYING_ACTIVATIONS = (None, "RELU", "RELU6")


def describe(graph: Graph, whole: Collection[str] = ()) -> tuple[Dataflow, dict[Operation, Node]]:
    """Its keys are the graph's tensors. The node of each operation comes with it.

    A hardswish whose result is named in `whole` may not be taken apart.
    """
    wiring, nodes = Wiring(graph), {}
    for node in (each for each in graph.nodes if each.outputs):
        inputs = tuple(each for each in node.inputs if not each.constant and each.dtype == "float32")
        weights = _weights(node)
        fills = tuple(place for place, each in enumerate(inputs) if each.shape == node.output.shape)
        moves = node.op in (*MOVES, "CONCATENATION") and not node.option("fused_activation_function")
        ceiling = 6 if "RELU6" in (node.op, _activation(node)) else None
        role = _role(node, inputs, weights, wiring)
        role = "other" if role == "gated" and node.output.name in whole else role
        nodes[Operation(inputs, node.outputs, role, weights, _function(node, inputs), moves, fills, ceiling)] = node
    kept = [each for node in graph.nodes if not node.outputs for each in node.inputs]  # They go into variables.
    return Dataflow(list(nodes), graph.inputs, [*graph.outputs, *kept]), nodes


def _plain(tensor: Tensor) -> bool:
    return tensor.constant and tensor.dtype == "float32" and not tensor.sparse and len(tensor.data) > 0


def _activation(node: Node) -> str | None:
    number = node.option("fused_activation_function")
    return ACTIVATIONS.get(number, "TANH") if number else None


def _weights(node: Node) -> Weights | None:
    if node.op not in LAYERS or node.grouped or node.data.constant or node.data.dtype != "float32":
        return None
    _, weights_at, bias_at, _ = LAYERS[node.op]
    weights, bias = node.input(weights_at), node.input(bias_at)
    if not _plain(weights) or not (bias.absent or _plain(bias)) or weights.shape[-1:] != node.data.shape[-1:]:
        return None
    return Weights.of(array(weights).reshape(weights.shape[0], -1, weights.shape[-1]), node.op == "DEPTHWISE_CONV_2D")


def _role(node: Node, inputs: tuple[Tensor, ...], weights: Weights | None, wiring: Wiring) -> Role:
    result = node.output
    if _activation(node) not in _CARRYING_ACTIVATIONS or result.rank < 2 or result.dtype != "float32" or not inputs:
        return "other"
    if weights:
        return "layer"
    if node.op == "HARD_SWISH":
        follows_a_layer = (maker := wiring.maker(node.data, *LAYERS)) and _weights(maker)
        return "gated" if result.rank == 4 and follows_a_layer and wiring.only_reader(node.data) else "other"
    if node.op == "MUL" and len(inputs) == 2:
        return "product" if result.rank == 4 else "other"
    if node.op in ("ADD", "MUL", "SUB"):
        stored = all(_plain(each) and each.size in (1, result.shape[-1]) for each in node.inputs if each.constant)
        plain = stored and all(each.shape[-1:] == result.shape[-1:] for each in node.inputs if each.size > 1)
        return "carrier" if plain and all(each.shape[-1:] == result.shape[-1:] for each in inputs) else "other"
    if node.op not in _CARRIERS or inputs != (node.data,) or node.data.shape[-1:] != result.shape[-1:]:
        return "other"
    reduces = node.op in ("MEAN", "REDUCE_MAX")
    last = reduces and any(axis % node.data.rank == node.data.rank - 1 for axis in node.input(1).values or [-1])
    return "other" if last else "carrier"


def _function(node: Node, inputs: tuple[Tensor, ...]) -> Callable[..., Array] | None:
    stored = [each for each in node.inputs if each.constant]
    numbers = all(_plain(each) and each.size == 1 and math.isfinite(array(each).item()) for each in stored)
    by_ratio = node.op in _BY_RATIO or (node.op == "DIV" and not node.input(1).constant)
    if node.op not in FUNCTIONS or by_ratio or not numbers or len(inputs) + len(stored) != len(node.inputs):
        return None

    def function(*given: Array) -> Array:
        values = iter(given)
        result = FUNCTIONS[node.op](*(array(each).item() if each.constant else next(values) for each in node.inputs))
        return FUNCTIONS[activation](result) if (activation := _activation(node)) else result

    return function if inputs and node.output.dtype == "float32" else None
