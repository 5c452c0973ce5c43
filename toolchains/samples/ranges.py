"""Finds the range of each tensor of a model, a sample at a time. The samples' order does not count."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from toolchains.errors import Mistake

Key = TypeVar("Key")
Range = tuple[float, float]
Activations = Iterable[tuple[Key, NDArray[Any]]]
Share = Callable[[], Activations[Key]]
"""Each call starts again, and yields the values of every tensor for every sample of the share."""
Found = TypeVar("Found")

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
    ranges: dict[Key, Range] = {}
    for key, (low, high) in (item for each in _at_once(_extremes, shares) for item in each.items()):
        ranges[key] = _joined(ranges.get(key), low, high)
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
    counts = _at_once(partial(_histograms, inner), shares)
    return ranges | {key: _clipped(sum(each[key] for each in counts), inner[key], percentile) for key in inner}


def _at_once(look: Callable[[Activations[Key]], Found], shares: Sequence[Share[Key]]) -> list[Found]:
    with ThreadPoolExecutor(len(shares)) as pool:
        return list(pool.map(lambda share: look(share()), shares))


def _joined(known: Range | None, low: float, high: float) -> Range:
    """Adding zero turns -0 into 0. Otherwise the samples' order would decide which of the two is the least."""
    return (min(known[0], low + 0.0), max(known[1], high + 0.0)) if known else (low + 0.0, high + 0.0)


def _ordinary(values: NDArray[Any]) -> tuple[NDArray[Any], float, float]:
    """Drops the values that stand for infinity, and returns the rest with their least and their greatest."""
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    if low > -_HUGE and high < _HUGE:
        return values, low, high
    return _ordinary(values[np.abs(values) < np.float64(_HUGE)])


def _extremes(activations: Activations[Key]) -> dict[Key, Range]:
    ranges: dict[Key, Range] = {}
    for key, values in activations:
        ranges[key] = _joined(ranges.get(key), *_ordinary(values)[1:])
    return ranges


def _histograms(ranges: Mapping[Key, Range], activations: Activations[Key]) -> dict[Key, NDArray[np.int64]]:
    counts = {key: np.zeros(_BINS, np.int64) for key in ranges}
    for key, values in activations:
        if key in counts:
            counts[key] += np.histogram(_ordinary(values)[0].astype(np.float64), _BINS, ranges[key])[0]
    return counts


def _clipped(histogram: Any, whole: Range, percentile: float) -> Range:
    bounds = np.linspace(*whole, _BINS + 1)
    spare = histogram.sum() * (100 - percentile) / 100
    below, above = (np.searchsorted(each.cumsum(), spare, "right") for each in (histogram, histogram[::-1]))
    return float(bounds[below]), float(bounds[_BINS - above])
