"""Operators that only pick, repeat and move values."""

import math
from itertools import pairwise

import numpy as np

from toolchains.drivers.onnx_to_tflite.translation.call import Call, Translate, require
from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.parts import array, constant, integers, shaped


def identity(call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> Tensor:
    require(not any(call.numbers(training, "training_mode")), "it is in training mode")
    return x


def reshape(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    sizes = [size or x.shape[axis] for axis, size in enumerate(call.numbers(given, "shape"))]
    return call.reshape(x, [x.size // -math.prod(sizes) if size == -1 else size for size in sizes])


def flatten(call: Call, x: Tensor) -> Tensor:
    axis = call.stated("axis", 1)
    return call.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes, like = tuple(call.numbers(given, "axes")), np.broadcast_to(0, x.shape)
    return call.reshape(x, (like.squeeze(axes or None) if call.op == "Squeeze" else np.expand_dims(like, axes)).shape)


def transpose(call: Call, x: Tensor) -> Tensor:
    return call.transpose(x, call.stated("perm") or range(x.rank)[::-1])


def concat(call: Call, *parts: Tensor | None) -> Tensor:
    given = list(filter(None, parts))
    return call.join(given, call.stated("axis") % given[0].rank)


def split(call: Call, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    axis, count = call.stated("axis", 0), len(call.node.output)
    sizes = call.numbers(given, "split") or [math.ceil(x.shape[axis] / count)] * count
    starts = np.minimum(np.cumsum([0, *sizes]), x.shape[axis]).tolist()
    return [call.part(x, axis, start, end - start) for start, end in pairwise(starts)]


def slice_(call: Call, x: Tensor, *given: Tensor | None) -> Tensor:
    starts, ends, axes, steps = map(call.numbers, (*given, *[None] * 4), ("starts", "ends", "axes", "steps"))
    ranges = list(map(range, x.shape))
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        ranges[axis] = ranges[axis][slice(*bounds)]
    return call.pick(x, ranges)


def gather(call: Call, x: Tensor, places: Tensor) -> Tensor:
    axis = call.stated("axis", 0) % x.rank
    return take(call, x, array(places) % x.shape[axis], axis) if places.constant else call.gather(x, places, axis)


def take(call: Call, x: Tensor, places: np.typing.NDArray[np.integer], axis: int) -> Tensor:
    """Places that are evenly spaced need only a slice, which more NPUs have than a GATHER."""
    flat = np.ravel(places).tolist()
    spaced = range(flat[0], flat[-1] + 1, max(1, flat[1] - flat[0]) if len(flat) > 1 else 1)
    if flat != list(spaced):
        return call.gather(x, integers("places", places), axis)
    part = call.pick(x, [spaced if each == axis else range(size) for each, size in enumerate(x.shape)])
    return call.reshape(part, (*x.shape[:axis], *np.shape(places), *x.shape[axis + 1 :]))


def pad(
    call: Call, x: Tensor, given: Tensor | None = None, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    counts, widths, mode = call.numbers(given, "pads"), np.zeros((x.rank, 2), int), call.stated("mode", "constant")
    widths[call.numbers(axes, "axes", range(x.rank))] = np.reshape(counts, (2, -1)).T
    x, ends = call.pad(x, np.minimum(widths, 0).tolist()), np.maximum(widths, 0).tolist()
    if mode == "constant":
        fill = call.numbers(value, "value", 0)
        return call.pad(x, ends, *[constant("value", fill, x.dtype)] * any(fill))
    if mode == "reflect":
        return call.pad(x, ends, op="MIRROR_PAD")
    for axis, (first, last) in enumerate(ends):
        size = x.shape[axis]
        if mode == "edge":
            parts = [call.part(x, axis, 0, 1)] * first, [call.part(x, axis, size - 1, 1)] * last
        else:
            require(max(first, last) <= size, "it wraps around more than once")
            parts = [call.part(x, axis, size - first, first)] * bool(first), [call.part(x, axis, 0, last)] * bool(last)
        x = call.join([*parts[0], x, *parts[1]], axis)
    return x


def repeat(call: Call, x: Tensor, given: Tensor) -> Tensor:
    times = array(given).tolist()
    if call.op == "Expand":
        shape = np.broadcast_shapes(x.shape, tuple(times))
        x = call.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        times = np.floor_divide(shape, x.shape).tolist()
    if set(times) <= {1}:
        return x
    return call.add("TILE", [x, integers("times", times)], shaped(x, np.multiply(x.shape, times).tolist()))


def depth_to_space(call: Call, x: Tensor) -> Tensor:
    block, (batch, channels, height, width) = call.stated("blocksize"), x.shape
    if call.stated("mode") == "CRD":  # TFLite has each block's position before its channel.
        blocks = call.reshape(x, (batch, channels // block**2, block**2, height, width))
        x = call.reshape(call.transpose(blocks, (0, 2, 1, 3, 4)), x.shape)
    result = shaped(x, (batch, height * block, width * block, channels // block**2))
    return call.axis_from_end(call.add("DEPTH_TO_SPACE", [call.axis_to_end(x, 1)], result, block_size=block), 1)


def space_to_depth(call: Call, x: Tensor) -> Tensor:
    require(call.stated("mode") != "CRD", "its mode is CRD")
    block, (batch, channels, height, width) = call.stated("blocksize"), x.shape
    result = shaped(x, (batch, height // block, width // block, channels * block**2))
    return call.axis_from_end(call.add("SPACE_TO_DEPTH", [call.axis_to_end(x, 1)], result, block_size=block), 1)


OPERATORS: dict[str, Translate] = {
    **dict.fromkeys(("Dropout", "Identity"), identity),
    **{"Flatten": flatten, "Reshape": reshape, "Squeeze": squeeze, "Transpose": transpose, "Unsqueeze": squeeze},
    **{
        "Concat": concat,
        "Expand": repeat,
        "Gather": gather,
        "Pad": pad,
        "Slice": slice_,
        "Split": split,
        "Tile": repeat,
    },
    **{"DepthToSpace": depth_to_space, "SpaceToDepth": space_to_depth},
}
