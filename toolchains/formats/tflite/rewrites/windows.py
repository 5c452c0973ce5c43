"""Rewrites of convolutions, pools and reductions whose strides or axes an NPU lacks. Each keeps the sums and scales."""

import math
from dataclasses import replace

import numpy as np

from toolchains.formats.tflite.graph import Node, Tensor
from toolchains.formats.tflite.rewrites.data_movement import blocks_to_space
from toolchains.formats.tflite.rewrites.layers import bias_of, zero_bias
from toolchains.formats.tflite.rewrites.parts import Nodes, alike, array, changed, holding, shaped
from toolchains.formats.tflite.schema import SAME, VALID

_UNIT_STRIDES = {"padding": VALID, "stride_h": 1, "stride_w": 1}


def strides(node: Node) -> tuple[int, int]:
    return node.option("stride_h"), node.option("stride_w")


def _before(node: Node, small: Tensor, large: Tensor) -> list[int]:
    """Gives the padding before the height and before the width of the `large` side of a convolution."""
    sizes = zip(small.shape[1:3], strides(node), node.input(1).shape[1:3], large.shape[1:3], strict=True)
    totals = ((steps - 1) * stride + kernel - size for steps, stride, kernel, size in sizes)
    return [max(total, 0) // 2 * (node.option("padding") == SAME) for total in totals]


def _in_blocks(weights: Tensor, block: tuple[int, int]) -> np.typing.NDArray[np.generic]:
    """Fills the kernel up to whole blocks: [outputs, blocks down, their rows, blocks across, their columns, inputs]."""
    outputs, height, width, inputs = weights.shape
    ends = [(0, 0), (0, -height % block[0]), (0, -width % block[1]), (0, 0)]
    filled = np.pad(array(weights), ends, constant_values=weights.zero_point or 0)
    return filled.reshape(outputs, -1, block[0], filled.shape[2] // block[1], block[1], inputs)


def unit_strides(node: Node) -> Nodes | None:
    """The pixels that a stride spans become channels."""
    if node.grouped or max(node.option("dilation_h_factor"), node.option("dilation_w_factor")) > 1:
        return None
    (down, across), (batch, height, width, depth) = strides(node), node.data.shape
    nodes, blocks = Nodes(), _in_blocks(node.input(1), (down, across))
    rows, columns = node.output.shape[1] + blocks.shape[1] - 1, node.output.shape[2] + blocks.shape[3] - 1
    top, left = _before(node, node.output, node.data)
    ends = [(0, 0), (top, rows * down - top - height), (left, columns * across - left - width), (0, 0)]
    lines = nodes.reshape(nodes.pad(node.data, ends), (batch, rows, down * columns, across * depth))
    given = nodes.join([nodes.part(lines, 2, line * columns, columns) for line in range(down)], 3)
    kernel = blocks.transpose(0, 1, 3, 2, 4, 5).reshape(len(blocks), blocks.shape[1], blocks.shape[3], -1)
    nodes.append(changed(node, (given, holding(node.input(1), kernel), bias_of(node)), **_UNIT_STRIDES))
    return nodes


def short_strides(node: Node, longest: int) -> Nodes | None:
    """Takes shorter steps, and then leaves out the results in between."""
    nodes, result = Nodes(), node.output
    kernel = node.input(1).shape[1:3] or (node.option("filter_height"), node.option("filter_width"))
    if node.option("padding") != VALID or max(node.option("dilation_h_factor"), node.option("dilation_w_factor")) > 1:
        return None
    short = [max(step for step in range(1, longest + 1) if stride % step == 0) for stride in strides(node)]
    sizes = [(size - reach) // step + 1 for size, reach, step in zip(node.data.shape[1:3], kernel, short, strict=True)]
    dense = shaped(result, (result.shape[0], *sizes, result.shape[3]))
    nodes.append(changed(replace(node, outputs=(dense,)), stride_h=short[0], stride_w=short[1]))
    skips = [range(0, size, stride // step) for size, stride, step in zip(sizes, strides(node), short, strict=True)]
    nodes.pick(dense, [range(result.shape[0]), *skips, range(result.shape[3])], result)
    return nodes


def as_convolution(node: Node) -> Nodes | None:
    """A transposed convolution is a plain one with a channel for each pixel of a block, which are then spread out."""
    data, weights, result = node.data, node.input(1), node.output
    (down, across), bias = strides(node), node.input(3)
    nodes, blocks = Nodes(), _in_blocks(weights, (down, across))
    (top, left), reach = _before(node, data, result), (blocks.shape[1] - 1, blocks.shape[3] - 1)
    if (
        top + result.shape[1] > (data.shape[1] + reach[0]) * down
        or left + result.shape[2] > (data.shape[2] + reach[1]) * across
    ):
        return None

    def for_each_pixel(tensor: Tensor, values: np.typing.NDArray[np.generic]) -> Tensor:
        times = down * across if tensor.per_channel else 1
        return replace(holding(tensor, values), scales=tensor.scales * times, zero_points=tensor.zero_points * times)

    kernel = blocks[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, reach[0] + 1, reach[1] + 1, data.shape[3])
    bias = zero_bias(data, weights, weights.shape[0]) if bias.absent else bias
    padded = nodes.pad(data, [(0, 0), *((each, each) for each in reach), (0, 0)])
    inputs = [padded, for_each_pixel(weights, kernel), for_each_pixel(bias, np.tile(array(bias), down * across))]
    deep = shaped(result, (data.shape[0], data.shape[1] + reach[0], data.shape[2] + reach[1], len(kernel)))
    nodes.add("CONV_2D", inputs, deep, **(dict(node.options) | _UNIT_STRIDES))
    nodes.cut(blocks_to_space(nodes, deep, down, across), (0, top, left, 0), result.shape, result)
    return nodes


def one_kernel_each(node: Node) -> Nodes | None:
    """Repeats each channel, so that a depthwise convolution needs no multiplier."""
    nodes, (batch, height, width, depth), times = Nodes(), node.data.shape, node.output.shape[3] // node.data.shape[3]
    single = nodes.reshape(node.data, (batch, height, width * depth, 1))
    repeated = nodes.reshape(nodes.join([single] * times, 3), (batch, height, width, depth * times))
    nodes.append(changed(node, (repeated, *node.inputs[1:]), depth_multiplier=1))
    return nodes


def along_the_width(node: Node, widest: int) -> Nodes | None:
    """Makes the axes that a reduction works on the width of a picture, and its height too if they are too long.

    A maximum then becomes a pool.
    """
    shape, axes = node.data.shape, sorted(axis % node.data.rank for axis in node.input(1).values)
    before, after = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    if before * after != node.output.size or (node.op != "MEAN" and not alike(node.data, node.output)):
        return None
    nodes, count = Nodes(), node.data.size // node.output.size
    width = max(size for size in range(1, min(count, widest) + 1) if count % size == 0)
    if width == count:
        picture, result = (
            nodes.reshape(node.data, (1, before, width, after)),
            shaped(node.output, (1, before, 1, after)),
        )
    else:
        moved = nodes.transpose(nodes.reshape(node.data, (before, count // width, width, after)), (1, 2, 0, 3))
        picture = nodes.reshape(moved, (1, count // width, width, before * after))
        result = shaped(node.output, (1, 1, 1, before * after))
    if node.op == "MEAN":
        nodes.reduce("MEAN", picture, [2] if width == count else [1, 2], result)
    else:
        nodes.add("MAX_POOL_2D", [picture], result, filter_height=count // width, filter_width=width, **_UNIT_STRIDES)
    nodes.reshape(result, node.output.shape, node.output)
    return nodes
