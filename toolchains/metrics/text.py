"""Decodes the lines of a CTC text recogniser, and measures how many lines and characters stay the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import (
    Array,
    Estimates,
    against_labels,
    grouped_rate,
    rate,
    rates_against_labels,
    ratio,
)
from toolchains.metrics.scorer import Clues, Facts, Scorer, Truth, chance_level, decisive

_LEAST_STEPS, _LEAST_CLASSES, _LEAST_CHARACTERS = 8, 10, 3
_LETTERS = 26
_LEAST_BLANK = 0.25
"""A network that was trained with CTC gives the blank at this share of its steps, or more."""


def recognise(clues: Clues) -> Text | None:
    """Looks for class scores at each step along a wide picture, where the first or the last class is the blank."""
    picture = clues.picture
    for name, values in clues.candidates.items():
        if values.ndim != 3 or min(values.shape[1:]) < 2:
            continue
        readings = [
            (decisive(np.moveaxis(values, axis + 1, -1)), float(np.mean(values.argmax(axis + 1) == blank)), axis, blank)
            for axis in (1, 0)
            for blank in (0, values.shape[axis + 1] - 1)
        ]
        decided, blanks, axis, blank = max(readings, key=lambda reading: reading[:2])
        steps, classes = values.shape[2 - axis], values.shape[axis + 1]
        along_a_line = picture and picture.height < picture.width and _LEAST_STEPS <= steps <= picture.width
        varied = classes >= _LEAST_CLASSES and len(np.unique(values.argmax(axis + 1))) > _LEAST_CHARACTERS
        if clues.stated or (along_a_line and varied and decided and blanks >= _LEAST_BLANK):
            return Text(name, axis, blank, _space(values.argmax(axis + 1), classes, blank))
    return None


def _space(best: Array, classes: int, blank: int) -> int | None:
    """An alphabet of letters often ends with the space, which is then its commonest character."""
    counts = np.bincount(best[best != blank], minlength=classes)
    last = classes - 1 - bool(blank)
    return last if classes > _LETTERS and counts.argmax() == last else None


def edits(wanted: Sequence[int], found: Sequence[int]) -> int:
    """Counts the characters to insert, remove or replace, which is Levenshtein's distance."""
    row = list(range(len(found) + 1))
    for place, character in enumerate(wanted, 1):
        above, row = row, [place]
        for column, other in enumerate(found):
            row.append(min(above[column] + (character != other), above[column + 1] + 1, row[-1] + 1))
    return row[-1]


class _Lines:
    def __init__(self) -> None:
        self.equal: list[bool] = []
        self.right: list[int] = []
        self.characters: list[int] = []

    def add(self, wanted: Sequence[int], found: Sequence[int]) -> None:
        self.equal.append(wanted == found)
        self.characters.append(max(len(wanted), len(found)))
        self.right.append(self.characters[-1] - edits(wanted, found))


class Text(Scorer):
    task = "text"

    def __init__(self, output: str, axis: int, blank: int, space: int | None) -> None:
        self.reads: tuple[str, ...] = (output,)
        self._axis, self._blank, self._space = axis, blank, space
        self._agreed, self._source, self._built = _Lines(), _Lines(), _Lines()

    def _line(self, outputs: Outputs) -> list[int]:
        best: Array = outputs[self.reads[0]].squeeze().argmax(self._axis)
        line = best[(np.diff(best, prepend=-1) != 0) & (best != self._blank)]
        inked = np.flatnonzero(line != self._space)
        return [int(each) for each in line[inked[0] : inked[-1] + 1]] if len(inked) else []

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = self._line(want), self._line(got)
        self._agreed.add(expected, actual)
        if (label := truth.characters()) is not None:
            self._source.add(label, expected)
            self._built.add(label, actual)
        return 1 - self._agreed.right[-1] / count if (count := self._agreed.characters[-1]) else 0

    def estimates(self) -> Estimates:
        agreed, found = self._agreed, {}
        if any(agreed.characters):
            found["character_agreement"] = grouped_rate(agreed.right, agreed.characters)
            found["line_agreement"] = rate(agreed.equal)
        if any(self._source.characters) and any(self._built.characters):
            source, built = (ratio(each.right, each.characters) for each in (self._source, self._built))
            found |= against_labels("character_accuracy", "character_drop", source, built)
        if self._built.equal:
            found |= rates_against_labels("line_accuracy", "line_drop", self._source.equal, self._built.equal)
        return found

    def facts(self) -> Facts:
        return chance_level("character_accuracy", 0)

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        return {"characters": self._line(outputs)}
