"""Measures whether embedding vectors keep their directions and their nearest neighbours."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import Array, Estimates, rate, rates_against_labels, ratio
from toolchains.metrics.scorer import Clues, Facts, Truth, chance_level, chance_of_matching

_MOST_VECTORS, _MOST_VALUES = 1000, 4_000_000
"""At most this much of each model's output is kept for the search for neighbours."""
_LEAST_LENGTH = 16


def recognise(clues: Clues) -> Embeddings | None:
    vectors = [name for name, values in clues.candidates.items() if values.ndim == 2]
    if clues.stated:
        return Embeddings((vectors or list(clues.candidates))[0])
    if len(vectors) != 1 or (values := clues.outputs[vectors[0]]).shape[1] < _LEAST_LENGTH:
        return None
    # A confident classifier's probabilities have unit length too, so no one value may be near 1.
    unit = np.abs(np.linalg.norm(values, axis=1) - 1).max() < 0.02 and np.abs(values).max() < 0.9
    return Embeddings(vectors[0]) if unit else None


def _direction(values: Array) -> Array:
    vector = values.astype(np.float64).ravel()
    return np.asarray(vector / (np.linalg.norm(vector) or 1), np.float32)


def _similarities(vectors: list[Array]) -> Array:
    stacked = np.stack(vectors)
    found: Array = stacked @ stacked.T
    np.fill_diagonal(found, -np.inf)
    return found


class Embeddings:
    task = "embedding"

    def __init__(self, output: str) -> None:
        self.reads: tuple[str, ...] = (output,)
        self._cosines: list[float] = []
        self._source: list[Array] = []
        self._built: list[Array] = []
        self._labels: list[int | None] = []

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = _direction(want[self.reads[0]]), _direction(got[self.reads[0]])
        self._cosines.append(1.0 if np.array_equal(expected, actual) else min(1.0, float(expected @ actual)))
        if len(self._source) < min(_MOST_VECTORS, _MOST_VALUES // expected.size):
            self._source.append(expected)
            self._built.append(actual)
            self._labels.append(truth.category())
        return (1 - self._cosines[-1]) / 2

    def estimates(self) -> Estimates:
        found = {"embedding_cosine": ratio(self._cosines).estimate(-1)}
        if len(self._source) < 3:
            return found
        source = _similarities(self._source)
        nearest = source.argmax(1), _similarities(self._built).argmax(1)
        found["neighbour_agreement"] = rate((source[np.arange(len(source)), nearest[1]] == source.max(1)).tolist())
        labelled = [(index, label) for index, label in enumerate(self._labels) if label is not None]
        if labelled:
            before, after = ([self._labels[each[index]] == label for index, label in labelled] for each in nearest)
            found |= rates_against_labels("neighbour_accuracy", "neighbour_drop", before, after)
        return found

    def facts(self) -> Facts:
        """A sample with a unique label has no right neighbour, so chance is given only if few samples are like that."""
        labels = Counter(label for label in self._labels if label is not None)
        if len(labels) < 2 or 2 * sum(count == 1 for count in labels.values()) > labels.total():
            return {}
        return chance_level("neighbour_accuracy", chance_of_matching(labels, labels, len(labels)))

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        return {}
