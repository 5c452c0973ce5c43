"""Measures how close one model's outputs are to another's, whatever they mean, a sample at a time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from toolchains.metrics.intervals import Array, Estimate, Resampled

SQNR_BOUND_DB = 150.0
"""Equal outputs get this figure, since JSON has no infinity. float32 cannot show a smaller error."""

_FAINTEST, _HUGE = 1e-3, 1e30

Sample = Sequence[Array]


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal:
        return -SQNR_BOUND_DB if noise else SQNR_BOUND_DB
    return max(-SQNR_BOUND_DB, min(SQNR_BOUND_DB, 10 * (math.log10(signal) - math.log10(noise))))


def sqnr_db(signals: Sequence[Sequence[float]], noises: Sequence[Sequence[float]]) -> Estimate:
    """Estimates the worst output's SQNR. Both arguments have a row for each output and a column for each sample."""
    above, below = np.array(signals), np.array(noises)
    found = Resampled.of(lambda weights: min(map(decibels, above @ weights, below @ weights)), above.shape[1])
    return found.estimate(-SQNR_BOUND_DB, SQNR_BOUND_DB)


@dataclass
class Closeness:
    """Keeps the sums from which one output's cosine and SQNR are computed."""

    signals: list[float] = field(default_factory=list)
    noises: list[float] = field(default_factory=list)
    dot: float = 0
    power: float = 0
    values: int = 0
    nonfinite: int = 0
    source_nans: int = 0

    def add(self, expected: Array, actual: Array) -> None:
        expected, actual = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        finite = np.isfinite(expected) & np.isfinite(actual)
        if not finite.all():
            self.nonfinite += int(np.count_nonzero(~finite & (expected != actual)))
            self.source_nans += int(np.isnan(expected).sum())
            expected, actual = expected[finite], actual[finite]
        self.values += expected.size
        self.dot += float(expected @ actual)
        self.power += float(actual @ actual)
        self.signals.append(float(expected @ expected))
        self.noises.append(float(np.square(expected - actual).sum()))

    def metrics(self) -> dict[str, float]:
        signal, noise = sum(self.signals), sum(self.noises)
        norms = math.sqrt(signal) * math.sqrt(self.power)
        cosine = 1.0 if not noise else self.dot / norms if norms else 0.0
        return {"cosine": min(1.0, cosine), "sqnr_db": decibels(signal, noise), "nonfinite_values": self.nonfinite}


def worst_sqnr_db(pairs: Iterable[tuple[Sample, Sample]]) -> float:
    outputs: dict[int, Closeness] = {}
    for expected, actual in pairs:
        for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
            outputs.setdefault(index, Closeness()).add(want, got)
    return min(each.metrics()["sqnr_db"] for each in outputs.values())


def relative_errors(wanted: Sequence[Sample], found: Sequence[Sample]) -> list[float]:
    """Compares two float models on some samples. Gives each output's error as a share of its norm.

    An output of next to nothing, such as a detector gives for an empty picture, counts as one of `_FAINTEST`. Runtimes
    approximate a sigmoid's tail differently. An output of another size has an infinite error.
    """
    errors = []
    for pair in zip(zip(*wanted, strict=True), zip(*found, strict=True), strict=True):
        want, got = (np.concatenate([each.ravel() for each in side]).astype(np.float64) for side in pair)
        if want.size != got.size:
            errors.append(math.inf)
            continue
        want, got = want[usual := np.abs(want) < _HUGE], got[usual]
        norm = max(float(np.linalg.norm(want)), _FAINTEST * math.sqrt(max(want.size, 1)))
        errors.append(float(np.linalg.norm(np.nan_to_num(got, nan=_HUGE).clip(-_HUGE, _HUGE) - want)) / norm)
    return errors
