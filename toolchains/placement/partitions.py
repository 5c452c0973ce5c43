"""Cuts a graph into stretches on the accelerator and on the CPU, as TFLite's `graph_info.cc` does."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from toolchains.formats.tflite.graph import Node, Tensor


def partitions(nodes: Sequence[Node], taken: Collection[Node]) -> list[list[Node]]:
    """The accelerator's. The two sides take turns, and in each turn one runs every node of its own that is ready."""
    turn_of: dict[Tensor, int] = {}
    by_turn: dict[int, list[Node]] = {}
    for node in nodes:
        turn = max((turn_of.get(tensor, 0) for tensor in node.inputs), default=0)
        first_side = (node in taken) == (nodes[0] in taken)
        turn += turn % 2 == first_side
        turn_of.update(dict.fromkeys(node.outputs, turn))
        if node in taken:
            by_turn.setdefault(turn, []).append(node)
    return [by_turn[turn] for turn in sorted(by_turn)]


def beyond_limit(found: Sequence[list[Node]], limit: int) -> list[Node]:
    """A delegate with a limit keeps the partitions that have the most nodes. 0 is no limit."""
    largest_first = sorted(found, key=len, reverse=True)
    return [node for partition in largest_first[limit:] for node in partition] if limit else []
