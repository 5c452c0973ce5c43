"""Measures whether two detectors find the same objects and poses, and whether they find the labelled ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from toolchains.errors import Mistake
from toolchains.metrics import decoders
from toolchains.metrics.assembly import Outputs
from toolchains.metrics.boxes import AveragePrecision, Detections, iou, suppress
from toolchains.metrics.intervals import Array, Estimates, against_labels, grouped_rate, ratio
from toolchains.metrics.keypoints import Similarities, places, similarity
from toolchains.metrics.scorer import Clues, Facts, Picture, Scorer, Truth, chance_level

_REPORTED = 0.25
"""An application would show a box of this score or more."""
_RANKED = 0.001
"""Mean average precision counts a box of this score or more."""
_SAME_PLACE = 0.5


def recognise(clues: Clues) -> Detection | None:
    decoder = decoders.recognise(clues)
    return Detection(decoder, clues.picture) if decoder else None


def _partners(objects: Detections, others: Detections, least: float | None = None) -> list[int | None]:
    """Finds for each object the box of its class that overlaps it most, among those that score `least` or more.

    By default `least` is half of the score that gets a box shown, so that a score just across the line is no fault.
    """
    partners: list[int | None] = []
    for box, category in zip(objects.boxes, objects.classes, strict=True):
        known = others.by_class is None or category < others.by_class.shape[1]
        rivals = np.flatnonzero(others.scores_for(category) >= (least or _REPORTED / 2)) if known else np.zeros(0, int)
        overlaps = iou(box[None], others.boxes[rivals])[0]
        partners.append(int(rivals[overlaps.argmax()]) if overlaps.max(initial=0) >= _SAME_PLACE else None)
    return partners


def _mask(prototypes: Array, weights: Array, box: Array) -> Array:
    """Gives the part of an object's mask that lies within the box."""
    maps = np.moveaxis(prototypes, int(np.argmin(prototypes.shape)), -1)
    left, top, right, bottom = np.clip(box, 0, 1) * np.tile(maps.shape[1::-1], 2)
    return np.asarray(maps[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] @ weights > 0)


class Detection(Scorer):
    def __init__(self, decoder: decoders.Decoder, picture: Picture | None) -> None:
        self.task = "pose" if decoder.keypoints else "detection"
        self.reads, self.decoder, self._picture = decoder.reads, decoder, picture
        self.logits = decoder.reads[:1] if decoder.logits else ()
        self._box_overlaps: list[list[float]] = []
        self._mask_overlaps: list[list[float]] = []
        self._agreed, self._source, self._built = AveragePrecision(), AveragePrecision(), AveragePrecision()
        self._similarities = Similarities()
        self._shared: list[int] = []
        self._reported: list[int] = []
        self._best_score = 0.0
        self._classes: int | None = None

    def mattering(self, index: int, want: Outputs) -> Outputs:
        if not (name := self.decoder.offsets):
            return {}
        shown, offsets = self.decoder.decode(want).scores >= _REPORTED, want[name].squeeze()
        return {name: np.broadcast_to(shown[:, None] if len(offsets) == len(shown) else shown, offsets.shape)}

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = self.decoder.decode(want), self.decoder.decode(got)
        self._best_score = max(self._best_score, float(expected.scores.max(initial=0)))
        source, built = suppress(expected, _RANKED), suppress(actual, _RANKED)
        shown, now_shown = source[source.scores >= _REPORTED], built[built.scores >= _REPORTED]
        self._agreed.add(built, shown)
        # We match against the boxes before suppression, since chance decides which of two near-equal boxes survives.
        kept = _partners(shown, actual)
        partners = [*kept, *_partners(now_shown, expected)]
        self._reported.append(len(partners))
        self._shared.append(sum(each is not None for each in partners))
        matched = zip(shown.boxes[:, None], kept, strict=True)
        self._box_overlaps.append([0 if at is None else iou(box, actual.boxes[[at]]).item() for box, at in matched])
        pose = self._add_poses("agreed", shown, actual, kept)
        masks = self._add_masks(want, got, shown, actual, kept)

        self._classes = None if expected.by_class is None else expected.by_class.shape[1]
        if self.decoder.placed and (rows := truth.objects(self.decoder.keypoints)) is not None:
            if self._classes and (label := int(rows[:, 0].max(initial=0))) >= self._classes:
                raise Mistake(
                    f"a label names the class {label}, but the model's classes are 0 to {self._classes - 1}.\n"
                    "Fix: number the labels from 0, in the model's class order, and check that they and [preprocess] "
                    "are for this model"
                )
            points = rows[:, 5:].reshape(len(rows), self.decoder.keypoints, 3)
            labelled = Detections(rows[:, 1:5], np.ones(len(rows)), rows[:, 0].astype(int), points)
            for kind, precision, found in (("source", self._source, source), ("built", self._built, built)):
                precision.add(found, labelled)
                if self.decoder.keypoints:
                    self._add_poses(kind, labelled, found, _partners(labelled, found, _REPORTED))
        return 1 - min(pose, masks, self._shared[-1] / len(partners) if partners else 1)

    def _add_poses(self, kind: str, wanted: Detections, found: Detections, partners: list[int | None]) -> float:
        if wanted.keypoints is None or found.keypoints is None:
            return 1
        matched = (None if partner is None else found.keypoints[partner] for partner in partners)
        objects = zip(wanted.keypoints, matched, wanted.boxes, strict=True)
        return self._similarities.add(kind, [similarity(*each, self._picture) for each in objects])

    def _add_masks(
        self, want: Outputs, got: Outputs, wanted: Detections, found: Detections, partners: list[int | None]
    ) -> float:
        """Compares the masks of the objects that both models find, within the source's boxes."""
        if not (name := self.decoder.prototypes) or wanted.mask_weights is None or found.mask_weights is None:
            return 1
        overlaps: list[float] = []
        for box, weights, partner in zip(wanted.boxes, wanted.mask_weights, partners, strict=True):
            if partner is not None:
                before = _mask(want[name].squeeze(), weights, box)
                after = _mask(got[name].squeeze(), found.mask_weights[partner], box)
                if either := np.count_nonzero(before | after):
                    overlaps.append(float(np.count_nonzero(before & after) / either))
        self._mask_overlaps.append(overlaps)
        return sum(overlaps) / len(overlaps) if overlaps else 1

    def estimates(self) -> Estimates:
        found = self._similarities.estimates()
        if any(self._reported):
            found["detection_agreement"] = grouped_rate(self._shared, self._reported)
        for name, overlaps in (("box_agreement", self._box_overlaps), ("mask_agreement", self._mask_overlaps)):
            if any(overlaps):
                found[name] = ratio(list(map(sum, overlaps)), list(map(len, overlaps))).estimate()
        if self._agreed.objects and self.decoder.placed:
            found["map_agreement"], found["map50_agreement"] = (each.estimate() for each in self._agreed.results())
        if self._built.objects:
            results = zip(("map", "map50"), self._source.results(), self._built.results(), strict=True)
            for name, source, built in results:
                found |= against_labels(name, f"{name}_drop", source, built)
        return found

    def facts(self) -> Facts:
        found: Facts = {"objects": self._agreed.objects, "best_score": self._best_score, "classes": self._classes}
        return found | chance_level("map50", 0) if self._built.objects else found

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        if not self.decoder.placed:
            return {}
        shown = suppress(self.decoder.decode(outputs), _REPORTED)
        rows = zip(shown.classes, shown.scores, np.nan_to_num(shown.boxes).clip(-1, 2), strict=True)
        boxes = [[int(each), *map(float, (score, *box))] for each, score, box in rows]
        return {"boxes": boxes, "keypoints": [] if shown.keypoints is None else places(shown.keypoints)}
