"""Measures whether embedding vectors keep their directions and their nearest neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import Array, Estimates, rate, rates_against_labels, ratio
from toolchains.metrics.scorer import Clues, Facts, Scorer, Truth, chance_level, chance_of_matching, in_unit_range

_MOST_VECTORS, _MOST_VALUES = 1000, 4_000_000
"""At most this much of each model's output is kept for the search for neighbours."""
_LEAST_LENGTH = 16
_BLOCK, _WIDEST = 64, 4096
"""The length of a token's vector is a multiple of the first. One longer than the second scores a vocabulary."""


def token_masks(samples: Iterable[Sequence[Array]]) -> list[Array]:
    """Finds each sample's attention mask among its inputs: a row of ones and then zeros, beside the tokens."""

    def is_mask(values: Array) -> bool:
        row = values.squeeze().astype(float)
        return bool(row.ndim == 1 and row[0] == 1 and np.isin(row, (0, 1)).all() and (np.diff(row) <= 0).all())

    found = []
    for sample in samples:
        has_tokens = len(sample) > 1 and any(each.dtype.kind in "iu" for each in sample)
        masks = [each.ravel() != 0 for each in sample if has_tokens and each.size and is_mask(each)]
        if not masks:
            return []
        found.append(masks[0])
    return found


def _of_tokens(clues: Clues) -> Embeddings | None:
    """An encoder of sentences gives a vector for each token, and maybe one more for the whole."""
    for name, values in clues.candidates.items() if not clues.picture else ():
        if values.ndim != 3 or values.shape[2] % _BLOCK or values.shape[2] > _WIDEST or in_unit_range(values):
            continue
        masked = bool(clues.token_masks) and len(clues.token_masks[0]) == values.shape[1]
        if masked or any(each.shape[1:] == values.shape[2:] for each in clues.outputs.values()):
            return Embeddings(name, clues.token_masks if masked else ())
    return None


def recognise(clues: Clues) -> Embeddings | None:
    return _of_vectors(replace(clues, stated=False)) or _of_tokens(clues) or _of_vectors(clues)


def _of_vectors(clues: Clues) -> Embeddings | None:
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


class Embeddings(Scorer):
    task = "embedding"

    def __init__(self, output: str, tokens: Sequence[Array] | None = None) -> None:
        """With `tokens`, the vector is the mean of the output's rows: those that a sample's mask marks, or else all."""
        self.reads: tuple[str, ...] = (output,)
        self._tokens = tokens
        self._cosines: list[float] = []
        self._source: list[Array] = []
        self._built: list[Array] = []
        self._labels: list[int | None] = []

    def mattering(self, index: int, want: Outputs) -> Outputs:
        if not self._tokens:
            return {}
        return {self.reads[0]: np.broadcast_to(self._tokens[index][:, None], want[self.reads[0]].squeeze().shape)}

    def _vector(self, outputs: Outputs, index: int) -> Array:
        values = outputs[self.reads[0]].squeeze()
        if self._tokens is not None:
            values = (values[self._tokens[index]] if self._tokens else values).mean(0)
        return _direction(values)

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = (self._vector(each, len(self._cosines)) for each in (want, got))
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
