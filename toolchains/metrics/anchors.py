"""Turns a detector's offsets from its anchors into boxes: rows of centre x, centre y, width and height."""

import numpy as np

from toolchains.metrics.intervals import Array
from toolchains.metrics.scorer import Picture

_SSD_VARIANCES = (0.1, 0.2)
_MEDIAPIPE = (((8, 2), (16, 6)), ((8, 2), (16, 2), (32, 6)), ((16, 2), (32, 6)), ((4, 1),))
"""Each of MediaPipe's layouts is a list of grids, and a grid is a stride and the number of anchors in each cell."""
_APART = 1e6


def mediapipe_centres(count: int, picture: Picture) -> Array | None:
    """Gives each anchor's x and y in pixels, if one of MediaPipe's layouts has that many for such a picture."""
    for layout in _MEDIAPIPE:
        grids = [(-(-picture.height // stride), -(-picture.width // stride), each) for stride, each in layout]
        if sum(rows * columns * each for rows, columns, each in grids) == count:
            cells = [
                ((x + 0.5) / columns, (y + 0.5) / rows)
                for rows, columns, each in grids
                for y, x, _ in np.ndindex(rows, columns, each)
            ]
            return np.asarray(np.array(cells) * [picture.width, picture.height])
    return None


def far_apart(count: int) -> Array:
    """Stands in for unknown anchors. A box then overlaps only the other model's box at the same anchor.

    That overlap is the true one, since it depends neither on the anchor's place nor on its size.
    """
    return np.column_stack([_APART * np.arange(count), np.zeros(count), np.ones((count, 2))])


def from_pixels(offsets: Array, anchors: Array) -> Array:
    """MediaPipe gives the centre's distance from the anchor, and the size as it is."""
    return np.concatenate([anchors[:, :2] + offsets[:, :2], offsets[:, 2:4]], 1)


def from_ssd(offsets: Array, anchors: Array) -> Array:
    centres = anchors[:, :2] + offsets[:, :2] * _SSD_VARIANCES[0] * anchors[:, 2:]
    sizes = anchors[:, 2:] * np.exp(np.minimum(offsets[:, 2:4] * _SSD_VARIANCES[1], 10))
    return np.concatenate([centres, sizes], 1)
