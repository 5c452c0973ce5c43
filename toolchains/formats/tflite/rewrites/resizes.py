"""Rewrites of RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR."""

from __future__ import annotations

import numpy as np

from toolchains.formats.tflite.graph import Node
from toolchains.formats.tflite.rewrites.parts import Nodes, Rewrite, alike, changed

_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_LONGEST = 1 << 16


def same_size(node: Node) -> Nodes | None:
    if node.data.shape != node.output.shape or not alike(node.data, node.output):
        return None
    nodes = Nodes()
    nodes.reshape(node.data, node.output.shape, node.output)
    return nodes


def one_pixel(node: Node) -> Nodes | None:
    if node.data.shape[1:3] != (1, 1):
        return None
    nodes = Nodes()
    nodes.add("RESIZE_NEAREST_NEIGHBOR", node.inputs, node.output)
    return nodes


def _sources(before: int, after: int, corners: bool = False, centers: bool = False) -> list[int]:
    """Gives the input index of each output index.

    It computes in float32, as the kernel does, because rounding shows even for a whole factor such as 41.
    """
    spans = (before - 1, after - 1) if corners and after > 1 else (before, after)
    places = (np.arange(after, dtype=np.float32) + np.float32(centers / 2)) * (
        np.float32(spans[0]) / np.float32(spans[1])
    )
    nearest = np.floor(places.astype(np.float64) + corners / 2)
    return [int(index) for index in np.minimum(nearest, before - 1)]


def _fixed_point_sources(before: int, after: int) -> list[int]:
    """Gives the input indices that the optimized uint8 kernel picks. That kernel runs when neither flag is set."""
    return [min(index * ((before << 16) // after + 1) >> 16, before - 1) for index in range(after)]


def clear_flags(node: Node) -> list[Node] | None:
    if not (node.option("align_corners") or node.option("half_pixel_centers")):
        return None
    return [changed(node, align_corners=False, half_pixel_centers=False)]


def same_pixels(node: Node) -> list[Node] | None:
    for before, after in zip(node.data.shape[1:3], node.output.shape[1:3], strict=True):
        if not 0 < after <= _LONGEST:
            return None
        wanted = _sources(before, after, node.option("align_corners"), node.option("half_pixel_centers"))
        if wanted != _sources(before, after) or (
            node.data.dtype == "uint8" and wanted != _fixed_point_sources(before, after)
        ):
            return None
    return clear_flags(node)


REWRITES = (
    Rewrite("same-size", _RESIZES, same_size, "removed, as the size does not change"),
    Rewrite("one-pixel", _RESIZES[:1], one_pixel, "made RESIZE_NEAREST_NEIGHBOR, as there is one pixel to repeat"),
    Rewrite("nearest-flags", _RESIZES[1:], same_pixels, "flags cleared, as the same pixels are picked without them"),
    Rewrite("resize-flags", _RESIZES, clear_flags, "flags cleared, which moves the sample points", exact=False),
)
