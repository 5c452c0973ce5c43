"""A stand-in for a user's model and photographs: MobileNet's shape with seeded weights, and JPEGs of coloured noise."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

SIZE = 224
_CLASSES = 1000
_STAGES = ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (256, 1), (256, 1), (512, 2), (512, 1))


def write_model(path: Path) -> None:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def convolve(source: str, before: int, after: int, kernel: int, stride: int, groups: int = 1) -> str:
        name, shape = f"conv{len(weights)}", (after, before // groups, kernel, kernel)
        values = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"{name}_weights"))
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        nodes.append(
            helper.make_node("Conv", [source, f"{name}_weights"], [f"{name}_sums"], name, None, None, None, **window)
        )
        nodes.append(helper.make_node("Relu", [f"{name}_sums"], [name]))
        return name

    last, channels = convolve("image", 3, 16, 3, 2), 16
    for wider, stride in _STAGES:
        last, channels = convolve(convolve(last, channels, channels, 3, stride, channels), channels, wider, 1, 1), wider
    nodes.append(helper.make_node("GlobalAveragePool", [last], ["pooled"]))
    nodes.append(helper.make_node("Flatten", ["pooled"], ["features"]))
    weights.append(numpy_helper.from_array(random.normal(0, 0.05, (_CLASSES, channels)).astype(np.float32), "dense"))
    nodes.append(helper.make_node("Gemm", ["features", "dense"], ["scores"], transB=1))
    given = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])
    result = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, _CLASSES])
    graph = helper.make_graph(nodes, "network", [given], [result], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def write_photos(folder: Path, count: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        noise = Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8))
        noise.resize((640, 480), Image.Resampling.BICUBIC).save(folder / f"{number:04}.jpg")
