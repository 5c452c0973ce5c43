"""Measures what quantizing did to an output's range, which neither cosine nor SQNR shows.

For example, a detector's scores (0 to 1) all round to zero if they share a scale with its boxes (0 to 640).
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from toolchains.metrics.intervals import Array

_MOST_RUNS = 8
"""For each axis, only this many of the longest runs of constant rows are reported."""


def bounds_of(tensor: Mapping[str, Any]) -> tuple[float, float] | None:
    """Gives the least and the greatest real value that a quantized tensor can hold."""
    if not tensor.get("scale") or "int" not in tensor["dtype"]:
        return None
    limits, zero = np.iinfo(tensor["dtype"]), tensor["zero_point"] or 0
    return (limits.min - zero) * tensor["scale"], (limits.max - zero) * tensor["scale"]


class Clipping:
    """Counts the values that lie beyond a tensor's range."""

    def __init__(self, tensor: Mapping[str, Any]) -> None:
        self._bounds = bounds_of(tensor)
        self._beyond = self._values = 0
        self._low, self._high = np.inf, -np.inf

    def add(self, values: Array) -> None:
        if self._bounds and (values := values[np.isfinite(values)]).size:
            low, high = self._bounds
            room = (high - low) / 100  # rounding the zero point moves both ends a little
            self._beyond += int(np.count_nonzero((values < low - room) | (values > high + room)))
            self._values += values.size
            self._low, self._high = min(self._low, float(values.min())), max(self._high, float(values.max()))

    def facts(self) -> dict[str, Any] | None:
        if not self._values:
            return None
        return {"share": self._beyond / self._values, "holds": self._bounds, "given": [self._low, self._high]}


class Extremes:
    """Tracks the least and greatest value of each element of one output, in the source and in the built model."""

    def __init__(self, tensor: Mapping[str, Any], quantized: bool) -> None:
        self.steady = True
        """This stays true while the output has the same shape for every sample."""
        self._tensor, self._quantized = tensor, quantized
        self._samples = 0
        self._low = self._high = np.zeros((2, 0), np.float32)

    def add(self, expected: Array, actual: Array) -> None:
        both = np.nan_to_num(np.stack([expected, actual]).astype(np.float32), copy=False, posinf=0, neginf=0)
        self._samples += 1
        if self._samples == 1:
            self._low, self._high = both, both.copy()
        elif self._low.shape == both.shape:
            np.minimum(self._low, both, out=self._low)
            np.maximum(self._high, both, out=self._high)
        else:
            self.steady = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._low.shape[1:])

    def step(self) -> float:
        """Gives the quantization step, or 0 if it is unknown. A float output's step is inferred from its values."""
        if self._tensor.get("scale") or not self._quantized:
            return float(self._tensor.get("scale") or 0)
        levels = np.unique([self._low[1], self._high[1]]).astype(np.float64)
        if not 8 <= len(levels) <= 256:
            return 0
        step = float(np.diff(levels).min())
        steps = (levels - levels[0]) / step
        return step if 16 <= steps[-1] < 256.5 and np.allclose(steps, steps.round(), atol=0.05) else 0

    def silent(self, rms: float, logits: bool) -> bool:
        """An output is silent if it has a sigmoid's fixed scale, and the source's scores are all lost in rounding.

        For `logits`, `rms` is that of their scores.
        """
        if logits:
            return bool(self._high[0].max() < -1 and self._high[1].max() < 0 and rms < 4 / 256)
        bounds = bounds_of(self._tensor)
        fixed = abs(bounds[1] - 1) < 0.01 if bounds else self._quantized
        if not fixed or not self._low.size or self._low.min() < 0:
            return False
        low_scores = self._high[0].max() < 0.25 and self._high[1].max() < 0.5
        return bool(low_scores and rms < 4 * (self._tensor.get("scale") or 1 / 256))

    def facts(self) -> dict[str, Any]:
        if not self.steady or not self._low.size:
            return {}
        change = (self._high.astype(np.float64) - self._low).reshape(2, -1).max(1)
        return {
            "step": self.step(),
            "source": [float(self._low[0].min()), float(self._high[0].max())],
            "built": [float(self._low[1].min()), float(self._high[1].max())],
            "source_change": float(change[0]),
            "built_change": float(change[1]),
            "flat_runs": [run for axis in range(len(self.shape)) for run in self._flat_runs(axis)],
        }

    def _flat_runs(self, axis: int) -> Iterator[dict[str, Any]]:
        """Finds runs of rows along the axis that are each constant in the built model, but not all in the source."""
        rows = self.shape[axis]
        others = tuple(other + 1 for other in range(len(self.shape)) if other != axis)
        (low, built_low), (high, built_high) = self._low.min(others), self._high.max(others)
        edges = np.flatnonzero(np.diff(built_low == built_high, prepend=False, append=False)).reshape(-1, 2)
        spreads = high.astype(np.float64) - low
        runs = [(start, end) for start, end in edges.tolist() if rows > 1 and spreads[start:end].any()]
        for start, end in sorted(runs, key=lambda run: run[0] - run[1])[:_MOST_RUNS]:
            yield {
                "axis": axis,
                "rows": [start, end - 1],
                "of": rows,
                "values_in_each": self._samples * self._low[0].size // rows,
                "source": [float(low[start:end].min()), float(high[start:end].max())],
                "built": [float(built_low[start:end].min()), float(built_high[start:end].max())],
                "spread": float(spreads[start:end].max()),
            }
