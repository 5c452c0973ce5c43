"""The chart of the error after each layer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from buildsys.report.graphs import Graph, Node

POOR_DB = 20
_LISTED = 5
_EXACT_DB = 150
_CROWDED = 120


class Layer(NamedTuple):
    node: Node
    sqnr_db: float
    given_db: float | None
    """The SQNR of the worst of its inputs."""

    @property
    def added(self) -> float:
        """The noise that the layer adds, as a share of the signal."""
        return 10 ** (-self.sqnr_db / 10) - (0 if self.given_db is None else 10 ** (-self.given_db / 10))


def chart(graph: Graph, sqnr_db: Sequence[float | None]) -> dict[str, Any] | None:
    """`sqnr_db` has a value for each node of the file. A node with None passes on the error that it is given."""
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
    top = 20 * min(5, max(2, math.ceil(best / 20)))
    return {"layers": layers, "bars": _bars(layers, top), "top": top, "worst": worst[:_LISTED], "poor": POOR_DB}


def _bars(layers: Sequence[Layer], top: int) -> Iterator[tuple[Markup, str]]:
    """Gives each bar's attributes and title. The template would be slow to escape so many numbers one by one."""
    width = 0.8 if len(layers) < _CROWDED else 1
    for place, (node, sqnr_db, _) in enumerate(layers):
        height, poor = min(max(sqnr_db, top / 50), top), ' class="poor"' * (sqnr_db < POOR_DB)
        box = f'x="{place + (1 - width) / 2:g}" y="{top - height:.1f}" width="{width}" height="{height:.1f}"'
        yield Markup(box + poor), f"{sqnr_db:z.1f} dB after {node.op} “{node.name[:300]}”"
