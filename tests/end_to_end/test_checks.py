"""A green build means that the model works: real tools, and recipes that set no limit."""

import numpy as np
import pytest
from PIL import Image

from tests import models
from tests.models import TfliteModel, noise
from tests.project import EXAMPLE

pytestmark = pytest.mark.heavy


def spot_detector(path):
    """A YOLO-style head with a box for each cell of 8 x 8 pixels, and a class for each colour. It has 3 of 20."""
    x, y = np.meshgrid(*[np.arange(4, 64, 8)] * 2)
    colours = np.zeros((20, 3, 8, 8), np.float32)
    colours[range(3), range(3)] = 9 / 64
    weights = {
        "colours": colours,
        "dark": np.full(20, -6, np.float32),
        "nudge": noise(4, 3, 8, 8) / 200,
        "cells": np.stack([x, y, 0 * x + 8, 0 * x + 8]).reshape(1, 4, 64).astype(np.float32),
        "rows": np.int64([1, -1, 64]),
    }
    cell = {"kernel_shape": [8, 8], "strides": [8, 8]}
    nodes = [
        ("Conv", ["x", "nudge"], "moves", cell),
        ("Reshape", ["moves", "rows"], "flat moves"),
        ("Add", ["flat moves", "cells"], "boxes"),
        ("Conv", ["x", "colours", "dark"], "logits", cell),
        ("Reshape", ["logits", "rows"], "flat logits"),
        ("Sigmoid", ["flat logits"], "scores"),
        ("Concat", ["boxes", "scores"], "output0", {"axis": 1}),
    ]
    models.onnx_model(path, nodes, {"x": (1, 3, 64, 64)}, ["output0"], weights)


def spots(project):
    """A YOLO dataset of wide pictures, which a letterbox halves."""
    for index in range(12):
        pixels, (row, column, colour) = np.zeros((64, 128, 3), np.uint8), (index % 4, index % 7, index % 3)
        pixels[16 * row : 16 * row + 16, 16 * column : 16 * column + 16, colour] = 255
        project.write(f"set/labels/{index}.txt", f"{colour} {(column + 0.5) / 8} {(row + 0.5) / 4} 0.125 0.25\n")
        (project / "set/images").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(project / f"set/images/{index}.png")
    project.write("set/data.yaml", "val: images\n")


def test_a_yolo_head_fails_until_its_outputs_are_split_and_then_has_its_map(project):
    spot_detector(project / "m.onnx")
    spots(project)
    project.recipe("""
        targets = "cpu"
        source.path = "m.onnx"
        preprocess = { resize = "letterbox", pad = 0, std = 255 }
        calibration.files = "set/data.yaml"
    """)
    printed = project.doit(status=1)
    assert 'output "output0", rows 4-23' in printed and "Fix: split_outputs = true in [export]" in printed

    project.append("export.split_outputs = true", "recipes/a.toml")
    assert "1.000 mAP [1.000 to 1.000, n=12] (source 1.000)" in project.doit()
    manifest = project.manifest("a/cpu-int8")
    assert [manifest[key] for key in ("task", "headline", "accuracy")] == [
        "detection",
        "detection_agreement",
        "not measured",
    ]
    assert manifest["limits"] == {"min_detection_agreement": 0.8, "max_map_drop": 0.02}
    assert manifest["passed"] and manifest["samples_needed"] == 30

    project.write("set/labels/3.txt", "0 0.5 0.5 in the middle")
    assert "set/labels/3.txt:1: this is not a label in YOLO's format" in project.doit(status=3)


def test_a_model_calibrated_on_0_to_1_and_fed_0_to_255_fails_and_a_waiver_runs_no_tool(built):
    np.save(built / "unit.npy", np.load(EXAMPLE / "calibration.npz")["image"][:20] / 255)
    built.edit('"data/calibration"', '"unit.npy"')
    built.edit("std = 255", "std = 1")
    built.edit("min_top1_agreement = 0.95", "")
    assert 'input "image" was calibrated on values from 0 to 1, and is fed 0 to 255' in built.doit(status=1)
    built.append('waive = ["range-mismatch", "default-accuracy", "constant-output", "sample-range", "near-chance"]')
    assert built.ran() == []
    assert any(each["name"] == "sample-range" for each in built.manifest()["checks"])


def test_a_function_of_the_users_is_a_metric_with_limits_and_its_mistakes_have_their_line(built):
    built.write(
        "metric.py", 'def score(outputs, source, label):\n    return {"hit": outputs["scores"].argmax() == label}\n'
    )
    built.append('function = "metric.py:score"\nmin_hit = 0.9\nmax_hit_drop = 0.02')
    assert built.ran() == ["validate/function"]
    metrics = built.manifest()["metrics"]
    assert [metrics[name] for name in ("hit", "source_hit")] == [
        metrics["top1_accuracy"],
        metrics["source_top1_accuracy"],
    ]
    built.edit('"scores"', '"logits"', "metric.py")
    assert "metric.py:2: KeyError on sample 0: 'logits'" in built.doit(status=3)


def test_velas_arena_and_time_take_limits_with_no_tool_run(built):
    metrics = built.manifest()["metrics"]
    assert metrics["arena_bytes"] == 8 * 8  # the input, since the i.MX 93 keeps all else in its SRAM
    built.append(f"max_arena_bytes = {metrics['arena_bytes'] - 1}\nmax_latency_ms = {metrics['npu_time_ms']}")
    assert built.ran(status=1) == []
    assert [each.partition(" ")[0] for each in built.manifest()["failures"]] == ["arena_bytes"]

    built.edit('["imx93"]', '["ethos-u55-128"]')
    built.doit(status=1)
    shared_sram = built.manifest("digits/ethos-u55-128-int8")["metrics"]
    assert shared_sram["arena_bytes"] == shared_sram["sram_bytes"] > 1000


def test_a_model_whose_heaviest_layer_vela_leaves_to_the_cpu_fails_by_default(project):
    model, kind, options = TfliteModel(), {"dtype": "int8", "scale": 0.1}, ("FullyConnectedOptions", {})
    wide = model.op("DEQUANTIZE", [model.input((1, 32), **kind)], (1, 32))
    narrow = model.op("FULLY_CONNECTED", [wide, model.constant(noise(4, 32)), -1], (1, 4), options)
    values = model.op("QUANTIZE", [narrow], (1, 4), **kind)
    for name in (None, "y"):
        weights = model.constant(np.eye(4, dtype=np.int8), **kind)
        values = model.op("FULLY_CONNECTED", [values, weights, -1], (1, 4), options, name, **kind)
    model.save(project / "m.tflite")
    project.recipe('targets = "imx93"\nsource.path = "m.tflite"')
    assert "mac_share is 0.2, below the default min_mac_share = 0.5" in project.doit(status=1)


def test_a_quantized_source_with_no_samples_is_built_but_not_measured_and_its_inner_scales_are_checked(project):
    model, shape = TfliteModel(), (1, 4)
    kind = {"dtype": "int8", "scale": 0.1}
    inner = model.op("RELU", [model.input(shape, **kind)], shape, dtype="int8", scale=1e7)
    model.op("RELU", [inner], shape, output="y", **kind)
    model.save(project / "m.tflite")
    project.recipe('targets = "cpu"\nsource.path = "m.tflite"\nvalidate.max_arena_bytes = 8')
    assert 'tensor "t1" has a scale of 1e+07' in project.doit(status=1)
    project.append('validate.waive = ["absurd-scale"]', "recipes/a.toml")
    row = next(line for line in project.doit().splitlines() if line.startswith("a:cpu:int8"))
    assert row.split()[1] == "built" and "not measured" in row
    assert project.manifest("a/cpu-int8")["accuracy"] == "not measured"
