"""Finds the range of each tensor of a model, a sample at a time. The samples' order does not count."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from toolchains.errors import Mistake

Key = TypeVar("Key")
Range = tuple[float, float]

_BINS = 4096
_HUGE = 1e30


def find(
    activations: Callable[[], Iterable[tuple[Key, NDArray[Any]]]],
    inputs: Mapping[Key, str],
    outputs: Collection[Key],
    percentile: float | None,
) -> dict[Key, Range]:
    """`activations` goes through every tensor's values for every sample, anew on each call. `inputs` has names."""
    ranges: dict[Key, Range] = {}
    for key, values in _ordinary(activations()):
        least, most = ranges.get(key, (np.inf, -np.inf))
        ranges[key] = float(values.min(initial=least)), float(values.max(initial=most))
    ranges = {key: (low, high) if low <= high else (0, 0) for key, (low, high) in ranges.items()}
    for key, name in inputs.items():
        if ranges.get(key) == (0, 0):
            raise Mistake(
                f'the input "{name}" is zero in every calibration sample, so any other value would be '
                "clipped.\nFix: give it typical values, also if it is a state that starts at zero"
            )
    if percentile is None:
        return ranges
    # Not the edges: an output's rarest values, such as a detector's best scores, are the ones that matter.
    inner = {key: each for key, each in ranges.items() if each[0] < each[1] and key not in (*inputs, *outputs)}
    return ranges | _clipped(_ordinary(activations()), inner, percentile)


def _ordinary(activations: Iterable[tuple[Key, NDArray[Any]]]) -> Iterator[tuple[Key, NDArray[Any]]]:
    """Without the values that stand for infinity."""
    for key, values in activations:
        ordinary = values.min(initial=0) > -_HUGE and values.max(initial=0) < _HUGE
        yield key, values if ordinary else values[np.abs(values) < _HUGE]


def _clipped(
    activations: Iterable[tuple[Key, NDArray[Any]]], ranges: Mapping[Key, Range], percentile: float
) -> dict[Key, Range]:
    counts = {key: np.zeros(_BINS, np.int64) for key in ranges}
    for key, values in activations:
        if key in counts:
            counts[key] += np.histogram(values.astype(np.float64), _BINS, ranges[key])[0]
    clipped = {}
    for key, histogram in counts.items():
        bounds = np.linspace(*ranges[key], _BINS + 1)
        spare = histogram.sum() * (100 - percentile) / 100
        below, above = (np.searchsorted(each.cumsum(), spare, "right") for each in (histogram, histogram[::-1]))
        clipped[key] = float(bounds[below]), float(bounds[_BINS - above])
    return clipped
