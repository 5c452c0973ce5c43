"""Graphs that converters and compilers stumble over build without a word in the recipe."""

import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.models import TfliteModel, noise, onnx_model, run_in_litert
from toolchains.formats.tflite import file, graph, reader

WEIGHTS = {"w": noise(4, 3, 3, 3) / 4, "v": noise(4, 4, 1, 1) / 2}
CONV = ("Conv", ["x", "w"], "c", {"pads": [1] * 4})


def build(project, source, samples, precision="int8", target="imx93", more=""):
    """Gives the manifest, and the graph that went into the compiler."""
    np.savez(project / "samples.npz", **samples)
    recipe = f'targets = ["{target}"]\nprecision = "{precision}"\nsource.path = "{source}"\n'
    project.recipe(f'{recipe}calibration.files = "samples.npz"\n{more}')
    project.doit()
    folder = f"a/{target}-{precision}"
    return project.manifest(folder), reader.view(
        project / f"build/{folder}/{'a' if target == 'cpu' else 'quantized'}.tflite"
    )


def from_onnx(project, nodes, samples, weights=WEIGHTS, **options):
    onnx_model(
        project / "m.onnx", nodes, {name: (1, *each.shape[1:]) for name, each in samples.items()}, ["y"], weights
    )
    model = onnx.load(project / "m.onnx")
    for value in model.graph.input:
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(samples[value.name].dtype)
    onnx.save(model, project / "m.onnx")
    return build(project, "m.onnx", samples, **options)


def on_cpu(manifest):
    return [each["op"] for each in manifest["placement"]["refusals"]]


@pytest.fixture
def small_model(project, shared):
    def built(case):
        subprocess.run([sys.executable, shared / "small_models.py", case, project.root], check=True)
        project.doit()
        manifest = project.manifest("m/imx93-int8")
        assert manifest["precision"] == "int8" and manifest["metrics"]["sqnr_db"] > 28
        assert graph.unquantized(reader.view(project / "build/m/imx93-int8/quantized.tflite")) == []
        return manifest

    return built


def test_an_input_that_has_its_channels_last_keeps_its_shape(small_model):
    (given,) = small_model("channels_last_input")["inputs"]
    assert (given["shape"], given["axes"]) == ([1, 24, 32, 3], None)


@pytest.mark.heavy
def test_a_3d_convolution_is_quantized_and_on_the_npu(small_model):
    assert small_model("conv_3d")["placement"]["mac_share"] == 1


@pytest.mark.heavy
def test_a_state_has_one_scale_in_and_out(small_model):
    manifest = small_model("gru_with_state")
    steps = {each["name"]: (each["scale"], each["zero_point"]) for each in manifest["inputs"] + manifest["outputs"]}
    assert steps["state"] == steps["next"] and steps["x"] != steps["y"]
    assert on_cpu(manifest) == []


@pytest.mark.heavy
@pytest.mark.parametrize("case", ["instance_norm", "half_precision_source"])
def test_a_normalization_and_a_float16_file_run_wholly_on_the_npu(small_model, case):
    assert on_cpu(small_model(case)) == []


def test_a_state_that_a_tanh_writes_comes_out_in_the_inputs_scale_and_layout(project):
    nodes = [CONV, ("Conv", ["state", "v"], "r"), ("Add", ["c", "r"], "s"), ("Tanh", ["s"], "next")]
    shapes = {"x": (1, 3, 6, 8), "state": (1, 4, 6, 8)}
    onnx_model(project / "m.onnx", [*nodes, ("GlobalAveragePool", ["next"], "y")], shapes, ["y", "next"], WEIGHTS)
    manifest, _ = build(project, "m.onnx", {"x": noise(12, 3, 6, 8), "state": noise(12, 4, 6, 8, seed=1) / 2})
    assert manifest["inputs"][1] | {"name": "next"} == manifest["outputs"][1]


@pytest.mark.parametrize("precision", ["int8", "int16x8"])
def test_bytes_that_the_model_casts_need_no_float_operator(project, precision):
    nodes = [("Transpose", ["pixels"], "t", {"perm": [0, 3, 1, 2]}), ("Cast", ["t"], "f", {"to": 1})]
    nodes += [("Div", ["f", "most"], "x"), CONV, ("HardSwish", ["c"], "y")]
    samples = {"pixels": np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)}
    manifest, built = from_onnx(project, nodes, samples, WEIGHTS | {"most": np.float32(255)}, precision=precision)
    assert manifest["inputs"] == [
        {"name": "pixels", "shape": [1, 6, 8, 3], "dtype": "uint8", "scale": 1, "zero_point": 0, "axes": None}
    ]
    assert "float32" not in {tensor.dtype for tensor in built.tensors}
    assert on_cpu(manifest) == [] and manifest["metrics"]["sqnr_db"] > 30


@pytest.mark.heavy
def test_a_state_that_is_cut_from_a_wider_tensor_does_not_narrow_that_tensors_range(project):
    nodes = [("Concat", ["x", "state"], "j", {"axis": 1}), ("MatMul", ["j", "w"], "a")]
    nodes += [("Split", ["a", "parts"], ["y", "next"], {"axis": 1})]
    weights = {"w": noise(10, 9) * np.float32([4] * 5 + [0.3] * 4), "parts": np.array([5, 4])}
    onnx_model(project / "m.onnx", nodes, {"x": (1, 6), "state": (1, 4)}, ["y", "next"], weights)
    samples = {"x": noise(12, 6), "state": noise(12, 4, seed=1)}
    manifest, _ = build(project, "m.onnx", samples, target="cpu")
    assert manifest["inputs"][1] | {"name": "next"} == manifest["outputs"][1]
    found, _ = run_in_litert(project / "build/a/cpu-int8/a.tflite", samples["x"][:1], samples["state"][:1])
    np.testing.assert_allclose(found, (np.hstack([*samples.values()])[:1] @ weights["w"])[:, :5], atol=1)


@pytest.mark.heavy
def test_an_operator_that_onnx_defines_by_others_is_translated_and_a_zero_in_a_shape_keeps_its_meaning(project):
    nodes = [CONV, ("Reshape", ["c", "two"], "r"), ("Reshape", ["r", "same"], "s"), ("Softsign", ["s"], "t")]
    nodes += [("GroupNormalization", ["t", "gain", "gain"], "y", {"num_groups": 2})]
    weights = WEIGHTS | {"two": np.array([2, 96]), "same": np.array([0, 4, -1]), "gain": noise(4)}
    onnx_model(project / "m.onnx", nodes, {"x": (1, 3, 6, 8)}, ["y"], weights, opset=21)
    manifest, _ = build(project, "m.onnx", {"x": noise(12, 3, 6, 8)}, "fp32", "cpu")
    assert "onnx2tf" not in manifest["tools"] and manifest["metrics"]["sqnr_db"] > 80


@pytest.mark.heavy
def test_a_large_gain_is_not_taken_for_a_mask_and_a_mask_is_found_behind_a_reshape(project):
    nodes = [("MatMul", ["x", "w"], "s"), ("Mul", ["tiny", "gain"], "g"), ("Add", ["s", "g"], "t")]
    nodes += [
        ("Softmax", ["t"], "p"),
        ("Add", ["p", "mask"], "m"),
        ("Reshape", ["m", "rows"], "r"),
        ("Softmax", ["r"], "y"),
    ]
    weights = {"w": noise(8, 6) / 4, "gain": np.float32(1000), "mask": np.float32([[[0], [0], [-np.inf], [0]]])}
    samples = {"x": noise(30, 4, 8), "tiny": noise(30, 4, 6, seed=1) / 500}
    manifest, _ = from_onnx(project, nodes, samples, weights | {"rows": np.array([2, 12])}, target="cpu")
    assert "raised 1 softmax masks to just below the values that they mask" in manifest["rewrites"]
    assert manifest["metrics"]["sqnr_db"] > 22


@pytest.mark.heavy
def test_a_float_model_behind_a_quantized_input_keeps_that_input(project):
    model, shape = TfliteModel(), (1, 5, 5, 4)
    model.conv(
        model.op("DEQUANTIZE", [model.input(shape, dtype="uint8", scale=0.03, zero_point=128)], shape), shape, "y"
    )
    (project / "m.tflite").write_bytes(model.packed())
    manifest, _ = build(project, "m.tflite", {"x": noise(12, 5, 5, 4)}, target="cpu")
    assert manifest["metrics"]["sqnr_db"] > 30


def test_a_long_kernel_with_a_long_stride_runs_on_the_npu(project):
    nodes = [("Conv", ["x", "w"], "c", {"strides": [4], "pads": [4, 4]}), ("Relu", ["c"], "y")]
    manifest, _ = from_onnx(project, nodes, {"x": noise(12, 1, 400)}, {"w": noise(8, 1, 9) / 3})
    assert on_cpu(manifest) == [] and manifest["metrics"]["sqnr_db"] > 30


def test_an_infinite_mask_that_is_computed_from_an_input_still_masks(project):
    nodes = [("MatMul", ["x", "w"], "s"), ("Cast", ["hidden"], "h", {"to": 1}), ("Mul", ["h", "lowest"], "m")]
    nodes += [("Add", ["s", "m"], "t"), ("Softmax", ["t"], "y")]
    hidden = np.random.default_rng(0).permuted(np.tile(np.int32([0, 0, 0, 1, 1, 1]), (30, 1, 1)), axis=2)
    weights = {"w": noise(8, 6) / 2, "lowest": np.finfo(np.float32).min}
    manifest, _ = from_onnx(project, nodes, {"x": noise(30, 5, 8), "hidden": hidden}, weights, target="cpu")
    (shares,) = run_in_litert(project / "build/a/cpu-int8/a.tflite", noise(1, 5, 8), hidden[:1])
    assert not (shares * hidden[0]).any() and manifest["metrics"]["sqnr_db"] > 25


@pytest.mark.heavy
def test_a_layer_whose_integer_form_litert_refuses_stays_in_float(project):
    nodes = [CONV, ("Relu", ["kernel"], "k"), ("Conv", ["c", "k"], "y")]
    manifest, built = from_onnx(project, nodes, {"x": noise(12, 3, 6, 8), "kernel": noise(12, 4, 3, 3)}, target="cpu")
    assert graph.unquantized(built) == ["CONV_2D"] and manifest["metrics"]["sqnr_db"] > 25


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["c", "c_nhwc", "r"])
def test_a_layer_goes_by_any_name_that_the_source_has_for_it(project, name):
    onnx_model(
        project / "m.onnx", [CONV, ("Relu", ["c"], "r"), ("Conv", ["r", "v"], "y")], {"x": (1, 3, 6, 8)}, ["y"], WEIGHTS
    )
    manifest, _ = build(project, "m.onnx", {"x": noise(12, 3, 6, 8)}, more=f'converter.keep_16bit = ["{name}"]')
    assert 'kept 1 layer at 16 bits: CONV_2D "r"' in manifest["rewrites"]


@pytest.mark.heavy
def test_onnx2tf_converts_what_we_do_not_translate_and_leaves_a_channels_last_input_alone(project):
    nodes = [("Transpose", ["picture"], "x", {"perm": [0, 3, 1, 2]}), CONV, ("LRN", ["c"], "y", {"size": 3})]
    manifest, _ = from_onnx(project, nodes, {"picture": noise(12, 6, 8, 3)}, precision="fp32", target="cpu")
    assert 'converted by onnx2tf, for LRN "y"' in manifest["rewrites"]
    assert manifest["inputs"][0]["shape"] == [1, 6, 8, 3] and manifest["metrics"]["sqnr_db"] > 80


@pytest.mark.heavy
def test_a_conversion_is_judged_on_real_samples_and_not_on_noise(project):
    """On noise, which is positive, this output is the rounding error of a difference, enlarged."""
    nodes = [("Conv", ["x", "w"], "c"), ("Mul", ["c", "third"], "t"), ("Mul", ["t", "three"], "a")]
    nodes += [("Sub", ["a", "c"], "e"), ("Mul", ["e", "huge"], "rounding"), ("Neg", ["x"], "n"), ("Relu", ["n"], "r")]
    nodes += [("Conv", ["r", "loud"], "signal"), ("Add", ["signal", "rounding"], "y")]
    weights = WEIGHTS | {"third": np.float32(1 / 3), "three": np.float32(3), "huge": np.float32(1e5)}
    options = {"weights": weights | {"loud": 100 * WEIGHTS["w"]}, "precision": "fp32", "target": "cpu"}
    manifest, _ = from_onnx(project, nodes, {"x": noise(12, 3, 6, 8)}, **options)
    assert [each["name"] for each in project.actions() if "check" in each["name"]] == ["check", "check-2"]
    assert manifest["warnings"] == []


def with_stored_weights(store):
    """A convolution whose weights `store` adds, and the float weights that they stand for."""
    model, weights = TfliteModel(), np.rint(noise(4, 1, 1, 4) * 20).clip(0) / 64
    inputs = [model.input((1, 5, 5, 4)), store(model, weights.astype(np.float32)), model.constant(noise(4))]
    model.op("CONV_2D", inputs, (1, 5, 5, 4), ("Conv2DOptions", {"strideH": 1, "strideW": 1}), "y")
    return model, weights


def as_integers(model, weights):
    return model.constant((weights * 64).astype(np.int8), scale=[1 / 64] * 4)


def as_sparse_halves(model, weights):
    rows = weights.reshape(4, 4)
    stored = model.constant(rows[rows != 0].astype(np.float16))
    dense = [schema.DimensionMetadataT(denseSize=size) for size in (4, 1, 1)]
    last = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT([0, *np.count_nonzero(rows, axis=1).cumsum()]),
        arrayIndicesType=schema.SparseIndexVector.Int32Vector,
        arrayIndices=schema.Int32VectorT(rows.nonzero()[1].tolist()),
    )
    model.main.tensors[stored].shape = list(weights.shape)
    model.main.tensors[stored].sparsity = schema.SparsityParametersT([0, 1, 2, 3], None, [*dense, last])
    return model.op("DEQUANTIZE", [model.op("DENSIFY", [stored], weights.shape, dtype="float16")], weights.shape)


@pytest.mark.parametrize(("store", "kind"), [(as_integers, "int8"), (as_sparse_halves, "sparse")])
def test_weights_of_any_form_are_widened_and_then_quantized(project, store, kind):
    model, weights = with_stored_weights(store)
    (project / "m.tflite").write_bytes(model.packed())
    manifest, built = build(project, "m.tflite", {"x": (samples := noise(12, 5, 5, 4))})
    assert f"widened 1 {kind} constants to float32" in manifest["rewrites"]
    assert [node.op for node in built.nodes] == ["CONV_2D"] and on_cpu(manifest) == []
    (found,) = run_in_litert(project / "build/a/imx93-int8/quantized.tflite", samples[:1])
    np.testing.assert_allclose(found, samples[:1] @ weights.reshape(4, 4).T + noise(4), atol=0.06)


@pytest.mark.heavy
def test_changes_of_layout_cancel_in_a_tflite_source_too(project):
    model, last, first = TfliteModel(), (1, 5, 6, 4), (1, 4, 5, 6)
    moved = model.op("TRANSPOSE", [model.conv(model.input(last), last), model.constant([0, 3, 1, 2])], first)
    mean = model.op("MEAN", [moved, model.constant([2, 3])], (1, 4, 1, 1), ("ReducerOptions", {"keepDims": True}))
    gated = model.op("MUL", [moved, model.op("LOGISTIC", [mean], (1, 4, 1, 1))], first, ("MulOptions", {}))
    model.conv(model.op("TRANSPOSE", [gated, model.constant([0, 2, 3, 1])], last), last, "y")
    (project / "m.tflite").write_bytes(model.packed())
    manifest, built = build(project, "m.tflite", {"x": noise(12, 5, 6, 4)})
    assert [node.op for node in built.nodes] == ["CONV_2D", "MEAN", "LOGISTIC", "MUL", "CONV_2D"]
    assert "simplified the graph, which takes out 2 TRANSPOSE" in manifest["rewrites"] and on_cpu(manifest) == []


def test_mediapipes_transposed_convolution_becomes_a_builtin_one(project):
    model, weights, bias = TfliteModel(), noise(3, 2, 2, 4), noise(3, seed=1)
    inputs = [model.input((1, 5, 6, 4)), model.constant(weights), model.constant(bias)]
    model.op("CUSTOM", inputs, (1, 10, 12, 3), output="y")
    model.model.operatorCodes[-1].customCode = b"Convolution2DTransposeBias"
    model.main.operators[-1].customOptions = list(struct.pack("<3i", 1, 2, 2))
    file.save(model.model, project / "m.tflite")
    manifest, _ = build(project, "m.tflite", {"x": (samples := noise(12, 5, 6, 4))})
    wanted = np.einsum("nhwc,oyxc->nhywxo", samples[:1], weights).reshape(1, 10, 12, 3) + bias
    (found,) = run_in_litert(project / "build/a/imx93-int8/quantized.tflite", samples[:1])
    np.testing.assert_allclose(found, wanted, atol=0.2)
    assert on_cpu(manifest) == []
