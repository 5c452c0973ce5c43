"""Boxes as rows of left, top, right and bottom; their overlap, and non-maximum suppression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolchains.metrics.intervals import Array

_SAME_OBJECT = 0.7
_MOST_CANDIDATES, _MOST_KEPT = 3000, 100


def corners(centred: Array) -> Array:
    """From centre x, centre y, width and height."""
    return np.concatenate([centred[:, :2] - centred[:, 2:4] / 2, centred[:, :2] + centred[:, 2:4] / 2], 1)


def areas(boxes: Array) -> Array:
    return np.asarray(np.clip(boxes[:, 2:] - boxes[:, :2], 0, None).prod(1))


def iou(first: Array, second: Array) -> Array:
    """Of each of the first with each of the second."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.clip(sides, 0, None).prod(2)
    return np.asarray(shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-30))


@dataclass(frozen=True)
class Detections:
    boxes: Array
    scores: Array
    classes: Array
    keypoints: Array | None = None
    """For each box, rows of x, y and visibility."""
    by_class: Array | None = None
    """For each box, its score for every class."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, which: Array) -> Detections:
        keypoints = None if self.keypoints is None else self.keypoints[which]
        return Detections(self.boxes[which], self.scores[which], self.classes[which], keypoints)

    def scores_for(self, category: int) -> Array:
        return self.scores * (self.classes == category) if self.by_class is None else self.by_class[:, category]


def suppress(found: Detections, least_score: float) -> Detections:
    """The best box for each object, best first. Boxes of different classes leave each other alone."""
    waiting = np.flatnonzero((found.scores >= least_score) & (areas(found.boxes) > 0))
    waiting = waiting[np.argsort(-found.scores[waiting], kind="stable")[:_MOST_CANDIDATES]]
    kept: list[int] = []
    while len(waiting) and len(kept) < _MOST_KEPT:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlapping = iou(found.boxes[[best]], found.boxes[waiting])[0] > _SAME_OBJECT
        waiting = waiting[~(overlapping & (found.classes[waiting] == found.classes[best]))]
    return found[np.array(kept, int)]
