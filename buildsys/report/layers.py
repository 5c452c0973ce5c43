"""The chart of the error after each layer."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from buildsys.report.graphs import Graph, Node

POOR_DB = 20
_LISTED = 5
_EXACT_DB = 150


class Layer(NamedTuple):
    node: Node
    sqnr_db: float
    given_db: float | None
    """Of the worst of its inputs."""

    @property
    def added(self) -> float:
        """Noise, as a share of the signal."""
        return 10 ** (-self.sqnr_db / 10) - (0 if self.given_db is None else 10 ** (-self.given_db / 10))


def chart(graph: Graph, sqnr_db: Sequence[float | None]) -> dict[str, Any] | None:
    """`sqnr_db` is by node of the file. A node that has none passes on the error that it is given."""
    layers, after = [], list[float | None]()
    for node in graph.nodes:
        given = min((value for each in node.sources if (value := after[each]) is not None), default=None)
        own = sqnr_db[node.number] if node.number is not None and node.number < len(sqnr_db) else None
        after.append(given if own is None else own)
        if own is not None and not node.constant:
            layers.append(Layer(node, own, given))
    if not layers:
        return None
    best = max((each.sqnr_db for each in layers if each.sqnr_db < _EXACT_DB), default=0)
    worst = sorted((each for each in layers if each.added > 0), key=lambda each: -each.added)
    return {
        "layers": layers,
        "top": 20 * min(5, max(2, math.ceil(best / 20))),
        "worst": worst[:_LISTED],
        "poor": POOR_DB,
    }
