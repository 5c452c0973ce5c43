"""Models and recipes for the tests of MediaTek's drivers."""

import numpy as np

from tests.models import TfliteModel, noise, onnx_model

INT8 = {"dtype": "int8", "scale": 0.5, "zero_point": -3}


def pose(path):
    """YOLO11n-pose's input and output, and its three grids of 80, 40 and 20 cells a side."""
    nodes, weights, source = [], {"rows": np.array([1, 56, -1])}, "images"
    for level, (channels, stride) in enumerate([(3, 8), (56, 2), (56, 2)]):
        conv, gate, grid, flat = (f"{name}{level}" for name in ("conv", "gate", "grid", "flat"))
        weights[f"w{level}"] = noise(56, channels, stride, stride, seed=level) / 12
        nodes += [
            ("Conv", [source, f"w{level}"], conv, {"kernel_shape": [stride] * 2, "strides": [stride] * 2}),
            ("Sigmoid", [conv], gate),
            ("Mul", [conv, gate], source := grid),
            ("Reshape", [grid, "rows"], flat),
        ]
    nodes.append(("Concat", ["flat0", "flat1", "flat2"], "output0", {"axis": 2}))
    onnx_model(path, nodes, {"images": (1, 3, 640, 640)}, ["output0"], weights, opset=12)


def two_ways(path, opset=17):
    """An image whose axes are all equal and a vector, to two outputs. Neither pair is in the order of its names."""
    nodes = [
        ("Conv", ["picture", "w"], "conv", {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("Sigmoid", ["conv"], "gate"),
        ("Mul", ["conv", "gate"], "map"),
        ("Shape", ["map"], "sizes"),
        ("Slice", ["sizes", "zero", "one"], "batch"),
        ("Concat", ["batch", "rest"], "flat_sizes", {"axis": 0}),
        ("Reshape", ["map", "flat_sizes"], "flat"),
        ("Gemm", ["flat", "dense"], "scores", {"transB": 1}),
        ("Add", ["scores", "bias"], "classes"),
    ]
    weights = {"w": noise(3, 3, 3, 3) / 4, "dense": noise(5, 27) / 4, "zero": [0], "one": [1], "rest": [-1]}
    onnx_model(path, nodes, {"picture": (1, 3, 3, 3), "bias": (1, 5)}, ["map", "classes"], weights, opset)


def add_two_ways(project, targets='"genio-700"', extra="", opset=17):
    two_ways(project / "m.onnx", opset)
    np.savez(project / "samples.npz", picture=noise(8, 3, 3, 3), bias=noise(8, 5, seed=1))
    head = f'targets = [{targets}]\nsource.path = "m.onnx"\ncalibration.files = "samples.npz"\n'
    project.recipe(f"{head}validate.min_sqnr_db = 22\n{extra}")


def chain(*ops, shape=(1, 4, 4, 16), kind=INT8):
    """These operators in a row, each keeping the shape."""
    model = TfliteModel()
    x = model.input(shape, **kind)
    for index, op in enumerate(ops):
        more = [model.constant(list(range(shape[0])))] if op == "GATHER" else []
        if op == "BATCH_MATMUL":
            more = [model.constant(np.ones((shape[-1],) * 2, np.int8), scale=0.1)]
        x = model.op(op, [x, *more], shape, output="y" if index == len(ops) - 1 else None, **kind)
    return model


def add_compiled_only(project, model, target="genio-700", extra="", name="a"):
    """A recipe in which only the compiler has work to do."""
    project.write(f"{name}.tflite", model if isinstance(model, bytes) else model.packed())
    head = f'targets = ["{target}"]\nsource.path = "{name}.tflite"\nconverter.driver = "none"\n'
    project.recipe(head + extra, name)
