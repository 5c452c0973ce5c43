"""Finds the inputs of a streaming model that may be its state, which it gives back as outputs for the next run."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

Edge = tuple[str, Sequence[int | None]]
"""The name and the shape of an input or an output."""
Span = tuple[float, float]
_NAMES_A_STATE = re.compile(r"state|hidden|cache|past|mem|(?<![a-z])[hc](?:in|out|n$|_|\d|$)", re.IGNORECASE)
_MOST_WIDENING = 4
"""A pair without such a name is taken for a state only if neither range has to grow by more than this."""


def possible_states(inputs: Sequence[Edge], outputs: Sequence[Edge]) -> list[tuple[int, int]]:
    """Pairs inputs with outputs of the same shape, each by its place.

    Names decide where they can. Otherwise order does, since exporters list states last, and in one order.
    """
    pairs, free = list[tuple[int, int]](), list(range(len(outputs)))
    for place in sorted(range(len(inputs)), key=lambda each: (_is_named(inputs[each][0]), each), reverse=True):
        name, shape = inputs[place]
        alike = [each for each in free if list(outputs[each][1]) == list(shape)]
        named = [each for each in alike if _is_named(name) and _is_named(outputs[each][0])]
        likeness = {each: SequenceMatcher(None, name, outputs[each][0]).ratio() for each in named}
        if alike and len(pairs) < min(len(inputs), len(outputs)) - 1:  # The data needs one of each.
            pairs.append((place, max(alike, key=lambda each: (likeness.get(each, -1), each))))
            free.remove(pairs[-1][1])
    return sorted(pairs)


def _is_named(name: str) -> bool:
    return bool(_NAMES_A_STATE.search(name))


def shared_range(name: str, given: Span, result: Span) -> Span | None:
    """Gives the range for both ends of a possible state, or None if that input and output are no state after all."""
    low, high = min(0, given[0], result[0]), max(0, given[1], result[1])
    alike = all(high - low <= _MOST_WIDENING * (each[1] - each[0]) for each in (given, result))
    return (low, high) if alike or _is_named(name) else None
