"""Finds the range of each tensor of a model, a sample at a time. The samples' order does not count."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from toolchains import parallel
from toolchains.dataflow import saturation
from toolchains.errors import Mistake

Key = TypeVar("Key")
Range = tuple[float, float]
Share = Callable[[], Iterable[tuple[Key, NDArray[Any]]]]
"""Each call starts again, and yields the values of every tensor for every sample of the share."""

_BINS, _BINS_BETWEEN_TRIES = 4096, 16
_HUGE = 1e30
_MANY, _ROUGH_STRIDE = 20_000, 11
"""A rough histogram counts a part of a large tensor's values. The stride is prime, to meet every channel."""


def find(
    shares: Sequence[Share[Key]],
    inputs: Mapping[Key, str],
    outputs: Collection[Key],
    percentile: float | None,
    spans: Mapping[Key, Range] | None = None,
    least_error: Collection[Key] = (),
    seen: Mapping[Key, Range] | None = None,
) -> dict[Key, Range]:
    """Finds the ranges, with one thread for each share of the samples.

    `inputs` maps the key of each input to its name, for messages. Values outside a tensor's span do not matter. The
    tensors in `least_error` get the range with the least squared error in 8 bits. `seen` spares a pass over the
    samples, if it has what an earlier call gave for no percentile, spans or least error.
    """
    seen = seen or _seen(shares, inputs)
    ranges = dict(seen)
    ranges |= {key: saturation.narrowed(seen[key], span) for key, span in (spans or {}).items() if key in seen}
    # Inputs and outputs are not clipped, since an output's rarest values, such as a detector's best scores, matter
    # most.
    inner = {key: each for key, each in ranges.items() if each[0] < each[1] and key not in (*inputs, *outputs)}
    inner = {key: each for key, each in inner.items() if percentile or key in least_error}
    counts = list(parallel.in_order(partial(_histograms, inner, not percentile), shares, len(shares))) if inner else []
    for key, whole in inner.items():
        histogram, fixed = sum(each[key] for each in counts), np.not_equal(whole, seen[key])
        ends = _clipped(histogram, whole, percentile) if percentile else _least_error(histogram, whole, fixed)
        ranges[key] = whole[0] if fixed[0] else ends[0], whole[1] if fixed[1] else ends[1]
    return ranges


def _seen(shares: Sequence[Share[Key]], inputs: Mapping[Key, str]) -> dict[Key, Range]:
    ranges = _union(item for each in parallel.in_order(_extremes, shares, len(shares)) for item in each.items())
    ranges = {key: (low, high) if low <= high else (0, 0) for key, (low, high) in ranges.items()}
    for key, name in inputs.items():
        if ranges.get(key) == (0, 0):
            raise Mistake(
                f'the input "{name}" is zero in every calibration sample, so any other value would be '
                "clipped.\nFix: give it typical values, also if it is a state that starts at zero"
            )
    return ranges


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


def _histograms(ranges: Mapping[Key, Range], rough: bool, share: Share[Key]) -> dict[Key, NDArray[np.int64]]:
    counts = {key: np.zeros(_BINS, np.int64) for key in ranges}
    for key, values in share():
        if key in counts:
            values = values.ravel()[::_ROUGH_STRIDE] if rough and values.size > _MANY else values
            counts[key] += _histogram(values.astype(np.float64), *ranges[key])
    return counts


def _histogram(values: NDArray[Any], low: float, high: float) -> NDArray[np.int64]:
    """Counts the values within the range. `np.histogram` takes four times as long for a tensor of the usual size."""
    bins = (values[(values >= low) & (values <= high)] - low) * (_BINS / (high - low))
    return np.bincount(np.minimum(bins.astype(np.intp), _BINS - 1), minlength=_BINS)


def _clipped(histogram: Any, whole: Range, percentile: float) -> Range:
    bounds = np.linspace(*whole, _BINS + 1)
    spare = histogram.sum() * (100 - percentile) / 100
    below, above = (np.searchsorted(each.cumsum(), spare, "right") for each in (histogram, histogram[::-1]))
    return float(bounds[below]), float(bounds[_BINS - above])


def _clipping_errors(histogram: Any) -> Any:
    """For each end that is tried, gives the squared error of clipping the bins below it, in the bins' widths."""
    ends, middles = np.arange(0, _BINS + 1, _BINS_BETWEEN_TRIES), np.arange(_BINS) + 0.5
    counts, sums, squares = (np.append(0, np.cumsum(histogram * middles**power))[ends] for power in range(3))
    return ends**2 * counts - 2 * ends * sums + squares


def _least_error(histogram: Any, whole: Range, fixed: NDArray[np.bool_]) -> Range:
    """Weighs the error of clipping against that of rounding, for each pair of ends. A `fixed` end stays."""
    bounds = np.linspace(*whole, _BINS + 1)
    tried, width = bounds[::_BINS_BETWEEN_TRIES], (whole[1] - whole[0]) / _BINS
    lows = tried[: 1 if fixed[0] else max(1, np.count_nonzero(tried < 0))]
    highs = tried[-1 if fixed[1] else -max(1, int(np.count_nonzero(tried > 0))) :]
    below = _clipping_errors(histogram)[: len(lows)] * width**2
    above = _clipping_errors(histogram[::-1])[: len(highs)][::-1] * width**2
    rounded = histogram[(bounds[:-1] > 0) | (bounds[1:] < 0)].sum()  # Zero is exact, and a RELU gives it often.
    steps = (np.maximum(highs, 0) - np.minimum(lows, 0)[:, None]) / 255
    errors = below[:, None] + above + rounded * steps**2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
