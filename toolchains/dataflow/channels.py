"""Gathers what each channel of a tensor holds, a sample at a time."""

import numpy as np

from toolchains.dataflow.graph import Array


class Channels:
    def __init__(self) -> None:
        self.count = 0
        """How many values each channel has had."""
        self.low, self.high = np.array(np.inf), np.array(-np.inf)
        self._origin = self._sums = self._squares = np.zeros(())

    def add(self, values: Array, axis: int = -1) -> None:
        if not values.size:
            return
        rows = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        if not self.count:  # Sums of squares around zero would lose a small spread about a large mean.
            self._origin = rows.mean(0, dtype=np.float32)
        moved = rows - self._origin
        self._sums = self._sums + moved.sum(0).astype(np.float64)
        self._squares = self._squares + np.einsum("ij,ij->j", moved, moved).astype(np.float64)
        self.count += len(rows)

    @property
    def mean(self) -> Array:
        return np.asarray(self._origin + self._sums / self.count)

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self._squares / self.count - np.square(self._sums / self.count), 0))

    @property
    def power(self) -> Array:
        """The mean of the squares."""
        return np.asarray(self.variance + self.mean**2)

    @property
    def finite(self) -> bool:
        return bool(self.count and np.isfinite(self._squares).all())
