"""Which operators can work in any order of axes, and how to give one of them other axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from toolchains.formats.tflite.graph import Node, Tensor
from toolchains.formats.tflite.rewrites.data_movement import subscript
from toolchains.formats.tflite.rewrites.parts import Nodes, array, changed, integers, shaped
from toolchains.formats.tflite.schema import REDUCTIONS

_ELEMENTWISE = """ABS ADD CAST CEIL COS DIV ELU EQUAL ERF EXP FLOOR GELU GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU
LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE
RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
"""TFLite has no ERF. It stands in a graph only until the GELU that it is part of has been recognised."""
PADS = ("MIRROR_PAD", "PAD", "PADV2")
ALONG_THE_LAST = ("LOG_SOFTMAX", "SOFTMAX")
"""These work in any order in which the last axis stays last."""
_SLICES = ("SLICE", "STRIDED_SLICE")

Layout = Sequence[Sequence[int]]
"""For each axis of a new tensor, the old axes that it holds. That may be none, one, or several neighbours."""


def operands(node: Node) -> tuple[Tensor, ...]:
    """Gives the inputs whose axes are the result's. It gives none for an operator that needs its own order."""
    if node.op in ELEMENTWISE or node.op in ("CONCATENATION", *ALONG_THE_LAST):
        return node.inputs
    if node.op in REDUCTIONS:
        return node.inputs[:1] * (node.option("keep_dims") and not node.dynamic)
    plain = not any(node.option(each) for each in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "offset"))
    whole = node.op != "STRIDED_SLICE" or node.input(1).size == node.data.rank
    return node.inputs[:1] * (node.op in (*PADS, *_SLICES, "TILE") and plain and whole and not node.dynamic)


def shape_in(shape: Sequence[int], layout: Layout) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis] for axis in group) for group in layout)


def full_shape(tensor: Tensor, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - tensor.rank) + tensor.shape


def worked_on(node: Node) -> set[int]:
    """Gives the axes along which the node joins, cuts, pads, repeats or reduces."""
    if node.op == "CONCATENATION":
        return {node.option("axis") % node.output.rank}
    if node.op in ALONG_THE_LAST:
        return {node.output.rank - 1}
    if node.op in _SLICES:
        return {axis for axis, each in enumerate(_ranges(node)) if each != range(node.data.shape[axis])}
    sizes = () if node.op in ELEMENTWISE else zip(node.data.shape, node.output.shape, strict=True)
    return {axis for axis, (before, after) in enumerate(sizes) if before != after}


def _ranges(node: Node) -> list[range]:
    if node.op == "SLICE":
        return [range(start, start + size) for start, size in zip(node.input(1).values, node.output.shape, strict=True)]
    parts = (part for part in subscript(node) if isinstance(part, slice))
    return [range(size)[part] for size, part in zip(node.data.shape, parts, strict=True)]


def add_in_layout(nodes: Nodes, node: Node, given: Sequence[Tensor], layout: Layout) -> Tensor:
    """Adds the node for operands that are `given` in that layout, and gives its result, which is in it too.

    Each axis that the node works on must be alone in its group.
    """
    result, worked = shaped(node.output, shape_in(node.output.shape, layout)), worked_on(node)
    axes = {place: group[0] for place, group in enumerate(layout) if worked.intersection(group)}
    places = range(len(layout))
    if node.op in _SLICES:
        ranges = _ranges(node)
        return nodes.pick(
            given[0], [ranges[axes[at]] if at in axes else range(result.shape[at]) for at in places], result
        )
    if node.op in REDUCTIONS:
        return nodes.reduce(node.op, given[0], axes, result) if axes else nodes.reshape(given[0], result.shape, result)
    if node.op in (*PADS, "TILE"):
        idle, counts = 1 if node.op == "TILE" else (0, 0), array(node.input(1))
        moved = integers(node.input(1).name, [counts[axes[at]] if at in axes else idle for at in places])
        given = [*given, moved, *node.inputs[2:]]
    options = {"axis": min(axes)} if node.op == "CONCATENATION" else {}
    nodes.append(changed(replace(node, outputs=(result,)), given, **options))
    return result


def with_fewer_axes(node: Node) -> Nodes | None:
    """Joins neighbouring axes that the node treats alike, until there are three behind a batch of 1."""
    rank, given = node.output.rank, operands(node)
    if not given:
        return None
    shapes, worked = [full_shape(each, rank) for each in given], worked_on(node)

    def treatment(axis: int) -> object:
        return (
            axis if axis in worked and node.op not in REDUCTIONS else [axis in worked, *(s[axis] > 1 for s in shapes)]
        )

    layout = [[axis] for axis in range(rank) if axis in worked or node.output.shape[axis] > 1]
    while len(layout) > 3:
        runs = (list(run) for _, run in groupby(layout, lambda group: treatment(group[0])))
        pairs = [pair for run in runs for pair in pairwise(run)]
        if not pairs:
            return None
        first, second = min(pairs, key=lambda pair: math.prod(shape_in(node.output.shape, pair)))
        first += second
        layout.remove(second)
    layout, nodes = [*[[]] * (4 - len(layout)), *layout], Nodes()
    moved = [nodes.reshape(each, shape_in(shape, layout)) for each, shape in zip(given, shapes, strict=True)]
    nodes.reshape(add_in_layout(nodes, node, moved, layout), node.output.shape, node.output)
    return nodes
