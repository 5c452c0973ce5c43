"""What the real tools make, checked from outside."""

import shutil

import numpy as np
import onnxruntime
import pytest
import xxhash
from ai_edge_litert.interpreter import Interpreter

from tests import models
from tests.models import TfliteModel, noise, run_in_litert
from tests.project import EXAMPLE, ROOT
from toolchains.tflite import file


def accuracy_in_litert(path):
    holdout = np.load(EXAMPLE / "holdout.npz")
    scores = [run_in_litert(path, (image / 255).reshape(1, 8, 8, 1))[0] for image in holdout["image"]]
    return np.mean(np.argmax(scores, axis=-1).ravel() == holdout["labels"])


def test_the_example_builds_and_its_manifest_tells_the_truth(built):
    shutil.rmtree(built / "recipes")
    shutil.copytree(ROOT / "recipes", built / "recipes")
    printed = built.doit()
    manifest, folder = built.manifest(), built / "build/digits/imx93-int8"
    assert manifest["digest"] == xxhash.xxh3_128_hexdigest((folder / manifest["artifact"]).read_bytes())
    assert [node.op for node in file.view(str(folder / "digits.tflite")).nodes] == ["ethos-u"]
    assert manifest["placement"] == {
        **{"evidence": "compiler", "loads": True, "accelerator_ops": 7},
        **{"cpu_ops": 0, "partitions": 1, "refusals": []},
    }
    assert manifest["inputs"] == [
        {
            **{"name": "image", "shape": [1, 8, 8, 1], "dtype": "int8", "axes": [0, 2, 3, 1]},
            **{"scale": pytest.approx(1 / 255), "zero_point": -128},
        }
    ]
    metrics = manifest["metrics"]
    assert metrics["top1_accuracy"] == accuracy_in_litert(built / "build/digits/cpu-int8/digits.tflite") > 0.97
    assert metrics["npu_cycles"] > 0 < metrics["sram_bytes"]
    assert f"{metrics['top1_accuracy']:.1%} top-1 (source {metrics['source_top1_accuracy']:.1%})" in printed
    assert f"{metrics['source_top1_accuracy']:.1%}" in (ROOT / "README.md").read_text()


def test_every_precision_gives_those_tensors_and_keeps_the_accuracy(built):
    edges = {"fp32": "float32", "fp16": "float32", "dynamic-int8": "float32", "uint8": "uint8", "int16x8": "int16"}
    built.edit('["imx93"]', f'["cpu", "imx93"]\nprecision = {list(edges)}')
    built.append('[target.imx93]\nprecision = ["uint8", "int16x8"]\nvalidate.max_cpu_ops = 0')
    built.doit()
    for precision, dtype in edges.items():
        manifest = built.manifest(f"digits/cpu-{precision}")
        assert manifest["precision"] == precision
        assert [(each["name"], each["dtype"]) for each in manifest["inputs"] + manifest["outputs"]] == [
            ("image", dtype),
            ("scores", dtype),
        ]
        assert accuracy_in_litert(built / f"build/digits/cpu-{precision}/digits.tflite") > 0.97


def weight_scales(path):
    model = file.load(str(path))
    main = model.subgraphs[0]
    weighted = [each for each in main.operators if file.op_name(model, each) in ("CONV_2D", "FULLY_CONNECTED")]
    return [len(file.scales_of(main.tensors[each.inputs[1]])) for each in weighted]


def test_dense_layers_get_one_scale_unless_asked(built):
    quantized = built / "build/digits/imx93-int8/quantized.tflite"
    assert weight_scales(quantized) == [16, 32, 1]
    built.append("[converter]\nper_channel_dense = true")
    built.doit("quantize")
    assert weight_scales(quantized) == [16, 32, 10]
    built.append("per_channel = false")
    built.doit("quantize")
    assert weight_scales(quantized) == [1, 1, 1]


def test_float_edges_are_counted_on_the_cpu_and_the_limit_says_what_to_do(built):
    built.append('max_cpu_ops = 0\n[converter]\ninput_type = "float32"\noutput_type = "uint8"')
    printed = built.doit(status=1)
    assert "cpu_ops is 1, above max_cpu_ops = 0" in printed
    assert "use integer input_type" in printed
    assert [each["op"] for each in built.manifest()["placement"]["refusals"]] == ["QUANTIZE"]
    assert built.manifest()["outputs"][0]["dtype"] == "uint8"


def test_a_quantized_source_passes_through_with_no_calibration(built):
    shutil.copy(built / "build/digits/imx93-int8/quantized.tflite", built / "given.tflite")
    built.recipe(
        'targets = "cpu"\nprecision = ["int8", "uint8"]\nsource.path = "given.tflite"\npreprocess.std = 255\n'
        'validate = { files = "data/holdout.npz", min_top1_accuracy = 0.97, min_top1_agreement = 1 }'
    )
    assert "quantize/quantize" not in built.ran("a")
    assert (built / "build/a/cpu-int8/a.tflite").read_bytes() == (built / "given.tflite").read_bytes()
    assert built.manifest("a/cpu-uint8")["inputs"][0]["dtype"] == "uint8"


def build(project, source, samples, *lines, folder="a/cpu-int8", status=0):
    np.savez(project / "samples.npz", **samples)
    project.recipe("\n".join([f'source.path = "{source}"', 'calibration.files = "samples.npz"', *lines]))
    project.doit(status=status)
    return project.manifest(folder)


def test_names_order_and_axes_survive_even_when_every_axis_is_equally_long(project):
    models.onnx_model(
        project / "m.onnx",
        [
            ("Conv", ["z/in:0", "w"], "c", {"kernel_shape": [1, 1]}),
            ("Add", ["c", "a in"], "y:1"),
            ("Flatten", ["c"], "b/flat"),
        ],
        {"z/in:0": (1, 3, 3, 3), "a in": (1, 3, 3, 3)},
        ["y:1", "b/flat"],
        {"w": noise(3, 3, 1, 1)},
    )
    samples = {"z/in:0": noise(20, 3, 3, 3), "a in": noise(20, 3, 3, 3, seed=1)}
    manifest = build(project, "m.onnx", samples, 'targets = "cpu"')
    assert [each["name"] for each in manifest["inputs"] + manifest["outputs"]] == ["z/in:0", "a in", "y:1", "b/flat"]
    assert manifest["inputs"][0]["axes"] == [0, 2, 3, 1]

    def moved(values, tensor):
        return values.transpose(tensor["axes"]) if tensor["axes"] else values

    feed = {name: values[:1] for name, values in samples.items()}
    expected = onnxruntime.InferenceSession(project / "build/a/exported.onnx").run(None, feed)
    path = project / "build/a/cpu-int8/a.tflite"
    actual = run_in_litert(path, *(moved(feed[each["name"]], each) for each in manifest["inputs"]))
    for want, got, tensor in zip(expected, actual, manifest["outputs"], strict=True):
        np.testing.assert_allclose(got, moved(want, tensor), atol=0.1)
    assert sorted(Interpreter(str(path)).get_signature_list()["serving_default"]["outputs"]) == ["b/flat", "y:1"]


@pytest.mark.parametrize("before", ["Relu", "Identity"])
def test_a_max_pool_padded_with_minus_infinity_quantizes(project, before):
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    nodes = [("Conv", ["x", "w"], "c", {"kernel_shape": [1, 1]}), (before, ["c"], "r"), ("MaxPool", ["r"], "y", pool)]
    models.onnx_model(project / "m.onnx", nodes, {"x": (1, 3, 8, 8)}, ["y"], {"w": noise(4, 3, 1, 1)})
    manifest = build(project, "m.onnx", {"x": noise(20, 3, 8, 8)}, 'targets = "imx93"', folder="a/imx93-int8")
    assert manifest["metrics"]["sqnr_db"] > 30
    assert any("instead of -infinity" in line for line in manifest["rewrites"])
    assert manifest["placement"]["cpu_ops"] == 0


@pytest.mark.parametrize("precision", ["int8", "int16x8"])
def test_operators_that_the_quantizer_does_not_know_become_integer_too(project, precision):
    model, shape = TfliteModel(), (1, 4, 4, 4)
    start = model.conv(model.input(shape), shape)
    number = model.constant
    cases = {
        **{name: ([start], shape) for name in ("ABS", "EXP", "RELU6")},
        "LEAKY_RELU": ([start], shape, ("LeakyReluOptions", {"alpha": 0.1})),
        "EXPAND_DIMS": ([start, number(0)], (1, *shape)),
        "SQUEEZE": ([start], shape[1:], ("SqueezeOptions", {"squeezeDims": [0]})),
        "REDUCE_MAX": ([start, number([3])], shape[:3], ("ReducerOptions", {})),
        "SPLIT_V": ([start, number([4]), number(3)], shape, ("SplitVOptions", {"numSplits": 1})),
        "MINIMUM": ([start, number(np.float32([0.5]))], shape),
    }
    if precision == "int8":
        cases |= {
            "ELU": ([start], shape),
            "RELU_N1_TO_1": ([start], shape),
            "PRELU": ([start, number(np.float32([[[0.1, 0.2, 0.3, 0.4]]]))], shape),
            "TILE": ([start, number([1, 2, 1, 1])], (1, 8, 4, 4)),
            "DEPTH_TO_SPACE": ([start], (1, 8, 8, 1), ("DepthToSpaceOptions", {"blockSize": 2})),
            "SPACE_TO_BATCH_ND": ([start, number([2, 2]), number([[0, 0], [0, 0]])], (4, 2, 2, 4)),
        }
    results = {name: model.op(name, *arguments, output=name) for name, arguments in cases.items()}
    if precision == "int8":
        inputs = [results["SPACE_TO_BATCH_ND"], number([2, 2]), number([[0, 0], [0, 0]])]
        model.op("BATCH_TO_SPACE_ND", inputs, shape, output="BATCH_TO_SPACE_ND")
    model.save(project / "m.tflite")

    lines = 'targets = "cpu"', f'precision = "{precision}"'
    manifest = build(project, "m.tflite", {"x": noise(30, 4, 4, 4)}, *lines, folder=f"a/cpu-{precision}")
    graph = file.view(str(project / f"build/a/cpu-{precision}/a.tflite"))
    assert cases.keys() <= {node.op for node in graph.nodes}
    assert "float32" not in {tensor.dtype for node in graph.nodes for tensor in node.inputs}
    assert {name: each for name, each in manifest["metrics"]["outputs"].items() if each["sqnr_db"] < 22} == {}


def test_percentile_calibration_leaves_an_outlier_out(project):
    model, shape = TfliteModel(), (1, 16, 16, 4)
    model.op("TANH", [model.conv(model.input(shape), shape)], shape, output="y")
    model.save(project / "m.tflite")
    samples = noise(50, *shape[1:])
    samples[7, 0, 0, 0] = 100

    def inner_scale(*lines):
        build(project, "m.tflite", {"x": samples}, 'targets = "cpu"', *lines)
        return file.view(str(project / "build/a/cpu-int8/a.tflite")).nodes[0].outputs[0].scale

    assert inner_scale('converter.calibration_method = "percentile"') < inner_scale() / 5


def shuffle(model, source):
    """An integer operator that the Ethos-U65 lacks."""
    model.op("GATHER", [source, model.constant([2, 0, 3, 1])], (1, 4, 4, 4), ("GatherOptions", {"axis": 3}), "y")


def test_an_operator_with_no_integer_form_is_named_and_so_is_velas_reason(project):
    model, shape = TfliteModel(), (1, 4, 4, 4)
    wave = model.op("SIN", [model.conv(model.input(shape), shape)], shape)
    shuffle(model, model.conv(wave, shape))
    model.save(project / "m.tflite")
    manifest = build(project, "m.tflite", {"x": noise(9, 4, 4, 4)}, 'targets = "imx93"', folder="a/imx93-int8")
    assert "these operators stay in float, which no integer NPU runs: 1 SIN" in manifest["warnings"]
    refusals = {each["op"]: each["reason"] for each in manifest["placement"]["refusals"]}
    assert refusals.keys() == {"DEQUANTIZE", "SIN", "QUANTIZE", "GATHER"}
    assert refusals["GATHER"] != "Vela gave no reason"
    assert manifest["placement"]["partitions"] == 2


def test_a_model_with_nothing_on_the_npu_is_not_green(project):
    model = TfliteModel()
    shuffle(model, model.input((1, 4, 4, 4)))
    model.save(project / "m.tflite")
    lines = {"folder": "a/imx93-int8", "status": 3}
    manifest = build(project, "m.tflite", {"x": noise(9, 4, 4, 4)}, 'targets = "imx93"', **lines)
    assert "Vela put no operator on the NPU" in manifest["failures"][0]


def test_a_tflite_source_is_resized_and_its_open_batch_does_not_keep_it_off_the_npu(project):
    model, shape = TfliteModel(), (1, 1, 1, 4)
    model.conv(model.input(shape), shape, output="y")
    for index in (*model.main.inputs, *model.main.outputs):
        model.main.tensors[index].shapeSignature = [-1, -1, -1, 4]
    model.save(project / "m.tflite")
    lines = 'targets = "imx93"', "export.shapes.x = [1, 6, 5, 4]"
    manifest = build(project, "m.tflite", {"x": noise(9, 6, 5, 4)}, *lines, folder="a/imx93-int8")
    assert (manifest["outputs"][0]["shape"], manifest["placement"]["cpu_ops"]) == ([1, 6, 5, 4], 0)


def test_an_fp16_source_can_become_int8(built):
    built.append('[target.cpu]\nprecision = "fp16"')
    built.edit('["imx93"]', '["cpu"]')
    built.doit()
    shutil.copy(built / "build/digits/cpu-fp16/digits.tflite", built / "half.tflite")
    built.edit("models/digits.onnx", "half.tflite")
    built.edit('precision = "fp16"', 'precision = "int8"')
    built.doit()
    assert accuracy_in_litert(built / "build/digits/cpu-int8/digits.tflite") > 0.97
    assert weight_scales(built / "build/digits/cpu-int8/digits.tflite") == [16, 32, 1]
