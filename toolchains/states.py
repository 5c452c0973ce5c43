"""Finds the inputs of a streaming model that may be its state, which it gives back as outputs for the next run."""

from collections.abc import Sequence

Shape = Sequence[int | None]


def possible_states(inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[tuple[int, int]]:
    """Pairs inputs with outputs of the same shape, each by its place. Exporters list states last, and in one order."""
    pairs, free = list[tuple[int, int]](), list(range(len(outputs)))
    for place in reversed(range(len(inputs))):
        alike = [each for each in free if list(outputs[each]) == list(inputs[place])]
        if alike and len(pairs) < min(len(inputs), len(outputs)) - 1:  # The data needs one of each.
            pairs.append((place, alike[-1]))
            free.remove(alike[-1])
    return pairs[::-1]
