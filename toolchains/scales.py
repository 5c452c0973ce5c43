"""Between real values and the integers that stand for them. Old runtimes use it, so it keeps to Python 3.8."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def encode(values: NDArray[Any], dtype: DTypeLike, scale: float | None, zero_point: int | None) -> NDArray[Any]:
    if scale and np.issubdtype(dtype, np.integer):
        limits = np.iinfo(np.dtype(dtype).name)
        values = np.clip(np.rint(values / scale) + (zero_point or 0), limits.min, limits.max)
    return np.asarray(values, dtype, order="C")


def decode(values: NDArray[Any], scale: float | None, zero_point: int | None) -> NDArray[Any]:
    if scale and np.issubdtype(values.dtype, np.integer):
        return np.asarray((values.astype(np.float32) - (zero_point or 0)) * scale, np.float32)
    return values
