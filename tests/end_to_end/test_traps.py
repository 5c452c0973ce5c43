"""Small models, each made to spring one trap in a real tool."""

import copy

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tests import models
from tests.models import TfliteModel, noise, run_in_litert
from toolchains.formats.tflite import file, reader

pytestmark = pytest.mark.heavy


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
    assert manifest["placement"]["refusals"] == []
    # Before version 5, Vela pads only with zero.
    assert any(line.startswith("padding: ") for line in manifest["rewrites"]) == (before == "Identity")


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
            "RELU_0_TO_1": ([start], shape),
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
    graph = reader.view(str(project / f"build/a/cpu-{precision}/a.tflite"))
    assert cases.keys() - {"EXPAND_DIMS", "SQUEEZE"} <= {node.op for node in graph.nodes}  # These become RESHAPE.
    assert "float32" not in {tensor.dtype for node in graph.nodes for tensor in node.inputs}
    assert {name: each for name, each in manifest["metrics"]["outputs"].items() if each["sqnr_db"] < 22} == {}


@pytest.mark.heavy
def test_a_layer_keeps_its_bias_behind_a_tensor_that_is_always_zero(project):
    nodes = [("Conv", ["x", "w", "low"], "c"), ("Relu", ["c"], "dead"), ("Conv", ["dead", "w", "b"], "d")]
    weights = {"w": noise(4, 4, 1, 1), "low": np.full(4, -99, np.float32), "b": noise(4, seed=1)}
    models.onnx_model(project / "m.onnx", [*nodes, ("Mul", ["x", "d"], "y")], {"x": (1, 4, 6, 6)}, ["y"], weights)
    manifest = build(project, "m.onnx", {"x": noise(20, 4, 6, 6)}, 'targets = "cpu"')
    assert manifest["metrics"]["sqnr_db"] > 25 and not any("XNNPACK" in each for each in manifest["warnings"])


def test_percentile_calibration_leaves_an_outlier_out(project):
    model, shape = TfliteModel(), (1, 16, 16, 4)
    model.op("TANH", [model.conv(model.input(shape), shape)], shape, output="y")
    model.save(project / "m.tflite")
    samples = noise(50, *shape[1:])
    samples[7, 0, 0, 0] = 100

    def inner_scale(*lines):
        build(project, "m.tflite", {"x": samples}, 'targets = "cpu"', "converter.escalate = false", *lines)
        return reader.view(str(project / "build/a/cpu-int8/a.tflite")).nodes[0].outputs[0].scale

    assert inner_scale('converter.calibration_method = "percentile"') < inner_scale() / 5


def shuffle(model, source):
    """An integer operator that the Ethos-U65 lacks."""
    model.op("GATHER", [source, model.constant([2, 0, 3, 1])], (1, 4, 4, 4), ("GatherOptions", {"axis": 2}), "y")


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


def test_an_operator_that_the_ethos_u_lacks_fails_max_cpu_ops_by_name(project):
    model, shape = TfliteModel(), (1, 4, 4, 4)
    shuffle(model, model.conv(model.input(shape), shape))
    model.save(project / "m.tflite")
    lines = 'targets = "imx93"', "validate.max_cpu_ops = 0"
    manifest = build(project, "m.tflite", {"x": noise(9, *shape[1:])}, *lines, folder="a/imx93-int8", status=1)
    (failure,) = manifest["failures"]
    assert "cpu_ops is 1, above max_cpu_ops = 0" in failure and "GATHER: " in failure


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


def build_onnx(project, nodes, shape, outputs, weights, *lines, samples=None, target="cpu", precision="int8", status=0):
    models.onnx_model(project / "m.onnx", nodes, {"x": shape}, outputs, weights)
    samples = {"x": noise(30, *shape)} if samples is None else samples
    lines = f'targets = "{target}"', f'precision = "{precision}"', *lines
    return build(project, "m.onnx", samples, *lines, folder=f"a/{target}-{precision}", status=status)


@pytest.mark.parametrize("precision", ["int8", "int16x8"])
def test_the_bias_of_a_pruned_channel_does_not_overflow(project, precision):
    kernel = noise(4, 3, 1, 1)
    kernel[1] *= 1e-8
    nodes = [("Conv", ["x", "w", "b"], "y", {"kernel_shape": [1, 1]})]
    weights = {"w": kernel, "b": np.float32([0, 2, 0, 0])}
    build_onnx(project, nodes, (1, 3, 4, 4), ["y"], weights, precision=precision)
    (result,) = run_in_litert(project / f"build/a/cpu-{precision}/a.tflite", noise(1, 4, 4, 3))
    np.testing.assert_allclose(result[..., 1], 2, atol=0.06)


def test_a_quantized_layer_norm_survives_a_flat_input(project):
    nodes = [("MatMul", ["x", "w"], "h"), ("LayerNormalization", ["h", "gain", "shift"], "y")]
    weights = {"w": noise(16, 16), "gain": np.ones(16, np.float32), "shift": noise(16)}
    manifest = build_onnx(project, nodes, (1, 4, 16), ["y"], weights, "validate.min_sqnr_db = 20")
    (result,) = run_in_litert(project / "build/a/cpu-int8/a.tflite", np.zeros(manifest["inputs"][0]["shape"]))
    assert np.isfinite(result).all()


@pytest.mark.parametrize("masked", [-1e4, -np.inf])
def test_an_attention_mask_does_not_take_up_the_scores_range(project, masked):
    nodes = [("MatMul", ["x", "w"], "scores"), ("Add", ["scores", "mask"], "open"), ("Softmax", ["open"], "y")]
    weights = {"w": noise(6, 6) / 2, "mask": np.triu(np.full((6, 6), masked, np.float32), 1)}
    assert build_onnx(project, nodes, (6, 6), ["y"], weights)["metrics"]["sqnr_db"] > 25


def test_any_other_infinite_constant_is_named(project):
    nodes = [("MatMul", ["x", "w"], "h"), ("Add", ["h", "mask"], "y")]
    weights = {"w": noise(2, 2), "mask": np.float32([[0, -3e38], [0, 0]])}
    manifest = build_onnx(project, nodes, (2, 2), ["y"], weights, status=2)
    assert 'ADD "y" reads a constant that is infinite' in manifest["failures"][0]


def test_an_argmax_and_a_repeated_output_reach_the_npu(project):
    model = TfliteModel()
    scores = model.conv(model.input((1, 4, 4, 8)), (1, 4, 4, 8), output="scores")
    model.op(
        "ARG_MAX", [scores, model.constant(3)], (1, 4, 4), ("ArgMaxOptions", {"outputType": 2}), "best", dtype="int32"
    )
    model.op("ABS", [scores], (1, 4, 4, 8))  # nothing reads this
    model.save(project / "m.tflite")
    manifest = build(project, "m.tflite", {"x": noise(9, 4, 4, 8)}, 'targets = "imx93"', folder="a/imx93-int8")
    assert (manifest["placement"]["accelerator_ops"], manifest["placement"]["cpu_ops"]) == (2, 0)

    nodes = [("Gemm", ["x", "w"], "y"), ("Identity", ["y"], "again")]
    manifest = build_onnx(project, nodes, (1, 6), ["again", "y"], {"w": noise(6, 3)})
    assert [each["name"] for each in manifest["outputs"]] == ["again", "y"]
    np.testing.assert_array_equal(*run_in_litert(project / "build/a/cpu-int8/a.tflite", noise(1, 6)))


def test_fp16_halves_the_weights_of_a_matrix_product(project):
    weights = {"w": noise(64, 64)}
    manifest = build_onnx(project, [("MatMul", ["x", "w"], "y")], (1, 5, 64), ["y"], weights, precision="fp16")
    assert manifest["size"] < 0.6 * weights["w"].nbytes
    assert manifest["metrics"]["sqnr_db"] > 60


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_reaches_the_npu_and_keeps_no_state_between_runs(project, cell, gates):
    nodes = [(cell, ["x", "w", "r"], ["", "h"], {"hidden_size": 4}), ("Flatten", ["h"], "f"), ("Gemm", ["f", "d"], "y")]
    weights = {"w": noise(1, 4 * gates, 3) / 2, "r": noise(1, 4 * gates, 4) / 2, "d": noise(4, 5)}
    lines = "validate.min_sqnr_db = 20", 'validate.files = "samples.npz"'
    manifest = build_onnx(project, nodes, (5, 1, 3), ["y"], weights, *lines, target="imx93")
    assert manifest["placement"]["cpu_ops"] == 0
    model = file.load(str(project / "build/a/imx93-int8/quantized.tflite"))
    assert not any(tensor.isVariable for tensor in model.subgraphs[0].tensors)


def test_a_product_with_constant_weights_reaches_the_npu(project):
    model = TfliteModel()
    model.op(
        "BATCH_MATMUL",
        [model.input((1, 5, 16)), model.constant(noise(16, 8))],
        (1, 5, 8),
        ("BatchMatMulOptions", {}),
        "y",
    )
    model.save(project / "m.tflite")
    manifest = build(project, "m.tflite", {"x": noise(9, 5, 16)}, 'targets = "imx93"', folder="a/imx93-int8")
    assert manifest["placement"]["cpu_ops"] == 0 and "BATCH_MATMUL" in manifest["rewrites"][-1]


def test_open_ended_slices_between_transposes_reach_the_npu(project):
    """As the converter leaves the blocks of YOLOv8."""
    model, shape, half = TfliteModel(), (1, 8, 5, 6), (1, 4, 5, 6)
    moved = model.op(
        "TRANSPOSE", [model.conv(model.input((1, 5, 6, 8)), (1, 5, 6, 8)), model.constant([0, 3, 1, 2])], shape
    )
    size = model.constant([-1, 4, -1, -1])
    first, second = (model.op("SLICE", [moved, model.constant([0, start, 0, 0]), size], half) for start in (0, 4))
    joined = model.op("ADD", [model.op("LOGISTIC", [first], half), second], half, ("AddOptions", {}))
    model.op("TRANSPOSE", [joined, model.constant([0, 2, 3, 1])], (1, 5, 6, 4), output="y")
    model.save(project / "m.tflite")
    manifest = build(project, "m.tflite", {"x": noise(9, 5, 6, 8)}, 'targets = "imx93"', folder="a/imx93-int8")
    assert manifest["placement"]["cpu_ops"] == 0


def test_a_model_that_would_lose_a_signature_fails(project):
    model = TfliteModel()
    model.conv(model.input((1, 4, 4, 3)), (1, 4, 4, 3), "y")
    model.model.subgraphs.append(copy.deepcopy(model.main))
    ends = [
        [schema.TensorMapT(name, each[0])] for name, each in ((b"x", model.main.inputs), (b"y", model.main.outputs))
    ]
    model.model.signatureDefs = [schema.SignatureDefT(*ends, name, index) for index, name in enumerate((b"a", b"b"))]
    model.save(project / "m.tflite")
    manifest = build(project, "m.tflite", {"x": noise(9, 4, 4, 3)}, 'targets = "cpu"', status=1)
    assert "only the first of the model's 2 signatures" in manifest["failures"][0]


def test_an_input_that_calibration_leaves_at_zero_is_named(project):
    models.onnx_model(project / "m.onnx", [("Add", ["x", "state"], "y")], {"x": (1, 4), "state": (1, 4)}, ["y"])
    manifest = build(project, "m.onnx", {"x": noise(9, 4), "state": np.zeros((9, 4))}, 'targets = "cpu"', status=3)
    assert 'the input "state" is zero in every calibration sample' in manifest["failures"][0]


def test_scores_that_share_a_scale_with_boxes_fail(project):
    nodes = [
        ("Mul", ["x", "far"], "boxes"),
        ("Sigmoid", ["x"], "scores"),
        ("Concat", ["boxes", "scores"], "y", {"axis": 0}),
    ]
    manifest = build_onnx(project, nodes, (4, 50), ["y"], {"far": np.float32([300])}, status=1)
    assert manifest["metrics"]["cosine"] > 0.999
    assert manifest["failures"][0].startswith('output "y", rows 4-7 are all zero')
