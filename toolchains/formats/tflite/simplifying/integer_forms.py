"""Gives float operators an equal form that quantizes well, and that NPUs take."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, Rewrite, array, reshaped
from toolchains.formats.tflite.rewrites.wiring import Wiring

_MOST_STEPS = 512
_MASKED = -1e4
"""A softmax gives nothing to a score to which this is added."""


def rewrites(graph: Graph, bits: int) -> Iterator[Rewrite]:
    """`bits` are those of the activations."""
    wiring = Wiring(graph)

    def wired(apply: Callable[[Wiring, Node], Nodes | None]) -> Callable[[Node], Nodes | None]:
        return partial(apply, wiring)

    yield Rewrite("softmax", ("DIV",), wired(_softmax), "made one SOFTMAX with the EXP and the SUM before it")
    yield Rewrite("divide", ("DIV",), wired(_product), "made a MUL, by an RSQRT or by a constant")
    yield Rewrite("sum", ("SUM",), _mean, "made a MEAN and a MUL")
    yield Rewrite(
        "select", ("SELECT", "SELECT_V2"), wired(_blend), "made arithmetic, or left out where it guards against NaN"
    )
    yield Rewrite("negate", ("NEG",), _negate, "made a MUL by -1")
    yield Rewrite("reverse", ("REVERSE_V2",), _backwards, "made a SLICE for each step, and a CONCATENATION")
    if bits == 16:
        yield Rewrite("hard-swish", ("HARD_SWISH",), _hard_swish, "made ADD, RELU6 and MUL, which have 16-bit forms")
        yield Rewrite("prelu", ("PRELU",), _prelu, "made RELU, MUL and ADD, which have 16-bit forms")


def _origin(wiring: Wiring, tensor: Tensor, *ops: str) -> Node | None:
    """Gives the maker of the values, if it is of one of those kinds. A RESHAPE may lie between."""
    moved = wiring.maker(tensor, "RESHAPE")
    return wiring.maker(moved.data if moved else tensor, *ops)


def _reduces(node: Node | None, tensor: Tensor, result: Tensor) -> int | None:
    """Gives the one axis of `tensor` that the node reduces, if `result` holds that in a shape that broadcasts back."""
    if not node or node.data is not tensor or len(node.input(1).values) != 1:
        return None
    axis = node.input(1).values[0] % tensor.rank
    return axis if result.shape == (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :]) else None


def _softmax(wiring: Wiring, node: Node) -> Nodes | None:
    powers, total = wiring.maker(node.data, "EXP"), node.input(1)
    if not powers or (axis := _reduces(_origin(wiring, total, "SUM"), node.data, total)) is None:
        return None
    scores, shifted = powers.data, wiring.maker(powers.data, "SUB")
    if shifted and shifted.input(1).shape == total.shape and shifted.data.shape == scores.shape:
        scores = shifted.data  # Whatever is taken from a whole row changes nothing.
    nodes, order = Nodes(), [*(each for each in range(scores.rank) if each != axis), axis]
    result = nodes.compute("SOFTMAX", nodes.transpose(scores, order), beta=1.0)
    nodes.transpose(result, np.argsort(order).tolist(), node.output)
    return nodes


def _product(wiring: Wiring, node: Node) -> Nodes | None:
    nodes, divisor = Nodes(), node.input(1)
    if divisor.constant and (np.abs(array(divisor)) > 1e-30).all():
        nodes.compute("MUL", node.data, 1 / array(divisor), into=node.output)
        return nodes
    floor = _origin(wiring, divisor, "MAXIMUM")  # An L2 normalization keeps its norm above some epsilon.
    norm, least = sorted(floor.inputs, key=lambda each: each.constant) if floor else (divisor, None)
    if not (root := _origin(wiring, norm, "SQRT")) or (least and not (least.constant and least.size == 1)):
        return None
    square = nodes.compute("MAXIMUM", root.data, max(array(least).item(), 1e-18) ** 2) if least else root.data
    nodes.compute("MUL", node.data, nodes.reshape(nodes.compute("RSQRT", square), divisor.shape), into=node.output)
    return nodes


def _mean(node: Node) -> Nodes | None:
    nodes = Nodes()
    mean = nodes.reshape(nodes.reduce("MEAN", node.data, array(node.input(1)).ravel().tolist()), node.output.shape)
    nodes.compute("MUL", mean, node.data.size / node.output.size, into=node.output)
    return nodes if node.output.rank else None


def _blend(wiring: Wiring, node: Node) -> Nodes | None:
    chosen, first, second = node.inputs
    if (test := wiring.maker(chosen, "NOT_EQUAL")) and test.inputs == (second, second):
        return reshaped(second, node.output)  # No integer is NaN.
    if not chosen.constant or (node.op == "SELECT" and chosen.shape != node.output.shape):
        return None
    nodes, picks = Nodes(), array(chosen)
    (computed, keep), (other, rest) = sorted([(first, picks), (second, ~picks)], key=lambda each: each[0].constant)
    reader = wiring.only_reader(node.output)
    masks = other.constant and reader and reader.op == "SOFTMAX" and array(other).max() <= _MASKED
    kept = computed if masks else nodes.compute("MUL", computed, keep)
    added = np.where(rest, array(other), 0) if other.constant else nodes.compute("MUL", other, rest)
    nodes.compute("ADD", kept, added, into=node.output)
    return nodes


def _negate(node: Node) -> Nodes | None:
    nodes = Nodes()
    nodes.compute("MUL", node.data, -1, into=node.output)
    return nodes if node.output.rank else None


def _backwards(node: Node) -> Nodes | None:
    """Keras reverses a sequence so, for a layer that reads it both ways."""
    nodes, (axis,) = Nodes(), node.input(1).values
    steps = range(node.data.shape[axis])
    if len(steps) > _MOST_STEPS:
        return None
    nodes.join([nodes.part(node.data, axis, step, 1) for step in steps[::-1]], axis % node.data.rank, node.output)
    return nodes


def _hard_swish(node: Node) -> Nodes:
    nodes = Nodes()
    gate = nodes.compute("MUL", nodes.compute("RELU6", nodes.compute("ADD", node.data, 3)), 1 / 6)
    nodes.compute("MUL", node.data, gate, into=node.output)
    return nodes


def _prelu(node: Node) -> Nodes:
    nodes, slope = Nodes(), array(node.input(1))
    above = nodes.compute("MUL", nodes.compute("RELU", node.data), 1 - slope)
    nodes.compute("ADD", nodes.compute("MUL", node.data, slope), above, into=node.output)
    return nodes
