"""Finds the values of each tensor that matter. A hardswish gives 0 for all below -3, so no step is needed there."""

import math
from collections.abc import Sequence

import numpy as np

from toolchains.dataflow.graph import GRID, Array, Dataflow, Key

Span = tuple[float, float]
OutputSpans = Sequence[Sequence[float] | None]
"""For each output, the values that matter to the application, or None if all do."""

EVERYTHING = (-math.inf, math.inf)
LOGITS = (-8.0, 8.0)
"""Beyond these, a sigmoid is within 0.0004 of 0 or 1."""
_FLAT = 4e-4
"""A curve counts as flat where it changes by less than this share of its rise between -8 and 8."""


def spans(flow: Dataflow, of_outputs: OutputSpans = ()) -> dict[Key, Span]:
    """Lists only the tensors that have a limit."""
    found: dict[Key, Span] = {}
    read = {tensor: (span[0], span[1]) for tensor, span in zip(flow.outputs, of_outputs, strict=False) if span}
    for root in (tensor for each in reversed(flow.operations) for tensor in each.outputs):
        curves, needs = flow.curves_of(root), []
        for tensor, values in curves.items():
            leaving = (each for each in flow.readers[tensor] if each.outputs[0] not in curves)
            wanted = [
                found.get(result, EVERYTHING) if each.moves else EVERYTHING
                for each in leaving
                for result in each.outputs
            ]
            wanted += [read.get(tensor, EVERYTHING)] * (tensor in flow.outputs)
            needs += [span if tensor == root else _changing(np.clip(values, *span)) for span in wanted]
        if needs and (span := (min(low for low, _ in needs), max(high for _, high in needs))) != EVERYTHING:
            found[root] = span
    return found


def _changing(values: Array) -> Span:
    """Gives the span outside which a curve is flat."""
    if not np.isfinite(values).all():
        return EVERYTHING
    room = _FLAT * np.ptp(values[np.abs(GRID) <= 8])
    first, last = (int(np.argmax(np.abs(side - side[0]) > room)) - 1 for side in (values, values[::-1]))
    return float(GRID[first]) if first > 0 else -math.inf, float(GRID[-1 - last]) if last > 0 else math.inf


def narrowed(seen: Span, span: Span) -> Span:
    """Cuts a calibrated range down to `span`. It leaves a step more, since the zero point shifts the last code."""
    low, high = max(seen[0], span[0]), min(seen[1], span[1])
    if low >= high:  # Nothing that matters was seen, so there is no telling what will.
        return seen
    step = (max(high, 0) - min(low, 0)) / 253
    return max(seen[0], low - step * (low < 0)), min(seen[1], high + step * (high > 0))
