"""Rewrites a model, exactly, for the versions of Vela before 5. Boards ship those, and they take fewer operators."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from toolchains.formats.tflite import file, writer
from toolchains.formats.tflite.graph import Graph, Node
from toolchains.formats.tflite.rewrites import products
from toolchains.formats.tflite.rewrites.constants import Constants
from toolchains.formats.tflite.rewrites.parts import Nodes, Rewrite, alike, array, changed, holding, integers
from toolchains.placement.legalizing import account, verify
from toolchains.placement.legalizing.search import Legalized

_MODEL, _RESULT = "model.tflite", "result.tflite"
_LONGEST_AXIS = 65535
_KEEP_THE_ORDER = ("RESHAPE", "RELU", "RELU6", "QUANTIZE")


def _stated_size(node: Node) -> list[Node] | None:
    """Vela takes a size of -1, which means "the rest", for a real size, and crashes."""
    if -1 not in (node.input(2).values or ()):
        return None
    return [changed(node, (*node.inputs[:2], integers("size", node.output.shape)))]


def _dense(node: Node) -> Nodes | None:
    return products.matmul(node) if node.input(1).constant and node.data.dtype == "int8" else None


def _swaps(node: Node) -> Nodes | None:
    """Vela can swap height and width. Each swap of two runs of axes puts one more axis in its place, from the last."""
    if not (wanted := node.input(1).values) or node.data.dtype == "float32" or not alike(node.data, node.output):
        return None
    nodes, tensor, order = Nodes(), node.data, list(range(node.data.rank))
    for end in range(len(order), 0, -1):
        cut = order.index(wanted[end - 1] % len(order)) + 1
        runs = order[:cut], order[cut:end], order[end:]
        sizes = [math.prod(node.data.shape[axis] for axis in run) for run in runs]
        if 1 not in sizes[:2]:
            if max(sizes) > _LONGEST_AXIS:
                return None
            tensor = nodes.transpose(nodes.reshape(tensor, (1, *sizes)), (0, 2, 1, 3))
        order = [*runs[1], *runs[0], *runs[2]]
    nodes.reshape(tensor, node.output.shape, node.output)
    return nodes


_SIZE = Rewrite("slice-size", ("SLICE",), _stated_size, "given its size in place of -1")
_DENSE = Rewrite("matmul", ("BATCH_MATMUL",), _dense, "made a FULLY_CONNECTED for each matrix")
_SWAPS = Rewrite("transpose", ("TRANSPOSE",), _swaps, "made of swaps of height and width")
_FLATTEN = Rewrite("flatten", (), lambda node: None, "has the TRANSPOSE before it folded into its weights")


def _flattenings(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Finds each TRANSPOSE whose whole result is read only by a dense layer, as one row. Gives it with that layer.

    A model from PyTorch has one, since it flattens its channels first.
    """
    readers = Counter((*(tensor for node in graph.nodes for tensor in node.inputs), *graph.outputs))
    makers = {node.output: node for node in graph.nodes if node.outputs}
    for dense in (node for node in graph.nodes if node.op == "FULLY_CONNECTED"):
        weights, node = dense.input(1), dense
        while (node is dense or node.op in _KEEP_THE_ORDER) and readers[node.data] == 1 and node.data in makers:
            node = makers[node.data]
        plain = weights.constant and weights.dtype == "int8" and not weights.sparse
        is_flat = node.op == "TRANSPOSE" and weights.shape[1:] == (node.data.size,)
        if plain and is_flat and node.input(1).values and alike(node.data, node.output):
            yield node, dense


def _folded(transpose: Node, dense: Node) -> dict[int | None, list[Node]]:
    given, weights, nodes = transpose.data, dense.input(1), Nodes()
    # For each column of the weights, this is where its input value was before the TRANSPOSE.
    places = np.arange(given.size).reshape(given.shape).transpose(transpose.input(1).values).ravel()
    moved = holding(weights, array(weights)[:, np.argsort(places)])
    nodes.reshape(given, transpose.output.shape, transpose.output)
    return {transpose.index: nodes, dense.index: [changed(dense, (dense.data, moved, *dense.inputs[2:]))]}


def adapted(graph: Graph, can_transpose: bool) -> Legalized:
    unsettled, changes, replaced = Constants(graph).unsettled, [], dict[int | None, list[Node]]()
    for transpose, dense in _flattenings(graph):
        if transpose.output not in unsettled:
            replaced |= _folded(transpose, dense)
            changes.append((_FLATTEN, dense))
    rewrites = {each.ops[0]: each for each in (_SIZE, _DENSE, *[_SWAPS] * can_transpose)}
    for node in graph.nodes:
        rewrite = None if node.index in replaced or unsettled.intersection(node.outputs) else rewrites.get(node.op)
        if rewrite and (nodes := rewrite.apply(node)):
            replaced[node.index] = nodes
            changes.append((rewrite, node))
    whole = tuple(each for node in graph.nodes for each in replaced.get(node.index, [node]))
    return Legalized(replace(graph, nodes=whole), changes)


def adapt(can_transpose: bool) -> dict[str, list[str]]:
    data, graph, runs = verify.read_original(_MODEL)
    done = adapted(graph, can_transpose)
    if not done.changes:
        shutil.copyfile(_MODEL, _RESULT)
        return {"rewrites": []}
    file.save(writer.write(data, graph, done.graph), _RESULT)
    if runs:
        verify.require_exact(_MODEL, _RESULT, data, graph, done, "change that operator in the source")
    return {"rewrites": account.lines(done)}
