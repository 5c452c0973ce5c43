"""Finds the range of each tensor of a model, a sample at a time. The samples' order does not count."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from toolchains.errors import Mistake
from toolchains.samples import parallel

Key = TypeVar("Key")
Range = tuple[float, float]
Share = Callable[[], Iterable[tuple[Key, NDArray[Any]]]]
"""Each call starts again, and yields the values of every tensor for every sample of the share."""

_BINS = 4096
_HUGE = 1e30


def find(
    activations: Share[Key], inputs: Mapping[Key, str], outputs: Collection[Key], percentile: float | None
) -> dict[Key, Range]:
    """Finds the ranges on one thread. `inputs` maps the key of each input to its name, for messages."""
    return find_in_shares([activations], inputs, outputs, percentile)


def find_in_shares(
    shares: Sequence[Share[Key]], inputs: Mapping[Key, str], outputs: Collection[Key], percentile: float | None
) -> dict[Key, Range]:
    """Finds the ranges with one thread for each share of the samples."""
    ranges = _union(item for each in parallel.in_order(_extremes, shares, len(shares)) for item in each.items())
    ranges = {key: (low, high) if low <= high else (0, 0) for key, (low, high) in ranges.items()}
    for key, name in inputs.items():
        if ranges.get(key) == (0, 0):
            raise Mistake(
                f'the input "{name}" is zero in every calibration sample, so any other value would be '
                "clipped.\nFix: give it typical values, also if it is a state that starts at zero"
            )
    if percentile is None:
        return ranges
    # Inputs and outputs are not clipped, since an output's rarest values, such as a detector's best scores, matter
    # most.
    inner = {key: each for key, each in ranges.items() if each[0] < each[1] and key not in (*inputs, *outputs)}
    counts = list(parallel.in_order(partial(_histograms, inner), shares, len(shares)))
    return ranges | {key: _clipped(sum(each[key] for each in counts), inner[key], percentile) for key in inner}


def _union(ranges: Iterable[tuple[Key, Range]]) -> dict[Key, Range]:
    """Adding zero turns -0 into 0. Otherwise the samples' order would decide which of the two is the least."""
    found: dict[Key, Range] = {}
    for key, (low, high) in ranges:
        least, most = found.get(key, (low, high))
        found[key] = min(least, low) + 0.0, max(most, high) + 0.0
    return found


def _ordinary(values: NDArray[Any]) -> tuple[NDArray[Any], float, float]:
    """Drops the values that stand for infinity, and returns the rest with their least and their greatest."""
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    if low > -_HUGE and high < _HUGE:
        return values, low, high
    return _ordinary(values[np.abs(values) < np.float64(_HUGE)])


def _extremes(share: Share[Key]) -> dict[Key, Range]:
    return _union((key, _ordinary(values)[1:]) for key, values in share())


def _histograms(ranges: Mapping[Key, Range], share: Share[Key]) -> dict[Key, NDArray[np.int64]]:
    counts = {key: np.zeros(_BINS, np.int64) for key in ranges}
    for key, values in share():
        if key in counts:
            counts[key] += np.histogram(_ordinary(values)[0].astype(np.float64), _BINS, ranges[key])[0]
    return counts


def _clipped(histogram: Any, whole: Range, percentile: float) -> Range:
    bounds = np.linspace(*whole, _BINS + 1)
    spare = histogram.sum() * (100 - percentile) / 100
    below, above = (np.searchsorted(each.cumsum(), spare, "right") for each in (histogram, histogram[::-1]))
    return float(bounds[below]), float(bounds[_BINS - above])
