"""Ties a placement's refusals to the nodes of a graph."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from buildsys.manifest.document import Placement, Refusal
from buildsys.report import layout
from buildsys.report.graphs import Graph, Node

MOST_NODES = 5000


class Cause(NamedTuple):
    """The refusals that have one operator, reason and fix."""

    number: int
    op: str
    reason: str
    fix: str | None
    refusals: list[Refusal]

    @property
    def names(self) -> list[str]:
        return [name for each in self.refusals if (name := each.output or each.name)]


class Box(NamedTuple):
    node: Node
    side: str
    """This is "npu", "cpu" or "unknown", or "edge" for an input or an output."""
    cause: Cause | None
    nodes: int
    corner: tuple[int, int]


def causes(placement: Placement) -> list[Cause]:
    grouped: dict[tuple[str, str, str | None], list[Refusal]] = {}
    for each in placement.refusals:
        grouped.setdefault((each.op, each.reason, each.fix), []).append(each)
    return [Cause(number, *key, refusals) for number, (key, refusals) in enumerate(grouped.items(), 1)]


def picture(graph: Graph, placement: Placement) -> dict[str, Any]:
    """What the template draws."""
    refused = _refused(graph, causes(placement))
    if placement.accelerator_ops == 0:
        rest = "cpu"
    else:
        rest = "npu" if placement.accelerator_ops and placement.cpu_ops == len(placement.refusals) else "unknown"
    groups = _alike(graph, refused)
    box_of = {place: index for index, group in enumerate(groups) for place in group}
    firsts = [(graph.nodes[group[0]], refused.get(group[0])) for group in groups]
    arranged = layout.arrange([sorted({box_of[each] for each in node.sources if each in box_of}) for node, _ in firsts])
    boxes = [
        Box(node, "edge" if node.number is None else "cpu" if cause else rest, cause, len(group), corner)
        for (node, cause), group, corner in zip(firsts, groups, arranged.corners, strict=True)
    ]
    sides = [box.side for box in boxes if box.side != "edge"]
    operators = sum(node.number is not None for node in graph.nodes)
    return {
        "layout": arranged,
        "size": (layout.WIDTH, layout.HEIGHT),
        "boxes": boxes,
        "runs": [(side, len(list(run))) for side, run in groupby(sides)],
        "sides": set(sides),
        "recounted": rest == "npu" and (placement.accelerator_ops or 0) + len(placement.refusals) != operators,
        "unseen": len(placement.refusals) - len(refused),
    }


def _alike(graph: Graph, refused: Mapping[int, Cause]) -> list[list[int]]:
    """The places that share each box. A grouped convolution may have become hundreds of plain ones, side by side."""
    readers: list[list[int]] = [[] for _ in graph.nodes]
    for place, node in enumerate(graph.nodes):
        for each in node.sources:
            readers[each].append(place)
    groups: dict[Hashable, list[int]] = {}
    for place, node in enumerate(graph.nodes):
        cause = refused.get(place)
        # Work on constants alone, such as widening float16 weights, would double the picture and say nothing.
        if cause or not node.constant:
            key = (node.op, node.shape, node.dtype, node.sources, tuple(readers[place]), cause and cause.number)
            groups.setdefault(place if node.number is None else key, []).append(place)
    return list(groups.values())


def _refused(graph: Graph, found: Sequence[Cause]) -> dict[int, Cause]:
    """The cause for each refused node, by its place. Names need not be unique, so a node's number comes first."""
    operators = [(place, node) for place, node in enumerate(graph.nodes) if node.number is not None]
    by_number: dict[tuple[int | None, str], int] = {(node.number, node.op): place for place, node in operators}
    by_name = {name: place for place, node in operators for name in (*node.results, node.name) if name}
    places = {}
    for cause in found:
        for each in cause.refusals:
            place = by_number.get((each.node, each.op), by_name.get(each.output or each.name or ""))
            if place is not None:
                places[place] = cause
    return places
