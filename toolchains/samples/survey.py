"""What a set of prepared samples is like, for the checks."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from toolchains.samples import stream


def survey(path: str, names: Sequence[str]) -> dict[str, Any]:
    """How many are `distinct`, and for each input the `ranges` of the values that the model gets."""
    seen: set[tuple[int, ...]] = set()
    lows, highs, squares = np.full(len(names), np.inf), np.full(len(names), -np.inf), np.zeros(len(names))
    count = 0
    for sample in stream.read(path):
        count += 1
        seen.add(tuple(zlib.crc32(values.tobytes()) for values in sample))
        lows = np.minimum(lows, [values.min() for values in sample])
        highs = np.maximum(highs, [values.max() for values in sample])
        squares += [np.square(values, dtype=np.float64).mean() for values in sample]
    ranges = {
        name: {"low": float(low), "high": float(high), "rms": math.sqrt(total / count)}
        for name, low, high, total in zip(names, lows, highs, squares, strict=True)
        if math.isfinite(total)
    }
    return {"distinct": len(seen), "ranges": ranges}
