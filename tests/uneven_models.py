"""A small network whose channels differ in size as MobileNetV3's do, which ruins it in plain int8."""

import numpy as np

from tests.models import noise, onnx_model

SHAPE = (1, 3, 12, 12)
SAMPLES = noise(24, *SHAPE[1:], seed=9)
_SIZES = np.float32([200, 150, 1, 1, 1, 1, 1, 1])
ACTIVATIONS = {
    "hardswish": [("HardSwish", ["c"], "h")],
    "silu": [("Sigmoid", ["c"], "g"), ("Mul", ["c", "g"], "h")],
    "relu": [("Relu", ["c"], "h")],
    "spelt": [
        ("Add", ["c", "three"], "shifted"),
        ("Clip", ["shifted", "zero", "six"], "g"),
        ("Mul", ["c", "g"], "sixfold"),
        ("Div", ["sixfold", "six"], "scaled"),
        ("Add", ["scaled", "tenth"], "h"),
    ],
}


def write(path, activation="hardswish"):
    """A convolution and its activation, a depthwise layer that evens the channels out again, and squeeze-and-excite."""
    nodes = [
        ("Conv", ["x", "w", "b"], "c", {"pads": [1] * 4}),
        *ACTIVATIONS[activation],
        ("Conv", ["h", "depthwise", "b"], "d", {"group": 8, "pads": [1] * 4}),
        ("Relu", ["d"], "r"),
        ("GlobalAveragePool", ["r"], "pooled"),
        ("Conv", ["pooled", "excite", "b"], "e"),
        ("Sigmoid", ["e"], "gate"),
        ("Mul", ["r", "gate"], "gated"),
        ("Conv", ["gated", "v"], "y"),
    ]
    weights = {
        "w": noise(8, 3, 3, 3) / 5 * _SIZES.reshape(8, 1, 1, 1),
        "b": noise(8, seed=1) / 10,
        "depthwise": noise(8, 1, 3, 3, seed=2) / _SIZES.reshape(8, 1, 1, 1),
        "excite": noise(8, 8, 1, 1, seed=3) / 4,
        "v": noise(4, 8, 1, 1, seed=4),
    }
    numbers = {"three": 3, "zero": 0, "six": 6, "tenth": 0.1} if activation == "spelt" else {}
    onnx_model(path, nodes, {"x": SHAPE}, ["y"], weights | {name: np.float32(each) for name, each in numbers.items()})
