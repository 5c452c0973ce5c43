"""Quantized ONNX models, as ONNX Runtime and PyTorch write them."""

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from tests.models import noise, onnx_model

SAMPLES = noise(24, 3, 8, 8, seed=9)
_SAME = {"kernel_shape": [3, 3], "pads": [1] * 4}


def network(path):
    """ReLU, ReLU6, a padded max-pool, a depthwise layer, a residual sum, a concatenation and a dense layer."""
    nodes = [
        ("Conv", ["x", "w1", "b1"], "c1", _SAME),
        ("Relu", ["c1"], "r1"),
        ("MaxPool", ["r1"], "p", {**_SAME, "strides": [2, 2]}),
        ("Conv", ["p", "w2", "b2"], "c2", {**_SAME, "group": 8}),
        ("Clip", ["c2", "zero", "six"], "r2"),
        ("Conv", ["r2", "w3", "b3"], "c3", {"kernel_shape": [1, 1]}),
        ("Add", ["c3", "p"], "sum"),
        ("Concat", ["sum", "r2"], "both", {"axis": 1}),
        ("Flatten", ["both"], "flat"),
        ("Gemm", ["flat", "w4", "b4"], "y", {"transB": 1}),
    ]
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (10, 256)}
    weights = {name: noise(*shape, seed=seed) / 3 for seed, (name, shape) in enumerate(shapes.items())}
    weights |= {f"b{name[1]}": noise(shape[0], seed=7) / 4 for name, shape in shapes.items()}
    onnx_model(path, nodes, {"x": (1, 3, 8, 8)}, ["y"], weights | {"zero": np.float32(0), "six": np.float32(6)})


def by_onnx_runtime(path, activations="QUInt8", weights="QInt8", samples=SAMPLES, **options):
    """Quantizes the float model at `path` in place."""

    class Reader(quantization.CalibrationDataReader):
        feeds = iter({"x": each[None]} for each in samples)

        def get_next(self):
            return next(self.feeds, None)

    model = onnx.load(path)
    model.ir_version = 10
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    quantization.quantize_static(model, path, Reader(), **types, **options)


class Trained:
    """Float weights, and a pair of casts wherever training had a fake quantizer."""

    def __init__(self):
        self.nodes, self.stored = [], {}

    def op(self, op, inputs, output, **attributes):
        self.nodes.append((op, inputs, output, attributes))
        return output

    def constant(self, name, values):
        return self.op("Constant", [], name, value=numpy_helper.from_array(np.asarray(values)))

    def fake(self, given, step, zero_point, output=None, **attributes):
        output = output or f"{given}.dq"
        scale = [self.constant(f"{output}.step", np.float32(step)), self.constant(f"{output}.zero", zero_point)]
        integers = self.op("QuantizeLinear", [given, *scale], f"{output}.q", **attributes)
        return self.op("DequantizeLinear", [integers, *scale], output, **attributes)

    def weights(self, name, values, axis=0):
        """PyTorch's symmetric scale is the largest magnitude over 127.5, so that -128 occurs."""
        self.stored[name] = values
        steps = np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(1) / 127.5
        return self.fake(name, steps, np.zeros(len(steps), np.int8), axis=axis)

    def save(self, path, shape=(1, 3, 8, 8)):
        onnx_model(path, self.nodes, {"x": shape}, ["y"], self.stored)


def scales_in(path):
    """By the tensor that each cast reads: its steps, and its zero point as int8 or int16 would have it."""
    model = onnx.load(path)
    stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    constants = (node for node in model.graph.node if node.op_type == "Constant")
    stored |= {node.output[0]: numpy_helper.to_array(node.attribute[0].t) for node in constants}
    found = {}
    for node in (each for each in model.graph.node if each.op_type.endswith("uantizeLinear")):
        steps, zero_points = stored[node.input[1]], stored[node.input[2]]
        zero_point = int(zero_points.flat[0]) - 128 * (zero_points.dtype == np.uint8)
        found[node.input[0]] = tuple(steps.ravel().tolist()), zero_point
    return found
