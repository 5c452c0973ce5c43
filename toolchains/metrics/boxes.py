"""Computes boxes' overlap, non-maximum suppression and mean average precision. A box is left, top, right, bottom."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolchains.metrics.intervals import Array, Resampled, weightings

_SAME_OBJECT = 0.7
_MOST_CANDIDATES, _MOST_KEPT, _AT_ONCE = 3000, 100, 64
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_VALUES_AT_ONCE = 200_000


def corners(centred: Array) -> Array:
    """Converts rows of centre x, centre y, width and height into boxes."""
    return np.concatenate([centred[:, :2] - centred[:, 2:4] / 2, centred[:, :2] + centred[:, 2:4] / 2], 1)


def areas(boxes: Array) -> Array:
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    return np.asarray(sides[:, 0] * sides[:, 1])


def iou(first: Array, second: Array) -> Array:
    """Gives the intersection over union of each box in `first` with each box in `second`."""
    width, height = (
        np.minimum(first[:, None, axis + 2], second[:, axis + 2]) - np.maximum(first[:, None, axis], second[:, axis])
        for axis in (0, 1)
    )
    shared = np.maximum(width, 0) * np.maximum(height, 0)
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
        batch, waiting = waiting[:_AT_ONCE], waiting[_AT_ONCE:]
        rivals = np.concatenate([np.array(kept, int), batch])
        same = iou(found.boxes[rivals], found.boxes[batch]) > _SAME_OBJECT
        same &= found.classes[rivals, None] == found.classes[batch]
        suppressed = np.asarray(same[: len(kept)].any(0))
        for place, suppresses in enumerate(same[len(kept) :]):
            if not suppressed[place]:
                kept.append(batch[place])
                suppressed |= suppresses
    return found[np.array(kept[:_MOST_KEPT], int)]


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

    def precisions(self, weights: Array) -> Array:
        """Gives a row for each row of `weights`, with a column for each overlap. It is NaN where no object counts."""
        rows = max(1, _VALUES_AT_ONCE // max(len(self._samples), self._hits.size, 1))
        return np.concatenate([self._precisions(weights[at : at + rows]) for at in range(0, len(weights), rows)])

    def _precisions(self, weights: Array) -> Array:
        objects, counted = weights[:, self._objects].sum(1)[:, None], weights[:, self._samples]
        right = np.cumsum(self._hits * counted[:, self._places, None], 1)
        precisions = right / np.maximum(np.cumsum(counted, 1)[:, self._places, None], 1)
        best_from_here = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
        recalls = right / np.maximum(objects[..., None], 1)
        recalls_reached = np.diff(np.searchsorted(_RECALLS, recalls, "right"), axis=1, prepend=0)
        return np.where(objects > 0, (best_from_here * recalls_reached).sum(1) / len(_RECALLS), np.nan)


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
        order, count = np.argsort(-scores, kind="stable"), len(self._found)
        weights = np.stack(list(weightings(count)))
        sums, present = np.zeros((len(weights), len(_OVERLAPS))), np.zeros((len(weights), 1))
        for category in np.unique(object_classes):
            own = order[classes[order] == category]
            found = _Curve(samples[own], hits[own], object_samples[object_classes == category]).precisions(weights)
            sums += np.nan_to_num(found)
            present += ~np.isnan(found[:, :1])
        means = sums / np.where(present > 0, present, np.nan)
        return Resampled.from_values(means.mean(1), count), Resampled.from_values(means[:, 0], count)
