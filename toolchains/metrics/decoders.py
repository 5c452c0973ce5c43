"""Recognises how a detector lays out its outputs, and turns them into boxes in shares of the picture's size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.boxes import Detections, corners
from toolchains.metrics.intervals import Array
from toolchains.metrics.scorer import Glimpse, in_unit_range, sums_to_one, whole

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_COCO_KEYPOINTS = 17
_PIXELS = 4
"""Coordinates that reach this are pixels."""
_SSD_VARIANCES = (0.1, 0.2)


@dataclass(frozen=True)
class Decoder:
    decode: Callable[[Outputs], Detections]
    reads: tuple[str, ...]
    """The one with the scores first."""
    score_rows: tuple[int, int, int] | None = None
    """If that holds more than scores: the axis, counted without those of size 1, and their first and last row."""
    keypoints: int = 0
    ranked: bool = False
    """The model sorts its detections, so a row means something else from one model to the other."""


def _unit(glimpse: Glimpse, coordinates: Array) -> Array:
    """What to divide x and y by."""
    picture = glimpse.picture
    return np.array([picture.width, picture.height] if picture and coordinates.max() > _PIXELS else [1, 1], float)


def _dense(boxes: Array, scores: Array, keypoints: Array | None = None) -> Detections:
    return Detections(boxes, scores.max(1), scores.argmax(1), keypoints, scores)


def _cells(glimpse: Glimpse) -> set[int]:
    """How many a YOLO head has for this picture, with each usual set of strides."""
    height, width, _ = glimpse.picture or (0, 0, False)
    return {sum(-(-height // stride) * -(-width // stride) for stride in strides) for strides in _STRIDES}


def _keypoint_count(glimpse: Glimpse, rows: Array) -> int:
    """`rows` has a head's values along its last axis. Only a head of one class tells."""
    count, spare = divmod(rows.shape[-1] - 5, 3)
    if glimpse.keypoints or spare or not count:
        return glimpse.keypoints or 0
    points = rows[..., 5:].reshape(-1, count, 3)
    in_pixels = points[..., :2].max(0).min() > _PIXELS
    # Class scores are mostly near 0, and coordinates are not.
    return count if in_pixels or (count == _COCO_KEYPOINTS and points[..., :2].mean() > 0.2) else 0


def _yolo(glimpse: Glimpse) -> Decoder | None:
    """Rows of a centred box, in YOLOv5 an objectness, class scores, and then keypoints or the weights of masks."""
    heads = [(name, values) for name, values in glimpse.candidates.items() if values.ndim == 3]
    if len(heads) != 1:
        return None
    name, values = heads[0]
    cells = _cells(glimpse)
    grids = [axis for axis in (1, 0) if values.shape[axis + 1] in cells or values.shape[axis + 1] / 3 in cells]
    along = grids[0] if grids else int(values.shape[2] >= values.shape[1])
    rows = values.swapaxes(1, 2) if along else values
    objectness = glimpse.decoder == "yolov5" if glimpse.decoder else bool(grids) and rows.shape[1] not in cells
    prototypes = [min(each.shape[1:]) for each in glimpse.outputs.values() if each.ndim == 4]
    keypoints = 0 if objectness or prototypes or rows.shape[2] < 5 else _keypoint_count(glimpse, rows)
    end = rows.shape[2] - 3 * keypoints - sum(prototypes[:1])
    if end < 5 + objectness or not in_unit_range(rows[..., 4:end]):
        return None
    boxes = rows[..., :4]
    in_pixels = glimpse.picture and boxes.max((0, 1)).min() > _PIXELS
    if not glimpse.stated and not ((grids or in_pixels) and np.mean(boxes >= 0) > 0.98):
        return None
    unit = np.tile(_unit(glimpse, boxes), 2)
    point_unit = np.append(_unit(glimpse, rows[..., end:]), 1) if keypoints else None

    def decode(outputs: Outputs) -> Detections:
        head = outputs[name].squeeze().T if along else outputs[name].squeeze()
        scores = head[:, 5:end] * head[:, 4:5] if objectness else head[:, 4:end]
        points = None if point_unit is None else head[:, end:].reshape(-1, keypoints, 3) / point_unit
        return _dense(corners(head[:, :4] / unit), scores, points)

    return Decoder(decode, (name,), (1 - along, 4, end - 1), keypoints)


def _are_corners(boxes: Array) -> bool:
    return bool(np.mean(boxes[..., 2:] >= boxes[..., :2]) > 0.98)


def _probabilities(logits: Array, softmax: bool) -> Array:
    if not softmax:
        return np.asarray((1 + np.tanh(logits / 2)) / 2)
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _ssd(glimpse: Glimpse) -> Decoder | None:
    """One output of boxes, or of offsets from anchors, and one of class scores."""
    if len(glimpse.outputs) != 2 or any(each.ndim not in (2, 3) for each in glimpse.outputs.values()):
        return None
    count = max(max(each.shape[1:]) for each in glimpse.outputs.values())
    if any(count not in each.shape[1:] for each in glimpse.outputs.values()):
        return None

    def table(values: Array) -> Array:
        values = values.squeeze()
        return (values if len(values) == count else values.T).reshape(count, -1)

    tables = {name: np.stack(list(map(table, values))) for name, values in glimpse.outputs.items()}
    # With four classes, both are four wide.
    at, of = sorted(
        tables,
        key=lambda name: (
            tables[name].shape[2] != 4,
            name == glimpse.output,
            sums_to_one(tables[name]),
            tables[name].mean() < 0.2,
        ),
    )
    boxes, scores, anchors = tables[at], tables[of], glimpse.anchors
    logits, cornered = not in_unit_range(scores), _are_corners(boxes) if boxes.shape[2] == 4 else False
    placed = anchors.shape == (count, 4) if anchors is not None else cornered or np.mean(boxes >= 0) > 0.98
    if boxes.shape[2] != 4 or not placed or (not glimpse.stated and (logits or not glimpse.picture)):
        return None
    # Where the first class wins nearly everywhere, it is the background.
    background = scores.shape[2] > 1 and (sums_to_one(scores) or (logits and np.mean(scores.argmax(2) == 0) > 0.9))
    unit = np.tile(_unit(glimpse, boxes if anchors is None else anchors), 2)

    def decode(outputs: Outputs) -> Detections:
        found, scored = table(outputs[at]).astype(float), table(outputs[of])
        if anchors is not None:
            centres = anchors[:, :2] + found[:, :2] * _SSD_VARIANCES[0] * anchors[:, 2:]
            sizes = anchors[:, 2:] * np.exp(np.minimum(found[:, 2:] * _SSD_VARIANCES[1], 20))
            found = np.concatenate([centres, sizes], 1)
        found = found if cornered and anchors is None else corners(found)
        scored = _probabilities(scored, bool(background)) if logits else scored
        return _dense(found / unit, scored[:, int(background) :])

    return Decoder(decode, (of, at))


def _postprocessed(glimpse: Glimpse) -> Decoder | None:
    """TensorFlow's: boxes as top, left, bottom and right; classes; scores; and how many of them count."""
    by_rank = {rank: [name for name, each in glimpse.outputs.items() if each.ndim == rank] for rank in (1, 2, 3)}
    if [len(names) for names in by_rank.values()] != [1, 2, 1] or len(glimpse.outputs) != 4:
        return None
    (counted,), vectors, (at,) = by_rank.values()
    of, kinds = sorted(
        vectors, key=lambda name: (not in_unit_range(glimpse.outputs[name]), whole(glimpse.outputs[name]))
    )
    boxes, scores, classes = (glimpse.outputs[name] for name in (at, of, kinds))
    if not (boxes.shape == (*scores.shape, 4) == (*classes.shape, 4) and in_unit_range(scores) and whole(classes)):
        return None
    unit = np.tile(_unit(glimpse, boxes), 2)

    def decode(outputs: Outputs) -> Detections:
        found = outputs[at].reshape(-1, 4)[:, [1, 0, 3, 2]] / unit
        every = Detections(found, outputs[of].ravel(), np.rint(outputs[kinds].ravel()).astype(int))
        return every[np.arange(len(every)) < np.rint(outputs[counted].item())]

    return Decoder(decode, (of, at, kinds, counted), ranked=True)


def _end_to_end(glimpse: Glimpse) -> Decoder | None:
    """Rows of left, top, right, bottom, score and class, as YOLOv10 gives."""
    name, rows = next(iter(glimpse.candidates.items()))
    if len(glimpse.candidates) != 1 or rows.ndim != 3 or rows.shape[2] != 6:
        return None
    if not (in_unit_range(rows[..., 4]) and whole(rows[..., 5]) and _are_corners(rows[..., :4])):
        return None
    unit = np.tile(_unit(glimpse, rows[..., :4]), 2)

    def decode(outputs: Outputs) -> Detections:
        found = outputs[name].reshape(-1, 6)
        return Detections(found[:, :4] / unit, found[:, 4], np.rint(found[:, 5]).astype(int))

    return Decoder(decode, (name,), (1, 4, 4), ranked=True)


_DECODERS = {"postprocessed": _postprocessed, "end-to-end": _end_to_end, "ssd": _ssd, "yolo": _yolo, "yolov5": _yolo}


def recognise(glimpse: Glimpse) -> Decoder | None:
    tried = [_DECODERS[glimpse.decoder]] if glimpse.decoder else dict.fromkeys(_DECODERS.values())
    return next(filter(None, (each(glimpse) for each in tried)), None)
