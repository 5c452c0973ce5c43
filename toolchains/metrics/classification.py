"""Measures a classifier's top-1 and top-5 agreement and accuracy."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from toolchains.errors import Mistake
from toolchains.metrics.assembly import Outputs
from toolchains.metrics.closeness import sqnr_db
from toolchains.metrics.intervals import Array, Estimates, rate, rates_against_labels
from toolchains.metrics.scorer import (
    Clues,
    Facts,
    Scorer,
    Truth,
    chance_level,
    chance_of_matching,
    decisive,
    in_unit_range,
    sums_to_one,
)

_BEST = 3
_SURE = math.log(2)
"""The source is sure if its best class is twice as likely as the next."""
_FEATURE_BLOCK = 64
"""The length of a feature vector is usually a multiple of this, and a number of classes seldom is."""


def vector_output(clues: Clues) -> str | None:
    """Names the output that may hold class scores. Several vectors beside a matrix belong to a detector."""
    vectors = [name for name, values in clues.candidates.items() if values.ndim == 2]
    return vectors[0] if vectors and len(vectors) in (1, len(clues.candidates)) else None


def recognise(clues: Clues) -> Classification | None:
    if not (name := vector_output(clues)):
        return None
    scores = clues.outputs[name]
    likely = decisive(scores) and (sums_to_one(scores) or scores.shape[1] % _FEATURE_BLOCK != 0)
    return Classification(name) if clues.stated or clues.class_labels or likely else None


def _lead(scores: Array) -> float:
    """Gives the logarithm of how many times likelier the best class is than the next."""
    if scores.size < 2:
        return 0
    second, best = np.partition(scores.astype(np.float64), -2)[-2:]
    return float(np.log(max(best, 1e-9) / max(second, 1e-9)) if in_unit_range(scores) else best - second)


def _rank(scores: Array, index: int) -> int:
    """Ranks count from 0. Of equal scores the first wins, as in argmax."""
    return int(np.count_nonzero(scores > scores[index]) + np.count_nonzero(scores[:index] == scores[index]))


class Classification(Scorer):
    task = "classification"

    def __init__(self, output: str) -> None:
        self.reads: tuple[str, ...] = (output,)
        self._ranks: dict[str, list[int]] = defaultdict(list)
        self._answers: set[int] = set()
        self._labels, self._answers_to_labelled = Counter[int](), Counter[int]()
        self._classes = 0
        self._signals: list[float] = []
        self._noises: list[float] = []

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = want[self.reads[0]].ravel(), got[self.reads[0]].ravel()
        self._classes, answer = expected.size, int(expected.argmax())
        self._answers.add(answer)
        # Variances leave out the offset that all classes share, which decides nothing but can be most of a logit.
        self._signals.append(float(expected.var(dtype=np.float64)))
        self._noises.append(float((actual.astype(np.float64) - expected).var()))
        self._ranks["agreed"].append(rank := _rank(actual, answer))
        if _lead(expected) >= _SURE:
            self._ranks["sure"].append(rank)
        if (label := truth.category()) is not None:
            if label >= expected.size:
                raise Mistake(
                    f'a sample has the label {label}, but "{self.reads[0]}" has {expected.size} classes.\n'
                    "Fix: number the classes from 0, in the model's order"
                )
            self._labels[label] += 1
            self._answers_to_labelled[answer] += 1
            self._ranks["source"].append(_rank(expected, label))
            self._ranks["built"].append(_rank(actual, label))
        return rank / expected.size

    def estimates(self) -> Estimates:
        found = {"score_sqnr_db": sqnr_db([self._signals], [self._noises])} if any(self._signals) else {}
        for top in (1, 5) if self._classes > 5 else (1,):
            hits = {kind: [rank < top for rank in ranks] for kind, ranks in self._ranks.items()}
            found[f"top{top}_agreement"] = rate(hits["agreed"])
            if top == 1 and "sure" in hits:
                found["sure_agreement"] = rate(hits["sure"])
            if "built" in hits:
                found |= rates_against_labels(f"top{top}_accuracy", f"top{top}_drop", hits["source"], hits["built"])
        return found

    def facts(self) -> Facts:
        found: Facts = {"classes": self._classes}
        if self._labels:
            chance = chance_of_matching(self._labels, self._answers_to_labelled, self._classes)
            found |= chance_level("top1_accuracy", chance)
        return found | {"only_answer": min(self._answers)} if len(self._answers) == 1 else found

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        scores = outputs[self.reads[0]].ravel().astype(np.float64)
        return {"classes": [[int(each), scores[each]] for each in np.argsort(-scores, kind="stable")[:_BEST]]}
