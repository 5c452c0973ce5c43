"""Recognises raw logits that an application passes through a sigmoid one by one, and reads them as it would."""

import numpy as np

from toolchains.metrics.intervals import Array

SATURATED = 6.0
"""Beyond this a sigmoid is within 0.0025 of its end, so larger logits all mean the same."""


def sigmoid(logits: Array) -> Array:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def saturated(logits: Array) -> Array:
    """NaN and infinity stay, since they are counted later."""
    return np.where(np.isfinite(logits), np.clip(logits, -SATURATED, SATURATED), logits)


def as_scores(logits: Array) -> Array:
    return np.where(np.isfinite(logits), sigmoid(saturated(logits)), logits)


def mostly_no(values: Array) -> bool:
    """Logits that ask whether something is at a place answer with a clear no at most places."""
    return bool(values.size and np.median(values) < -2 and np.mean(values > 0) < 0.2)


def look_like_logits(values: Array) -> bool:
    """Judges an output of unknown meaning, whose first axis is the samples."""
    if values.dtype.kind != "f" or not mostly_no(values) or values.max() < -2:
        return False
    # Scores for a softmax have a winner at nearly every place, and saturating them would lose it.
    class_axes = {1, values.ndim - 1} if values.ndim > 2 else set()
    return all(np.mean(values.max(axis) > -2) < 0.9 for axis in class_axes)
