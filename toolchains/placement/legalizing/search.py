"""Rewrites a graph until a target takes it. A rewrite is kept only where the target's rules find its result better."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from toolchains.errors import Mistake
from toolchains.formats.tflite import versions
from toolchains.formats.tflite.graph import CASTS, Graph, Node, Tensor
from toolchains.formats.tflite.rewrites import data_movement, layers, products
from toolchains.formats.tflite.rewrites.constants import Constants
from toolchains.formats.tflite.rewrites.parts import Rewrite, alike
from toolchains.formats.tflite.rewrites.wiring import still_needed
from toolchains.placement.rules import Judge

REWRITES = (*data_movement.REWRITES, *layers.REWRITES, *products.REWRITES, *data_movement.RESIZE_REWRITES)
"""The search tries the rewrites in this order."""
VERSIONS = Rewrite("versions", (), lambda node: None, "stored at the version that it really needs")
EDGES = Rewrite("edges", CASTS, lambda node: None, "taken off the model's edge, so the application must convert")
SKIPPABLE = ("constants", EDGES.name, *(each.name for each in REWRITES if each.exact))
_DEEPEST = 3


@dataclass(frozen=True)
class Legalized:
    graph: Graph
    """Nodes that were kept, or only changed, keep their `index`."""
    changes: Sequence[tuple[Rewrite, Node]]
    """Each rewrite that was used, with the original's node that it replaced."""

    @property
    def restructured(self) -> list[tuple[Rewrite, Node]]:
        """The changes that are more than a version."""
        return [change for change in self.changes if change[0] is not VERSIONS]


def legalize(
    graph: Graph,
    judge: Judge,
    inexact: Collection[str] = (),
    chosen_types: Collection[str] = (),
    skip: Collection[str] = (),
) -> Legalized:
    """`inexact` names rewrites that may be used, `skip` those that may not, and `chosen_types` the edges that stay."""
    true = replace(graph, nodes=tuple(map(_true, graph.nodes)), inner=tuple(map(_true, graph.inner)))
    pairs = zip((*graph.nodes, *graph.inner), (*true.nodes, *true.inner), strict=True)
    changes = [
        (VERSIONS, old)
        for old, new in pairs
        if old.version < new.version or (old.version > new.version and judge.objections(old) != judge.objections(new))
    ]
    result = true
    for cast in (node for node in true.nodes if node.op in CASTS and judge.gravity([node])):
        current = next(node for node in result.nodes if node.index == cast.index)
        if (side := _side_of(result, current)) and side not in chosen_types and EDGES.name not in skip:
            result = _without(result, current)
            changes.append((EDGES, cast))

    search = _Search(result, judge, inexact, skip)
    nodes = search.run()
    return Legalized(replace(result, nodes=nodes), [*changes, *search.changes])


def _true(node: Node) -> Node:
    return replace(node, version=versions.true_version(node))


class _Search:
    def __init__(self, graph: Graph, judge: Judge, inexact: Collection[str], skip: Collection[str]) -> None:
        self.changes: list[tuple[Rewrite, Node]] = []
        self._graph, self._judge = graph, judge
        self._constants = Constants(graph)
        allowed = (each for each in (self._constants.rewrite, *REWRITES) if each.exact or each.name in inexact)
        self._rewrites = [each for each in allowed if each.name not in skip]

    def run(self) -> tuple[Node, ...]:
        nodes: list[Node] = []
        same: dict[Tensor, Tensor] = {}
        for node in self._graph.nodes:
            given = replace(node, inputs=tuple(same.get(tensor, tensor) for tensor in node.inputs))
            settled = self._constants.unsettled.isdisjoint((*node.inputs, *node.outputs))
            result, used = self._cure(given, [each for each in self._rewrites if settled or each.any_shape], _DEEPEST)
            self.changes += [(rewrite, node) for rewrite in dict.fromkeys(used)]
            for each in result:
                each = replace(each, inputs=tuple(same.get(tensor, tensor) for tensor in each.inputs))
                if self._only_copies(each):
                    same[each.output] = each.data
                else:
                    nodes.append(each)
        return tuple(still_needed(self._graph, nodes))[::-1] if self.changes else tuple(nodes)

    def _only_copies(self, node: Node) -> bool:
        """Tells whether a rewrite added the node only to say that its output is its input."""
        copies = node.op == "RESHAPE" and node.data.shape == node.output.shape and alike(node.data, node.output)
        return copies and node.index is None and node.output not in self._graph.outputs

    def _gravity(self, nodes: Iterable[Node]) -> int:
        return self._judge.gravity(node for node in nodes if not self._only_copies(node))

    def _cure(self, node: Node, rewrites: Sequence[Rewrite], depth: int) -> tuple[list[Node], list[Rewrite]]:
        """Gives the nodes to put in that node's place, and the rewrites that led to them."""
        best, least = ([node], list[Rewrite]()), self._gravity([node])
        for rewrite in rewrites:
            if not least or not depth or (rewrite.ops and node.op not in rewrite.ops):
                continue
            try:
                cures = [self._cure(each, rewrites, depth - 1) for each in rewrite.apply(node) or ()]
                nodes = [each for cured, _ in cures for each in cured]
                gravity = self._gravity(nodes)
            except (ArithmeticError, LookupError, TypeError, ValueError, Mistake):
                continue  # An operand is not the constant, or does not have the shape, that the rewrite needs.
            if nodes and gravity < least:
                best, least = (nodes, [rewrite, *(each for _, used in cures for each in used)]), gravity
        return best


def _only_converts(outer: Tensor, inner: Tensor) -> bool:
    return bool(inner.scale) and not inner.per_channel and outer.scale in (None, inner.scale)


def _side_of(graph: Graph, cast: Node) -> str | None:
    """If the model can do without a cast at its edge, gives the side: "input_type" or "output_type"."""
    given, result = cast.data, cast.output
    others = {tensor for node in graph.nodes if node is not cast for tensor in node.inputs}
    if given in graph.outputs:
        return None
    if given in graph.inputs:
        alone = given not in others and result not in graph.outputs
        return "input_type" if alone and _only_converts(given, result) else None
    alone = result in graph.outputs and result not in others and not given.constant
    return "output_type" if alone and _only_converts(result, given) else None


def _without(graph: Graph, cast: Node) -> Graph:
    """Takes a cast off the model's edge. The tensor on its inner side becomes the edge, under the edge's name."""
    outer, inner = (cast.data, cast.output) if cast.data in graph.inputs else (cast.output, cast.data)
    edge = replace(inner, name=outer.name)

    def moved(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(edge if tensor in (outer, inner) else tensor for tensor in tensors)

    kept = (node for node in graph.nodes if node is not cast)
    nodes = tuple(replace(node, inputs=moved(node.inputs), outputs=moved(node.outputs)) for node in kept)
    return replace(graph, nodes=nodes, inputs=moved(graph.inputs), outputs=moved(graph.outputs))
