"""Rewrites of operators that move, repeat or resize values."""

import math
from types import EllipsisType

import numpy as np

from toolchains.formats.tflite.graph import Node, Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, Rewrite, alike, array, changed, holding, only, reshaped

_MOST_COPIES = 16
_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_LONGEST = 1 << 16


def pack(node: Node) -> Nodes | None:
    if not all(alike(tensor, node.output) for tensor in node.inputs):
        return None
    nodes, axis, shape = Nodes(), node.option("axis") % node.output.rank, list(node.output.shape)
    shape[axis] = 1
    nodes.join([nodes.reshape(tensor, shape) for tensor in node.inputs], axis, node.output)
    return nodes


def split(node: Node) -> Nodes | None:
    if not all(alike(tensor, node.data) for tensor in node.outputs):
        return None
    nodes, start = Nodes(), 0
    if node.op == "UNPACK":
        for index, output in enumerate(node.outputs):
            nodes.reshape(nodes.part(node.data, node.option("axis"), index, 1), output.shape, output)
        return nodes
    (axis,) = node.input(0 if node.op == "SPLIT" else 2).values
    for output in node.outputs:
        nodes.part(node.data, axis, start, output.shape[axis], output)
        start += output.shape[axis]
    return nodes if all(output.size for output in node.outputs) else None


def subscript(node: Node) -> list[slice | int | EllipsisType | None]:
    """Gives a STRIDED_SLICE's bounds as NumPy would write them."""
    parts: list[slice | int | EllipsisType | None] = []
    for position, (begin, end, stride) in enumerate(zip(*(each.values for each in node.inputs[1:]), strict=True)):
        masks = {name.removesuffix("_mask") for name, mask in node.options.items() if mask >> position & 1}
        if "ellipsis" in masks or "new_axis" in masks:
            parts.append(... if "ellipsis" in masks else None)
        elif "shrink_axis" in masks:
            parts.append(0 if "begin" in masks else begin)
        else:
            parts.append(slice(None if "begin" in masks else begin, None if "end" in masks else end, stride))
    if not parts or node.option("offset"):
        raise ValueError("its bounds are not plain constants")
    return parts


def strided_slice(node: Node) -> Nodes | None:
    parts = [part for part in subscript(node) if part is not None]
    at = parts.index(...) if ... in parts else len(parts)
    named = [part for part in parts if isinstance(part, slice | int)]
    named[at:at] = [slice(None)] * (node.data.rank - len(named))
    spans = [
        range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        for size, part in zip(node.data.shape, named, strict=True)
    ]
    if not alike(node.data, node.output) or not all(span and span.step == 1 for span in spans):
        return None
    nodes, size = Nodes(), tuple(map(len, spans))
    begin = [span.start for span in spans]
    piece = nodes.cut(node.data, begin, size, node.output if size == node.output.shape else None)
    if piece is not node.output:
        nodes.reshape(piece, node.output.shape, node.output)
    return nodes


def tile(node: Node) -> Nodes | None:
    """Repeats one axis at a time, as the columns of a matrix, so that the number of axes is no obstacle."""
    times = node.input(1).values
    if len(times) != node.data.rank or not all(0 < each <= _MOST_COPIES for each in times):
        return None
    nodes, result = Nodes(), node.data
    for axis in reversed(range(node.data.rank)):
        if times[axis] > 1:
            rows = math.prod(node.data.shape[:axis])
            result = nodes.join([nodes.reshape(result, (rows, result.size // rows))] * times[axis], 1)
    nodes.reshape(result, node.output.shape, node.output)
    return nodes if alike(node.data, node.output) else None


def blocks_to_space(nodes: Nodes, tensor: Tensor, down: int, across: int, into: Tensor | None = None) -> Tensor:
    """Spreads each pixel's channels over a block. A row of blocks is that row of each block, side by side."""
    (batch, height, width, depth), line = tensor.shape, tensor.shape[3] // down
    lines = nodes.join([nodes.part(tensor, 3, row * line, line) for row in range(down)], 2)
    return nodes.reshape(lines, (batch, height * down, width * across, depth // (down * across)), into)


def blocks(node: Node) -> Nodes | None:
    nodes, block, (batch, height, width, depth) = Nodes(), node.option("block_size"), node.output.shape
    if node.op == "DEPTH_TO_SPACE":
        blocks_to_space(nodes, node.data, block, block, node.output)
    else:
        lines = nodes.reshape(node.data, (batch, height, block * width, depth // block))
        nodes.join([nodes.part(lines, 2, row * width, width) for row in range(block)], 3, node.output)
    return nodes if alike(node.data, node.output) else None


def padding_as_constants(node: Node) -> Nodes | None:
    nodes, result, value = Nodes(), node.data, node.input(2)
    for axis, ends in enumerate(array(node.input(1)).tolist()):
        shapes = [(*result.shape[:axis], count, *result.shape[axis + 1 :]) for count in ends]
        before, after = (
            [holding(value, np.full(each, array(value).item(), value.dtype))] * bool(each[axis]) for each in shapes
        )
        result = nodes.join([*before, result, *after], axis)
    nodes.reshape(result, node.output.shape, node.output)
    return nodes if alike(node.data, node.output) and alike(node.data, value) else None


def as_reshape(node: Node) -> Nodes | None:
    if node.op == "RESHAPE" and len(node.inputs) > 1:
        return None
    return reshaped(node.data, node.output)


REWRITES = (
    Rewrite("pack", ("PACK",), pack, "made RESHAPE and CONCATENATION"),
    Rewrite("split", ("SPLIT", "SPLIT_V", "UNPACK"), split, "made a SLICE for each output"),
    Rewrite("strided-slice", ("STRIDED_SLICE",), strided_slice, "made SLICE and RESHAPE"),
    Rewrite("blocks", ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), blocks, "made SLICE, CONCATENATION and RESHAPE"),
    Rewrite("padding", ("PADV2",), padding_as_constants, "made a CONCATENATION with constants"),
    Rewrite("tile", ("TILE",), tile, "made a CONCATENATION of copies"),
    Rewrite("reshape", ("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), as_reshape, "made a RESHAPE with a constant shape"),
)


def same_size(node: Node) -> Nodes | None:
    if node.data.shape != node.output.shape or not alike(node.data, node.output):
        return None
    return reshaped(node.data, node.output)


def one_pixel(node: Node) -> Nodes | None:
    if node.data.shape[1:3] != (1, 1):
        return None
    return only("RESIZE_NEAREST_NEIGHBOR", node.inputs, node.output)


def nearest_sources(before: int, after: int, corners: bool = False, centers: bool = False) -> list[int]:
    """Gives the input index of each output index.

    It computes in float32, as the kernel does, because rounding shows even for a whole factor such as 41.
    """
    spans = (before - 1, after - 1) if corners and after > 1 else (before, after)
    stride = np.float32(spans[0]) / np.float32(spans[1])
    places = (np.arange(after, dtype=np.float32) + np.float32(centers / 2)) * stride
    nearest = np.floor(places.astype(np.float64) + corners / 2)
    return [int(index) for index in np.minimum(nearest, before - 1)]


def _fixed_point_sources(before: int, after: int) -> list[int]:
    """Gives the input indices that the optimized uint8 kernel picks. That kernel runs when neither flag is set."""
    return [min(index * ((before << 16) // after + 1) >> 16, before - 1) for index in range(after)]


def repeated_pixels(node: Node) -> Nodes | None:
    """Enlarges by whole factors. Each pixel is repeated along the channels, and then each row along the width."""
    (batch, height, width, depth), flags = (
        node.data.shape,
        (node.option("align_corners"), node.option("half_pixel_centers")),
    )
    down, across = factors = node.output.shape[1] // height, node.output.shape[2] // width
    for before, after, times in zip((height, width), node.output.shape[1:3], factors, strict=True):
        if (
            not 0 < times <= _MOST_COPIES
            or nearest_sources(before, after, *flags) != np.repeat(range(before), times).tolist()
        ):
            return None
    nodes = Nodes()
    wide = nodes.reshape(nodes.join([node.data] * across, 3), (batch, height, width * across, depth))
    nodes.reshape(nodes.join([wide] * down, 2), node.output.shape, node.output)
    return nodes if alike(node.data, node.output) and node.data.dtype != "uint8" else None


def clear_flags(node: Node) -> list[Node] | None:
    if not (node.option("align_corners") or node.option("half_pixel_centers")):
        return None
    return [changed(node, align_corners=False, half_pixel_centers=False)]


def same_pixels(node: Node) -> list[Node] | None:
    for before, after in zip(node.data.shape[1:3], node.output.shape[1:3], strict=True):
        if not 0 < after <= _LONGEST:
            return None
        wanted = nearest_sources(before, after, node.option("align_corners"), node.option("half_pixel_centers"))
        fast_kernel_differs = node.data.dtype == "uint8" and wanted != _fixed_point_sources(before, after)
        if wanted != nearest_sources(before, after) or fast_kernel_differs:
            return None
    return clear_flags(node)


RESIZE_REWRITES = (
    Rewrite("same-size", _RESIZES, same_size, "removed, as the size does not change"),
    Rewrite("one-pixel", _RESIZES[:1], one_pixel, "made RESIZE_NEAREST_NEIGHBOR, as there is one pixel to repeat"),
    Rewrite("nearest-flags", _RESIZES[1:], same_pixels, "flags cleared, as the same pixels are picked without them"),
    Rewrite("resize-flags", _RESIZES, clear_flags, "flags cleared, which moves the sample points", exact=False),
)
