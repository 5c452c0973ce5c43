"""Convolutions and pools. TFLite's have two axes and the channels last, and the others are made of those."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolchains.drivers.onnx_to_tflite.translation.call import Call, Translate, require
from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.layers import zero_bias
from toolchains.formats.tflite.rewrites.parts import array, constant, holding, integers, shaped
from toolchains.formats.tflite.schema import SAME, VALID


class Window(NamedTuple):
    """How a kernel moves along one axis."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        return (self.before + self.size + self.after - self.reach) // self.stride + 1

    @property
    def spread(self) -> int:
        """The size of a transposed convolution's result, off whose ends the padding is cut."""
        return (self.size - 1) * self.stride + self.reach - self.before - self.after

    @property
    def same_padding(self) -> int:
        """What SAME adds to both ends together. In TFLite, the smaller half goes before."""
        return (self.size - 1) // self.stride * self.stride + self.reach - self.size

    @property
    def is_same(self) -> bool:
        whole = self.reach >= self.stride  # Some releases of XNNPACK go wrong otherwise.
        return whole and self.steps == math.ceil(self.size / self.stride) and self.before == self.same_padding // 2


def _pads_itself(windows: Sequence[Window]) -> bool:
    return all(each.is_same for each in windows) and any(each.before or each.after for each in windows)


def _windows(call: Call, x: Tensor, kernel: Sequence[int]) -> list[Window]:
    count, automatic = len(kernel), call.stated("auto_pad", "NOTSET")
    require(0 < count <= 3, "it has more than three axes")
    spacing = (call.stated(name) or [1] * count for name in ("strides", "dilations"))
    pads = call.stated("pads") or [0] * 2 * count
    windows = list(map(Window, x.shape[2:], kernel, *spacing, pads[:count], pads[count:]))
    for axis, each in enumerate(windows):
        if automatic.startswith("SAME"):
            more = (call.stated("output_padding") or [0] * count)[axis]
            total = max(0, each.reach + more - each.stride) if call.op == "ConvTranspose" else each.same_padding
            before = int((total + (automatic == "SAME_LOWER")) / 2)  # ONNX Runtime cuts off for a negative total.
            windows[axis] = each._replace(before=before, after=total - before)
    return windows


def _as_picture(call: Call, x: Tensor) -> Tensor:
    """A tensor with one axis besides its channels becomes a picture of one row."""
    moved = call.axis_to_end(x, 1)
    return call.reshape(moved, (moved.shape[0], *(1, *moved.shape[1:])[-3:]))


def _from_picture(call: Call, picture: Tensor, rank: int) -> Tensor:
    return call.axis_from_end(call.reshape(picture, (picture.shape[0], *picture.shape[5 - rank :])), 1)


def _padded(call: Call, picture: Tensor, windows: Sequence[Window], *value: Tensor) -> Tensor:
    return call.pad(picture, [(0, 0), *((each.before, each.after) for each in windows), (0, 0)], *value)


def _sliding(
    call: Call, op: str, inputs: Sequence[Tensor], windows: Sequence[Window], channels: int, same: bool
) -> Tensor:
    (down, across), picture = windows, inputs[0]
    options = {
        **{"padding": SAME if same else VALID, "depth_multiplier": channels // picture.shape[3]},
        **{"stride_h": down.stride, "dilation_h_factor": down.dilation, "filter_height": down.kernel},
        **{"stride_w": across.stride, "dilation_w_factor": across.dilation, "filter_width": across.kernel},
    }
    return call.add(op, inputs, shaped(picture, (picture.shape[0], down.steps, across.steps, channels)), **options)


def _convolved(call: Call, picture: Tensor, weights: Tensor, bias: Tensor, windows: Sequence[Window]) -> Tensor:
    """`weights` are [outputs, height, width, inputs of a group]."""
    same, depthwise = _pads_itself(windows), weights.shape[3] == 1 < picture.shape[3]
    inputs = [picture if same else _padded(call, picture, windows), weights, bias]
    if depthwise:
        inputs[1] = call.transpose(weights, (3, 1, 2, 0))
    return _sliding(call, "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", inputs, windows, weights.shape[0], same)


def convolution(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    windows, bias = _windows(call, x, weights.shape[2:]), bias or zero_bias(x, weights, weights.shape[0])
    if x.rank == 5:
        return call.axis_from_end(_convolved_in_3d(call, call.axis_to_end(x, 1), weights, bias, windows), 1)
    result = _convolved(call, _as_picture(call, x), _as_picture(call, weights), bias, [Window(), *windows][-2:])
    return _from_picture(call, result, x.rank)


def _convolved_in_3d(call: Call, x: Tensor, weights: Tensor, bias: Tensor, windows: Sequence[Window]) -> Tensor:
    """No NPU has CONV_3D, and it has no integer kernel.

    So the frames that the kernel spans become channels, and the results' frames lie below each other in one picture.
    """
    (batch, frames, height, width, channels), (time, down, across) = x.shape, windows
    outputs, depth = weights.shape[:2]
    rows = math.ceil((down.before + height + down.after) / down.stride) * down.stride
    ends = [(0, 0), (time.before, time.after), (down.before, rows - height - down.before), (0, 0)]
    x = call.pad(call.reshape(x, (batch, frames, height, width * channels)), ends)
    x = call.reshape(x, (batch, x.shape[1], rows * width * channels // depth, depth))
    firsts = range(0, time.reach, time.dilation)
    spans = (range(first, x.shape[1], time.stride)[: time.steps] for first in firsts)
    stacked = call.join([call.pick(x, [range(batch), span, *map(range, x.shape[2:])]) for span in spans], 3)
    tall = call.reshape(stacked, (batch, time.steps * rows, width, time.kernel * channels))
    moved = call.transpose(weights, (0, 3, 4, 2, 1))
    kernel = call.reshape(moved, (outputs, down.kernel, across.kernel, time.kernel * depth))
    whole = down._replace(size=tall.shape[1], before=0, after=max(0, down.reach - down.stride))
    result = _convolved(call, tall, kernel, bias, [whole, across])
    result = call.reshape(result, (batch, time.steps, rows // down.stride, across.steps * outputs))
    return call.reshape(call.part(result, 2, 0, down.steps), (batch, time.steps, down.steps, across.steps, outputs))


def transposed_convolution(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    require(x.rank <= 4 and not call.stated("output_shape"), "it has three axes, or states its output's shape")
    stated = zip(_windows(call, x, weights.shape[2:]), call.stated("output_padding") or [0, 0], strict=False)
    down, across = windows = [Window(), *(each._replace(after=each.after - more) for each, more in stated)][-2:]
    wanted = [each.spread for each in windows]
    # Zeros at a kernel's end make SAME cut off what the source does, or make VALID reach far enough.
    same = all(each.spread == each.size * each.stride and each.after <= each.before + 1 for each in windows)
    kernel = [each.reach + max(0, each.before * same - each.after) for each in windows]
    full = [
        each.spread if same else (each.size - 1) * each.stride + size
        for each, size in zip(windows, kernel, strict=True)
    ]
    dense = holding(weights, _one_kernel(array(_as_picture(call, weights)), call.stated("group", 1), windows, kernel))
    result = shaped(x, (x.shape[0], *full, dense.shape[0]))
    inputs = [integers("shape", result.shape), dense, _as_picture(call, x), *filter(None, [bias])]
    call.add(
        "TRANSPOSE_CONV", inputs, result, padding=SAME if same else VALID, stride_h=down.stride, stride_w=across.stride
    )
    if not same:
        result = call.cut(result, (0, down.before, across.before, 0), (x.shape[0], *wanted, dense.shape[0]))
    return _from_picture(call, result, x.rank)


def _one_kernel(weights: NDArray[Any], groups: int, windows: Sequence[Window], sizes: Sequence[int]) -> NDArray[Any]:
    """TRANSPOSE_CONV lacks groups and dilation, so zeros stand in. `weights` are [inputs, height, width, outputs]."""
    (inputs, *_, width), spans = weights.shape, [slice(0, each.reach, each.dilation) for each in windows]
    dense, depth = np.zeros((width * groups, *sizes, inputs), weights.dtype), inputs // groups
    for group in range(groups):
        own = slice(group * depth, (group + 1) * depth)
        dense[group * width : (group + 1) * width, spans[0], spans[1], own] = weights[own].transpose(3, 1, 2, 0)
    return dense


def pool(call: Call, x: Tensor) -> Tensor:
    windows = _windows(call, x, call.stated("kernel_shape"))
    require(all(each.dilation == 1 for each in windows), "it is dilated")
    if x.rank < 5:
        return _from_picture(call, _pooled(call, _as_picture(call, x), [Window(), *windows][-2:]), x.rank)
    x = call.axis_to_end(x, 1)
    for axis, window in enumerate(windows, 1):  # One axis after the other gives the same.
        if window != Window(window.size):
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            rows = call.reshape(x, (1, math.prod(before), window.size, math.prod(after)))
            result = _pooled(call, rows, [Window(rows.shape[1]), window])
            x = call.reshape(result, (*before, result.shape[2], *after))
    return call.axis_from_end(x, 1)


def _pooled(call: Call, picture: Tensor, stated: Sequence[Window]) -> Tensor:
    windows = [_rounded_up(each) if call.stated("ceil_mode") else each for each in stated]
    counts_padding = call.stated("count_include_pad") and any(each.before or each.after for each in stated)
    same = _pads_itself(windows) and not counts_padding
    if call.op == "MaxPool":
        given = picture if same else _padded(call, picture, windows, constant("lowest", [np.finfo(np.float32).min]))
        return _sliding(call, "MAX_POOL_2D", [given], windows, picture.shape[3], same)
    given = picture if same else _padded(call, picture, windows)
    result = _sliding(call, "AVERAGE_POOL_2D", [given], windows, picture.shape[3], same)
    # TFLite has divided by the whole kernel, where the source divides by the part of it that counts.
    gains = []
    for window, own in zip(windows, stated, strict=True):
        starts = np.arange(window.steps) * window.stride - window.before
        first, last = (-own.before, own.size + own.after) if counts_padding else (0, own.size)
        gains.append(window.kernel / (np.minimum(starts + window.kernel, last) - np.maximum(starts, first)))
    gain = np.outer(*gains)[None, :, :, None]
    return result if same or (gain == 1).all() else call.compute("MUL", result, gain)


def _rounded_up(window: Window) -> Window:
    """Adds a last step that reaches past the end, unless it would start in the padding."""
    start, padded = window.steps * window.stride, window.before + window.size + window.after
    if start - window.stride + window.reach == padded or start >= window.before + window.size:
        return window
    return window._replace(after=window.after + start + window.reach - padded)


OPERATORS: dict[str, Translate] = {
    **{"Conv": convolution, "ConvTranspose": transposed_convolution},
    **{"AveragePool": pool, "MaxPool": pool},
}
