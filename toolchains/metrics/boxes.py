"""Computes boxes' overlap, non-maximum suppression and mean average precision. A box is left, top, right, bottom."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from toolchains.metrics.intervals import Array, Resampled

_SAME_OBJECT = 0.7
_MOST_CANDIDATES, _MOST_KEPT = 3000, 100
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


def corners(centred: Array) -> Array:
    """Converts rows of centre x, centre y, width and height into boxes."""
    return np.concatenate([centred[:, :2] - centred[:, 2:4] / 2, centred[:, :2] + centred[:, 2:4] / 2], 1)


def areas(boxes: Array) -> Array:
    return np.asarray(np.clip(boxes[:, 2:] - boxes[:, :2], 0, None).prod(1))


def iou(first: Array, second: Array) -> Array:
    """Gives the intersection over union of each box in `first` with each box in `second`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.clip(sides, 0, None).prod(2)
    return np.asarray(shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-30))


@dataclass(frozen=True)
class Detections:
    boxes: Array
    scores: Array
    classes: Array
    keypoints: Array | None = None
    """Each box has a row of x, y and visibility for each keypoint."""
    by_class: Array | None = None
    """Each box has a score for every class, if the model gives them all."""
    mask_weights: Array | None = None
    """Each box has a weight for each of the model's prototype masks."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, which: Array) -> Detections:
        keypoints = None if self.keypoints is None else self.keypoints[which]
        weights = None if self.mask_weights is None else self.mask_weights[which]
        return Detections(self.boxes[which], self.scores[which], self.classes[which], keypoints, None, weights)

    def scores_for(self, category: int) -> Array:
        return self.scores * (self.classes == category) if self.by_class is None else self.by_class[:, category]


def suppress(found: Detections, least_score: float) -> Detections:
    """Keeps the best box for each object, best first. A box never suppresses one of another class."""
    waiting = np.flatnonzero((found.scores >= least_score) & (areas(found.boxes) > 0))
    waiting = waiting[np.argsort(-found.scores[waiting], kind="stable")[:_MOST_CANDIDATES]]
    kept: list[int] = []
    while len(waiting) and len(kept) < _MOST_KEPT:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlapping = iou(found.boxes[[best]], found.boxes[waiting])[0] > _SAME_OBJECT
        waiting = waiting[~(overlapping & (found.classes[waiting] == found.classes[best]))]
    return found[np.array(kept, int)]


def _hits(found: Detections, wanted: Detections) -> Array:
    """Says, for each detection and overlap threshold, whether it matches an object that no better one has matched."""
    overlaps = iou(found.boxes, wanted.boxes) * (found.classes[:, None] == wanted.classes)
    hits, free = np.zeros((len(found), len(_OVERLAPS)), bool), np.ones((len(_OVERLAPS), len(wanted)), bool)
    for index in np.flatnonzero(overlaps.max(1, initial=0) >= _OVERLAPS[0]):
        left = overlaps[index] * free
        best = len(wanted) - 1 - left[:, ::-1].argmax(1)  # of equals, COCO takes the last
        hits[index] = left.max(1) >= _OVERLAPS
        free[hits[index], best[hits[index]]] = False
    return hits


class _Curve:
    """Holds one class's detections over all samples, best first."""

    def __init__(self, samples: Array, hits: Array, objects: Array) -> None:
        self._samples, self._objects = samples, objects
        self._places = np.flatnonzero(hits.any(1))  # precision peaks only there
        self._hits = hits[self._places]

    def precision(self, weights: Array, overlaps: slice) -> float:
        if not (objects := weights[self._objects].sum()):
            return math.nan
        counted = weights[self._samples]
        right = np.cumsum(self._hits[:, overlaps] * counted[self._places, None], 0)
        precisions = right / np.maximum(np.cumsum(counted)[self._places, None], 1)
        best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
        recalls_reached = np.diff(np.searchsorted(_RECALLS, right / objects, "right"), axis=0, prepend=0)
        return float((best_from_here * recalls_reached).sum(0).mean() / len(_RECALLS))


class AveragePrecision:
    """Computes mean average precision as COCO defines it, for objects of any size and with no crowds.

    pycocotools would need every box in memory as a dictionary, and gives no interval. The tests compare the two.
    """

    def __init__(self) -> None:
        self._found: list[tuple[Array, ...]] = []
        self._wanted: list[tuple[Array, ...]] = []

    def add(self, found: Detections, wanted: Detections) -> None:
        found, sample = found[np.argsort(-found.scores, kind="stable")], len(self._found)
        self._found.append((np.full(len(found), sample, np.int32), found.classes, found.scores, _hits(found, wanted)))
        self._wanted.append((np.full(len(wanted), sample, np.int32), wanted.classes))

    @property
    def objects(self) -> int:
        return sum(len(classes) for _, classes in self._wanted)

    def results(self) -> tuple[Resampled, Resampled]:
        """Gives the mean over the overlaps from 0.5 to 0.95, and the value at 0.5. There must be some objects."""
        samples, classes, scores, hits = map(np.concatenate, zip(*self._found, strict=True))
        object_samples, object_classes = map(np.concatenate, zip(*self._wanted, strict=True))
        order, curves = np.argsort(-scores, kind="stable"), []
        for category in np.unique(object_classes):
            own = order[classes[order] == category]
            curves.append(_Curve(samples[own], hits[own], object_samples[object_classes == category]))

        def over(overlaps: slice) -> Resampled:
            def statistic(weights: Array) -> float:
                each = [value for curve in curves if not math.isnan(value := curve.precision(weights, overlaps))]
                return sum(each) / len(each) if each else math.nan

            return Resampled.of(statistic, len(self._found))

        return over(slice(None)), over(slice(1))
