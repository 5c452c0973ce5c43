"""Lays a graph out in rows from top to bottom. Wires that skip rows keep a lane of their own."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

WIDTH, HEIGHT = 172, 34
_ROW, _GAP, _MARGIN = 52, 14, 12
_STIFFNESS = 1000
"""How much more a node than a wire holds to its place, so that chains stay straight."""


class Layout(NamedTuple):
    width: int
    height: int
    corners: list[tuple[int, int]]
    wires: str
    """The wires, as an SVG path."""


def arrange(sources: Sequence[Sequence[int]]) -> Layout:
    """`sources` lists, for each node, the earlier nodes that it reads."""
    rows, last = _rows(sources)
    members: list[list[int]] = [[] for _ in range(max(rows) + 1)]
    for node, row in enumerate(rows):
        for each in range(row, max(row + 1, last[node])):
            members[each].append(node)
    places: list[dict[int, int]] = []
    for row, present in enumerate(members):
        above, wanted = places[-1] if places else {}, {}
        for node in present:
            reads = sources[node] if rows[node] == row else [node]
            # Of the places between what it reads, the nearest to the middle, so that the picture does not drift.
            reach = [above[each] for each in reads] or [max(above.values(), default=-WIDTH) + WIDTH]
            wanted[node] = max(min(reach), min(0, max(reach)))
        order = sorted(present, key=lambda node: (wanted[node], rows[node] != row, node))
        packed = _packed(tuple((wanted[node], rows[node] == row) for node in order))
        places.append(dict(zip(order, packed, strict=True)))

    left = min(x for row in places for x in row.values()) - WIDTH // 2 - _MARGIN
    places = [{node: x - left for node, x in row.items()} for row in places]
    width = max(x for row in places for x in row.values()) + WIDTH // 2 + _MARGIN
    corners = [(places[row][node] - WIDTH // 2, _top(row)) for node, row in enumerate(rows)]
    wires: list[str] = []
    for node, row in enumerate(rows):
        wires += (
            f"M{places[row - 1][each]} {_top(row - 1) + HEIGHT}{_bend(places[row - 1][each], places[row][node])}"
            for each in sources[node]
        )
        if lane := [places[each][node] for each in range(row, last[node])][1:]:
            steps = (f"{_bend(*pair)}v{HEIGHT}" for pair in pairwise([places[row][node], *lane]))
            wires += (f"M{places[row][node]} {_top(row) + HEIGHT}", *steps)
    return Layout(width, _top(len(members) - 1) + HEIGHT + _MARGIN, corners, "".join(wires))


def _rows(sources: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """Gives each node's row, and its last reader's. A node that reads nothing stands just above its first reader."""
    rows: list[int] = []
    readers: list[list[int]] = [[] for _ in sources]
    for reads in sources:
        rows.append(1 + max((rows[each] for each in reads), default=-1))
        for each in reads:
            readers[each].append(rows[-1])
    rows = [row or min(later, default=1) - 1 for row, later in zip(rows, readers, strict=True)]
    return rows, [max(later, default=0) for later in readers]


@lru_cache(maxsize=1024)  # A model's blocks repeat, and so do its rows.
def _packed(items: tuple[tuple[float, bool], ...]) -> Sequence[int]:
    """Each item says where it wants to be, and whether it is a node. Items that would overlap move apart as a block."""
    halves = [WIDTH / 2 * solid for _, solid in items]
    offsets = list(accumulate((one + other + _GAP for one, other in pairwise(halves)), initial=0.0))
    # Each has the weighted sum of where its members want it, their weight, and their count.
    blocks: list[tuple[float, int, int]] = []
    for (wanted, solid), offset in zip(items, offsets, strict=False):
        weight = _STIFFNESS if solid else 1
        total, count = weight * (wanted - offset), 1
        while blocks and blocks[-1][0] / blocks[-1][1] >= total / weight:
            before = blocks.pop()
            total, weight, count = total + before[0], weight + before[1], count + before[2]
        blocks.append((total, weight, count))
    starts = [total / weight for total, weight, count in blocks for _ in range(count)]
    return [round(start + offset) for start, offset in zip(starts, offsets, strict=False)]


def _top(row: int) -> int:
    return _MARGIN + row * _ROW


def _bend(start: int, end: int) -> str:
    drop, across = _ROW - HEIGHT, end - start
    return f"c0 {drop} {across} 0 {across} {drop}" if across else f"v{drop}"
