"""Computes COCO's object keypoint similarity, and scores models that give one object's keypoints and no box."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import Array, Estimates, against_labels, ratio
from toolchains.metrics.logits import sigmoid
from toolchains.metrics.scorer import Clues, Facts, Picture, Scorer, Truth, chance_level, in_unit_range, sums_to_one
from toolchains.metrics.segmentation import channel_axis

_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_FILLED = 0.53
"""A person covers this share of their box. COCO takes the area from a mask, which a pose model does not give."""
_VISIBLE = 0.3
_SMALLEST_SIDE = 0.1
_KEYPOINT_COUNTS = range(4, 150)


def similarity(wanted: Array, found: Array | None, box: Array, picture: Picture | None) -> float | None:
    """Both poses are rows of x, y and visibility. Returns None if no keypoint of `wanted` is visible."""
    if not (visible := wanted[:, 2] >= _VISIBLE).any():
        return None
    if found is None:
        return 0.0
    size = np.array([picture.width, picture.height] if picture else [1, 1])
    sigmas = _COCO_SIGMAS if len(wanted) == len(_COCO_SIGMAS) else np.full(len(wanted), min(0.1, 1 / len(wanted)))
    distances = np.square((wanted[:, :2] - found[:, :2]) * size).sum(1)
    area = max(_FILLED * float(((box[2:] - box[:2]) * size).prod()), 1e-12)
    return float(np.exp(-distances / (2 * area * np.square(2 * sigmas)))[visible].mean())


def places(keypoints: Array) -> list[list[float]]:
    """Gives the x and y of each visible keypoint."""
    return [[x, y] for x, y, score in keypoints.reshape(-1, 3).tolist() if score >= _VISIBLE]


class Similarities:
    """Sums the keypoint similarities of each sample's objects."""

    def __init__(self) -> None:
        self._sums: dict[str, list[tuple[float, int]]] = {"agreed": [], "source": [], "built": []}

    def add(self, kind: str, found: list[float | None]) -> float:
        """Records one sample's similarities, and returns their mean."""
        known = [each for each in found if each is not None]
        self._sums[kind].append((sum(known), len(known)))
        return sum(known) / len(known) if known else 1

    def estimates(self) -> Estimates:
        means = {
            kind: ratio([total for total, _ in sums], [count for _, count in sums])
            for kind, sums in self._sums.items()
            if any(count for _, count in sums)
        }
        found = {"oks_agreement": means["agreed"].estimate()} if "agreed" in means else {}
        return found | (against_labels("oks", "oks_drop", means["source"], means["built"]) if "built" in means else {})


def recognise(clues: Clues) -> SinglePose | None:
    """Looks for MoveNet's rows of y, x and score, or for a heat map of each keypoint."""
    for name, values in clues.candidates.items():
        rows = values.ndim == 3 and values.shape[2] == 3 and in_unit_range(values)
        if rows and (clues.stated or (clues.picture and values.shape[1] == len(_COCO_SIGMAS))):
            return SinglePose(name, lambda each: each[:, [1, 0, 2]], clues.picture)
        if values.ndim == 4:
            axis, logits = channel_axis(values.shape[1:], clues.picture), bool(values.min() < -1)
            maps = np.moveaxis(values, axis + 1, 1)
            if clues.stated or (clues.picture and _are_heat_maps(sigmoid(maps) if logits else maps)):
                return SinglePose(name, _peaks(axis, logits), clues.picture, logits)
    return None


def _are_heat_maps(maps: Array) -> bool:
    """Many of a pose model's maps show their keypoint, as one small spot. The axes are sample, keypoint, y and x."""
    _, count, height, width = maps.shape
    if count not in _KEYPOINT_COUNTS or min(height, width) < 8 or maps.max() > 1.5 or sums_to_one(maps, 1):
        return False
    flat = maps.reshape(-1, height * width)
    visible = flat[flat.max(1) >= _VISIBLE]
    if 4 * len(visible) < len(flat):
        return False
    rows, columns = np.divmod(np.arange(height * width), width)
    peaks = visible.argmax(1)[:, None]
    far = (np.abs(rows - rows[peaks]) > height / 4) | (np.abs(columns - columns[peaks]) > width / 4)
    bright = visible > visible.max(1, keepdims=True) / 2
    return bool(np.mean((bright & far).any(1)) < 0.3 and bright.mean() < 0.08)


def _peaks(axis: int, logits: bool) -> Callable[[Array], Array]:
    def decode(values: Array) -> Array:
        maps = np.moveaxis(values, axis, 0)
        flat, (height, width) = maps.reshape(len(maps), -1), maps.shape[1:]
        rows, columns = np.divmod(flat.argmax(1), width)
        scores = sigmoid(flat.max(1)) if logits else flat.max(1)
        return np.stack([(columns + 0.5) / width, (rows + 0.5) / height, scores], 1)

    return decode


class SinglePose(Scorer):
    task = "pose"

    def __init__(
        self, output: str, decode: Callable[[Array], Array], picture: Picture | None, logits: bool = False
    ) -> None:
        self.reads: tuple[str, ...] = (output,)
        self.logits = self.reads if logits else ()
        self._decode, self._picture = decode, picture
        self._similarities = Similarities()

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        expected, actual = (self._decode(each[self.reads[0]].squeeze()) for each in (want, got))
        if (objects := truth.objects(len(expected))) is not None:
            for kind, found in (("source", expected), ("built", actual)):
                each = (similarity(row[5:].reshape(-1, 3), found, row[1:5], self._picture) for row in objects)
                # The model may pick any one of several people, so its best match counts.
                self._similarities.add(kind, [max((one for one in each if one is not None), default=None)])
        extent = np.array([0, 0, *np.maximum(np.ptp(expected[:, :2], axis=0), _SMALLEST_SIDE)])
        return 1 - self._similarities.add("agreed", [similarity(expected, actual, extent, self._picture)])

    def estimates(self) -> Estimates:
        return self._similarities.estimates()

    def facts(self) -> Facts:
        return chance_level("oks", 0)

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        return {"keypoints": places(self._decode(outputs[self.reads[0]].squeeze()))}
