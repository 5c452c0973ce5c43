"""Mean average precision, as COCO defines it, for objects of any size and with no crowds.

pycocotools would need every box in memory as a dictionary, and gives no interval. The tests hold this to its results.
"""

from __future__ import annotations

import math

import numpy as np

from toolchains.metrics.boxes import Detections, iou
from toolchains.metrics.intervals import Array, Resampled

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


def _hits(found: Detections, wanted: Detections) -> Array:
    """For each detection and each overlap, whether it takes an object that no better one has taken."""
    overlaps = iou(found.boxes, wanted.boxes) * (found.classes[:, None] == wanted.classes)
    hits, free = np.zeros((len(found), len(_OVERLAPS)), bool), np.ones((len(_OVERLAPS), len(wanted)), bool)
    for index in np.flatnonzero(overlaps.max(1, initial=0) >= _OVERLAPS[0]):
        left = overlaps[index] * free
        best = len(wanted) - 1 - left[:, ::-1].argmax(1)  # of equals, COCO takes the last
        hits[index] = left.max(1) >= _OVERLAPS
        free[hits[index], best[hits[index]]] = False
    return hits


class _Curve:
    """One class's detections over all samples, best first."""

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
        """Over the overlaps from 0.5 to 0.95, and at 0.5 alone. There must be objects."""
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
