"""Finds the inputs of a streaming model that may be its state, which it gives back as outputs for the next run."""

import re
from collections.abc import Sequence

Shape = Sequence[int | None]
Span = tuple[float, float]
_NAMES_A_STATE = re.compile(r"state|hidden|cache|past|mem|(?<![a-z])[hc](?:in|0|_|\d|$)", re.IGNORECASE)
_MOST_WIDENING = 4
"""A pair without such a name is taken for a state only if neither range has to grow by more than this."""


def possible_states(inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[tuple[int, int]]:
    """Pairs inputs with outputs of the same shape, each by its place. Exporters list states last, and in one order."""
    pairs, free = list[tuple[int, int]](), list(range(len(outputs)))
    for place in reversed(range(len(inputs))):
        alike = [each for each in free if list(outputs[each]) == list(inputs[place])]
        if alike and len(pairs) < min(len(inputs), len(outputs)) - 1:  # The data needs one of each.
            pairs.append((place, alike[-1]))
            free.remove(alike[-1])
    return pairs[::-1]


def shared_range(name: str, given: Span, result: Span) -> Span | None:
    """Gives the range for both ends of a possible state, or None if that input and output are no state after all."""
    low, high = min(0, given[0], result[0]), max(0, given[1], result[1])
    alike = all(high - low <= _MOST_WIDENING * (each[1] - each[0]) for each in (given, result))
    return (low, high) if alike or _NAMES_A_STATE.search(name) else None
