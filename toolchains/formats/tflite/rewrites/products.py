"""Rewrites that lead to or from a product."""

import math
from dataclasses import replace

import numpy as np

from toolchains.formats.tflite.graph import Node, Tensor
from toolchains.formats.tflite.rewrites.activations import FUNCTIONS, tanh_gelu
from toolchains.formats.tflite.rewrites.layers import zero_bias
from toolchains.formats.tflite.rewrites.parts import Nodes, Rewrite, array, changed, holding, only, shaped

_MOST_PRODUCTS = 64
_STEPS = np.arange(-255, 256, dtype=np.int64)
"""Every distance of an 8-bit value from its zero point."""


def square(node: Node) -> Nodes | None:
    if node.data.dtype != "float32":
        return None
    return only("MUL", [node.data, node.data], node.output)


def gelu(node: Node) -> Nodes | None:
    """x times the sigmoid of a multiple of x comes close. It is used only if no 8-bit input ends over one step away."""
    given, result = node.data, node.output
    if given.dtype != "int8" or not (given.scale and result.scale):
        return None
    x = (np.arange(-128, 128) - given.zero_points[0]) * given.scale
    exact = tanh_gelu(x) if node.option("approximate") else FUNCTIONS["GELU"](x)
    gains = np.linspace(1.6, 1.9, 31)[:, None]
    gates = np.minimum(np.rint(128 * (1 + np.tanh(gains * x / 2))), 255) / 256
    steps = [np.clip(np.rint(each / result.scale) + result.zero_points[0], -128, 127) for each in (exact, x * gates)]
    errors = np.abs(steps[0] - steps[1])
    best = np.square(errors).sum(1).argmin()
    nodes, gain = Nodes(), holding(Tensor("gain", (), "int8", (float(gains[best, 0]),), (0,)), np.ones(1, np.int8))
    scaled = nodes.add(
        "MUL", [given, gain], replace(shaped(given, given.shape), scales=(given.scale * gain.scales[0],))
    )
    gate = nodes.add("LOGISTIC", [scaled], replace(scaled, scales=(1 / 256,), zero_points=(-128,)))
    nodes.add("MUL", [given, gate], result)
    return nodes if errors[best].max() <= 1 else None


def full_constant(node: Node) -> list[Node] | None:
    """Repeats a constant operand, so that only the other one is broadcast."""
    shape = node.output.shape
    if any(each.shape == shape for each in node.inputs) or not any(each.constant for each in node.inputs):
        return None
    operands = [holding(each, np.broadcast_to(array(each), shape)) if each.constant else each for each in node.inputs]
    return [changed(node, operands)]


def _fixed_point(multiplier: float) -> tuple[int, list[int]]:
    """Gives a kernel's shift for that multiplier, and the bits of each step's product that rounding can reach."""
    fraction, shift = math.frexp(multiplier)
    return shift, ((_STEPS * round(fraction * 2**31)) >> 30).tolist()


def requantize(node: Node) -> Nodes | None:
    """Multiplies by one. QUANTIZE finds its multiplier in float64 and MUL in float32, so the two are compared."""
    given, result = node.data, node.output
    if given.dtype != result.dtype or given.dtype not in ("int8", "uint8") or not (given.scale and result.scale):
        return None
    shift, wanted = _fixed_point(given.scale / result.scale)
    # One is stored as the power of two that QUANTIZE would shift by. MUL's multiplier then stays below 1.
    left = max(shift, 0)
    exact = np.float32(2.0**-left)
    for scale in (exact, np.nextafter(exact, np.float32(0)), np.nextafter(exact, np.float32(2))):
        multiplier = float(np.float32(given.scale) * scale / np.float32(result.scale))
        if left < 7 and _fixed_point(multiplier) == (shift - left, wanted):
            one = holding(Tensor("one", (), given.dtype, (float(scale),), (0,)), np.array([1 << left], given.dtype))
            return only("MUL", [given, one], result)
    return None


def matmul(node: Node) -> Nodes | None:
    """A batch axis that only one operand has joins that operand's rows. Shared ones need a layer for each index."""
    if node.data.dtype not in ("float32", "int8") or node.input(1).per_channel:
        return None
    if not node.data.dtype == node.input(1).dtype == node.output.dtype:
        return None
    nodes, rank = Nodes(), node.output.rank
    left, right = (nodes.reshape(each, (1,) * (rank - each.rank) + each.shape) for each in node.inputs)
    shared = [axis for axis in range(rank - 2) if left.shape[axis] == right.shape[axis]]
    of_left = [axis for axis in range(rank - 2) if axis not in shared and right.shape[axis] == 1]
    of_right = [axis for axis in range(rank - 2) if axis not in shared + of_left]
    count, last = math.prod(left.shape[axis] for axis in shared), [rank - 2, rank - 1]
    if not 0 < count <= _MOST_PRODUCTS:
        return None

    def matrices(tensor: Tensor, depth_first: bool) -> list[Tensor]:
        moved = nodes.transpose(tensor, shared + of_left + of_right + (last[::-1] if depth_first else last))
        rows = moved.size // moved.shape[-1] // count
        stacked = nodes.reshape(moved, (count * rows, moved.shape[-1]))
        return [nodes.part(stacked, 0, index * rows, rows) for index in range(count)]

    results = []
    pairs = zip(matrices(left, node.option("adj_x")), matrices(right, not node.option("adj_y")), strict=True)
    for data, weights in pairs:
        inputs = [data, weights, zero_bias(data, weights, weights.shape[0])]
        results.append(nodes.add("FULLY_CONNECTED", inputs, shaped(node.output, (data.shape[0], weights.shape[0]))))
    order = [*shared, *of_left, rank - 2, *of_right, rank - 1]
    joined = nodes.join(results, 0)
    if order == sorted(order):
        nodes.reshape(joined, node.output.shape, node.output)
    else:
        spread = nodes.reshape(joined, [node.output.shape[axis] for axis in order])
        nodes.transpose(spread, [order.index(axis) for axis in range(rank)], node.output)
    return nodes


REWRITES = (
    Rewrite("square", ("SQUARE",), square, "made a MUL of the tensor by itself", any_shape=True),
    Rewrite(
        "requantize",
        ("QUANTIZE",),
        requantize,
        "made a MUL by one, which rescales with the same rounding",
        any_shape=True,
    ),
    Rewrite("matmul", ("BATCH_MATMUL",), matmul, "made a FULLY_CONNECTED for each matrix"),
)
