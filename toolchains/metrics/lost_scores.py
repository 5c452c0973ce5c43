"""Finds scores that quantization wiped out, which neither cosine nor SQNR shows.

A detector's scores (0 to 1) that share a tensor, and so a scale, with its boxes (0 to 640) all round to zero.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_VALUES = 8
"""In a row. Fewer may be equal by chance."""
_A_REAL_SCORE = 0.25


class Extremes:
    """The least and greatest value of each element of one output, in the source and in the built model."""

    def __init__(self) -> None:
        self._bounds: NDArray[Any] | None = None

    def add(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        both = np.stack([expected.squeeze(), actual.reshape(expected.squeeze().shape)]).astype(np.float32)
        if self._bounds is None:
            self._bounds = np.stack([both, both])
        elif self._bounds.shape[1:] == both.shape:
            np.minimum(self._bounds[0], both, out=self._bounds[0])
            np.maximum(self._bounds[1], both, out=self._bounds[1])

    def lost_rows(self) -> tuple[int, float] | None:
        """How many rows hold scores in the source and one value in the built model, and their best score."""
        if self._bounds is None:
            return None
        axes = range(1, self._bounds.ndim - 1)
        for axis in axes:
            others = tuple(other for other in axes if other != axis)
            if self._bounds[0, 0].size < _LEAST_VALUES * self._bounds.shape[axis + 1]:
                continue
            (low, built_low), (high, built_high) = self._bounds[0].min(others), self._bounds[1].max(others)
            lost = (low >= 0) & (high <= 1) & (built_low == built_high) & (high - built_high > _A_REAL_SCORE)
            if lost.any():
                return int(lost.sum()), float(high[lost].max())
        return None
