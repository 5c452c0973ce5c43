"""Models' outputs made to order, and their measurement without a model."""

import json

import numpy as np

from toolchains.metrics.compare import compare
from toolchains.metrics.scorer import Clues, Picture
from toolchains.samples.truth import Labels

PICTURE = Picture(64, 64, channels_first=True)
CELLS = 8 * 8 + 4 * 4 + 2 * 2


def quantized(values, low=None, high=None):
    """As int8 leaves them, with the tensor that holds them."""
    low, high = min(0, values.min()) if low is None else low, max(0, values.max()) if high is None else high
    scale = float(high - low) / 255
    zero = round(-128 - float(low) / scale)
    steps = np.clip(np.rint(values / scale) + zero, -128, 127)
    return ((steps - zero) * scale).astype(np.float32), {"dtype": "int8", "scale": scale, "zero_point": zero}


def measure(source, built=None, labels=None, task=None, tensors=(), assembly=(), picture=PICTURE, **reading):
    """`source` and `built` have each output's samples by name, or are those of the only output, "y"."""
    built = source if built is None else built
    source, built = (each if isinstance(each, dict) else {"y": np.asarray(each)} for each in (source, built))
    described = [{"name": name, "dtype": "float32", "scale": None, **dict(tensors).get(name, {})} for name in source]
    labels = labels or [None] * len(next(iter(source.values())))
    truths = [each if isinstance(each, Labels) else Labels(each) for each in labels]
    known = Clues({}, picture, any(each.number is not None for each in truths), **reading)

    def pairs():
        return zip(*(zip(*each.values(), strict=True) for each in (source, built)), strict=True)

    found = compare(described, pairs, truths, task, known, assembly, quantized=bool(tensors))
    return json.loads(json.dumps(found, allow_nan=False))


def yolo_head(*pictures, classes=3, keypoints=0, rest=1e-4):
    """A picture is a list of objects: class, score, centre x, centre y, width, height, then keypoints, in pixels."""
    random = np.random.default_rng(0)
    head = random.uniform(8, 56, (len(pictures), 1, 4 + classes + 3 * keypoints, CELLS)).astype(np.float32)
    head[:, :, 4 : 4 + classes] *= rest / 56
    head[:, :, 4 + classes + 2 :: 3] = 0.9
    for cells, objects in zip(head[:, 0], pictures, strict=True):
        for cell, (category, score, *place) in enumerate(objects):
            cells[:4, cell], cells[4 + category, cell] = place[:4], score
            cells[4 + classes : classes + len(place), cell] = place[4:]
    return head
