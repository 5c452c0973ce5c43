"""Gives metrics their 95% confidence intervals. Samples count as independent, and the things within one do not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Statistic = Callable[[Array], float]
"""A statistic takes how often each sample counts, and returns a metric, or NaN if those samples give none."""

_Z = 1.959964
_RESAMPLES = 200


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None
    samples: int
    hits: Sequence[bool] = ()
    resampled: Sequence[float] = ()
    """One of these two lets another model's estimate on the same samples be paired with this one."""


Estimates = dict[str, Estimate]


def _wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's interval has a continuity correction here, or a handful of samples would seem to prove too much."""

    def bound(near: float, sign: int) -> float:
        spread = _Z * math.sqrt(near * (1 - near) / count + _Z**2 / (4 * count**2))
        return (near + _Z**2 / (2 * count) + sign * spread) / (1 + _Z**2 / count)

    below, above = share - 0.5 / count, share + 0.5 / count
    return bound(below, -1) if below > 0 else 0.0, bound(above, 1) if above < 1 else 1.0


def rate(hits: Sequence[bool]) -> Estimate:
    share = sum(hits) / len(hits)
    return Estimate(share, *_wilson(share, len(hits)), len(hits), hits=hits)


def grouped_rate(hits: Sequence[float], totals: Sequence[float]) -> Estimate:
    """Estimates a rate of things that come several to a sample. The more they fail together, the less each counts."""
    found, of = np.asarray(hits, float), np.asarray(totals, float)
    share, samples = float(found.sum() / of.sum()), int(np.count_nonzero(of))
    variance = float(np.square(found - share * of).sum() / of.sum() ** 2) * samples / max(1, samples - 1)
    effective = share * (1 - share) / variance if variance > 1e-12 else of.sum()
    bounds = _wilson(share, min(float(of.sum()), max(samples, effective)))
    return Estimate(share, *bounds, len(of), resampled=ratio(hits, totals).others.tolist())


def weightings(samples: int) -> Iterator[Array]:
    """Yields how often each sample counts: first once, and then as each bootstrap resampling draws it."""
    yield np.ones(samples)
    # Every metric gets the same weights, so two models are resampled in pairs. RandomState's stream never changes.
    random = np.random.RandomState(0)
    for _ in range(_RESAMPLES):
        yield np.bincount(random.randint(samples, size=samples), minlength=samples).astype(float)


class Resampled(NamedTuple):
    """Holds a statistic's value on the samples, and on each bootstrap resampling of them."""

    value: float
    others: Array
    samples: int

    @classmethod
    def of(cls, statistic: Statistic, samples: int) -> Resampled:
        return cls.from_values(np.array(list(map(statistic, weightings(samples)))), samples)

    @classmethod
    def from_values(cls, values: Array, samples: int) -> Resampled:
        """Takes the statistic's value for each of the `weightings`."""
        return cls(float(values[0]), values[1:], samples)

    def minus(self, other: Resampled) -> Resampled:
        return Resampled(self.value - other.value, self.others - other.others, self.samples)

    def estimate(self, least: float = 0, most: float = 1) -> Estimate:
        if self.samples < 2:
            return Estimate(self.value, None, None, self.samples)
        # On few samples the bootstrap's interval is too narrow, so we widen it as Student's t widens the normal.
        free = self.samples - 1
        wider = math.sqrt(self.samples / free) * (1 + (_Z**2 + 1) / (4 * free) + 1.5 / free**2)
        low, high = np.nanquantile([*self.others, self.value], [0.025, 0.975]) - self.value
        bounds = max(least, self.value + wider * min(low, 0)), min(most, self.value + wider * max(high, 0))
        return Estimate(self.value, float(bounds[0]), float(bounds[1]), self.samples, resampled=self.others.tolist())


def ratio(sums: Sequence[float], totals: Sequence[float] | None = None) -> Resampled:
    """Resamples the ratio of two sums over the samples. Without `totals`, that is the mean."""
    above = np.asarray(sums, float)
    below = np.ones(len(above)) if totals is None else np.asarray(totals, float)
    return Resampled.of(lambda each: float(each @ above / of) if (of := each @ below) else math.nan, len(above))


def against_labels(name: str, drop: str, source: Resampled, built: Resampled) -> Estimates:
    return {name: built.estimate(), f"source_{name}": source.estimate(), drop: source.minus(built).estimate(-1)}


def paired_drop(source: Sequence[bool], built: Sequence[bool]) -> Estimate:
    """Uses Bonett and Price's interval. A bootstrap would give one of no width if no sample had changed."""
    before, after, count = np.array(source), np.array(built), len(source)
    lost, gained = int(np.sum(before & ~after)), int(np.sum(after & ~before))
    down, up = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    spread, value = _Z * math.sqrt((down + up - (down - up) ** 2) / (count + 2)), (lost - gained) / count
    return Estimate(value, max(-1, min(value, down - up - spread)), min(1, max(value, down - up + spread)), count)


def rates_against_labels(name: str, drop: str, source: Sequence[bool], built: Sequence[bool]) -> Estimates:
    return {name: rate(built), f"source_{name}": rate(source), drop: paired_drop(source, built)}
