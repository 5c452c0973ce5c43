"""Measures a segmentation model's pixel agreement and mean intersection over union."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from toolchains.errors import Mistake
from toolchains.metrics import scorer
from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import Array, Estimate, Estimates, Resampled, against_labels, grouped_rate, ratio
from toolchains.metrics.logits import mostly_no, sigmoid
from toolchains.metrics.scorer import (
    Clues,
    Facts,
    Picture,
    Scorer,
    Truth,
    decisive,
    in_unit_range,
    integral,
    sums_to_one,
)

_LEAST_SIDE = 32
_STRIDES = (1, 2, 4)
_MOST_COLOURS = 4
"""An output with this many channels or fewer may be a picture, and not class scores."""
_MOST_CLASSES = 4096
_REGION = 0.05
"""Pixels fail together, so this share of a picture counts as one observation."""


def channel_axis(shape: tuple[int, ...], picture: Picture | None) -> int:
    """Returns 0 or 2, whichever axis leaves a map with the picture's proportions."""
    if not picture:
        return 0 if shape[0] < shape[2] else 2

    def distortion(axis: int) -> float:
        height, width = (size for each, size in enumerate(shape) if each != axis)
        return round(abs(math.log(height / width * picture.width / picture.height)), 1)

    return min((0, 2) if picture.channels_first else (2, 0), key=distortion)


def recognise(clues: Clues) -> Segmentation | None:
    maps = [(name, values) for name, values in clues.candidates.items() if values.ndim in (3, 4)]
    if not maps:
        return None
    (name, values), picture = maps[0], clues.picture
    axis = channel_axis(values.shape[1:], picture) if values.ndim == 4 else None
    scores = values[..., None] if axis is None else np.moveaxis(values, axis + 1, -1)
    numbered = axis is None and integral(values) and values.min() >= 0 and values.max() < _MOST_CLASSES
    logits = axis is None and bool(values.min() < -1)
    if not clues.stated:
        if not picture or min(scores.shape[1:3]) < _LEAST_SIDE:
            return None
        stride, whole = picture.height / scores.shape[1], scores.shape[1:3] == picture[:2]
        if axis is not None:
            likely = whole and (scores.shape[3] > _MOST_COLOURS or sums_to_one(scores)) and decisive(scores)
        elif numbered and values.dtype.kind == "i":
            likely = whole
        else:
            likely = stride in _STRIDES and stride * scores.shape[2] == picture.width and _is_mask(values, clues)
        if not likely:
            return None
    return Segmentation(name, axis, None if numbered else 0.5 if in_unit_range(values) else 0, logits)


def _is_mask(values: Array, clues: Clues) -> bool:
    """One channel may also be a picture or a depth, but those are not nearly all 0 or 1."""
    if not in_unit_range(values):
        if not (mostly_no(values) or (clues.mask_labels and values.min() < -1)):
            return False
        values = sigmoid(values)
    return bool(np.mean(np.abs(values - 0.5) > 0.4) > 0.8 and (clues.mask_labels or values.max() > 0.9))


class _Overlaps:
    """Counts, for each sample and class, the pixels that both maps give that class, and those that either does."""

    def __init__(self) -> None:
        self._counts: list[Array] = []
        self.equal: list[int] = []
        self.pixels: list[int] = []
        self.wanted, self.found = Counter[int](), Counter[int]()
        """These count each class's pixels over all the wanted maps, and over all the found ones."""

    def add(self, wanted: Array, found: Array) -> None:
        wanted, found = wanted[wanted >= 0], found[wanted >= 0]
        classes = int(max(wanted.max(initial=0), found.max(initial=0))) + 1
        both = np.bincount(wanted[wanted == found], minlength=classes)
        in_wanted, in_found = (np.bincount(each, minlength=classes) for each in (wanted, found))
        either = in_wanted + in_found - both
        self.wanted += Counter(dict(enumerate(in_wanted.tolist())))
        self.found += Counter(dict(enumerate(in_found.tolist())))
        self._counts.append(np.stack([both, either]))
        self.equal.append(int(both.sum()))
        self.pixels.append(wanted.size)

    def share(self) -> Resampled:
        return ratio(self.equal, self.pixels)

    def _table(self) -> Array:
        classes = max(each.shape[1] for each in self._counts)
        return np.stack([np.pad(each, ((0, 0), (0, classes - each.shape[1]))) for each in self._counts])

    def foreground(self) -> Estimate | None:
        """Leaves out the pixels that both give the commonest class, which flatter a model that sees nothing else."""
        both = self._table()[:, 0]
        background, region = both[:, both.sum(0).argmax()], _REGION * np.array(self.pixels)
        rest = np.array(self.pixels) - background
        return grouped_rate(list((self.equal - background) / region), list(rest / region)) if rest.any() else None

    def miou(self) -> Resampled:
        """Averages over the classes that occur in either map."""
        counts = self._table()

        def statistic(weights: Array) -> float:
            both, either = np.tensordot(weights, counts, 1)
            return float(np.mean(both[either > 0] / either[either > 0])) if either.any() else math.nan

        return Resampled.of(statistic, len(counts))


def _resized(classes: Array, shape: tuple[int, ...]) -> Array:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(shape, classes.shape, strict=True)
    )
    return np.asarray(classes[np.ix_(rows, columns)])


class Segmentation(Scorer):
    task = "segmentation"

    def __init__(self, output: str, axis: int | None, threshold: float | None, logits: bool) -> None:
        """With no axis of classes, the output is one mask to cut at `threshold`, or else holds class numbers."""
        self.reads: tuple[str, ...] = (output,)
        self.logits = self.reads if logits else ()
        self._axis, self._threshold = axis, threshold
        self._agreed, self._source, self._built = _Overlaps(), _Overlaps(), _Overlaps()

    def _classes(self, outputs: Outputs) -> Array:
        values = outputs[self.reads[0]].squeeze()
        if self._axis is not None:
            return np.asarray(values.argmax(self._axis))
        numbers = np.clip(np.rint(values), 0, _MOST_CLASSES) if self._threshold is None else values > self._threshold
        return np.asarray(numbers, int)

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = self._classes(want), self._classes(got)
        self._agreed.add(expected, actual)
        in_one_map = _MOST_CLASSES if self._threshold is None else 2
        classes = in_one_map if self._axis is None else want[self.reads[0]].squeeze().shape[self._axis]
        if (mask := truth.mask(classes)) is not None and mask.max() >= 0:
            if mask.max() >= classes:
                raise Mistake(
                    f'a mask has the class {mask.max()}, but "{self.reads[0]}" has {classes} classes.\n'
                    "Fix: number the classes from 0, in the model's order, with 255 for pixels to leave out"
                )
            self._source.add(mask, _resized(expected, mask.shape))
            self._built.add(mask, _resized(actual, mask.shape))
        return 1 - self._agreed.equal[-1] / self._agreed.pixels[-1]

    def estimates(self) -> Estimates:
        found = {"pixel_agreement": self._agreed.share().estimate(), "miou_agreement": self._agreed.miou().estimate()}
        if foreground := self._agreed.foreground():
            found["foreground_agreement"] = foreground
        if self._built.pixels:
            found |= against_labels("miou", "miou_drop", self._source.miou(), self._built.miou())
            found |= against_labels("pixel_accuracy", "pixel_drop", self._source.share(), self._built.share())
        return found

    def facts(self) -> Facts:
        """There are so many pixels that chance is meaningful even if one class has nearly all of them."""
        if len(labels := self._source.wanted) < 2:
            return {}
        chance = scorer.chance_of_matching(labels, self._source.found, len(labels), one_sided=1)
        return scorer.chance_level("pixel_accuracy", chance)

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        return {"mask": self._classes(outputs)}
