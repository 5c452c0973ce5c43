"""`input_layout` in [export]."""

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from tests import models
from tests.models import noise, run_in_litert
from tests.stand_ins.mediatek import installs
from toolchains.formats.onnx import edits
from toolchains.formats.tflite import reader

pytestmark = pytest.mark.heavy

heavy = pytest.mark.heavy
MEAN, STD = np.array([10, 120, 200]), np.array([50, 60, 70])
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 8, 3), np.uint8)
READY = ((PIXELS - MEAN) / STD).astype(np.float32)


def source(project, layout):
    nodes = [("Conv", ["first" if layout == "nhwc" else "x", "w"], "y", {"kernel_shape": [3, 3]})]
    nodes[:0] = [("Transpose", ["x"], "first", {"perm": [0, 3, 1, 2]})] * (layout == "nhwc")
    shape = (1, 6, 8, 3) if layout == "nhwc" else (1, 3, 6, 8)
    models.onnx_model(project / "m.onnx", nodes, {"x": shape}, ["y"], {"w": noise(4, 3, 3, 3)})
    (project / "pictures").mkdir()
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(project / f"pictures/{index}.png")
    np.save(project / "arrays.npy", in_layout(READY, layout))


def in_layout(values, layout):
    return values if layout == "nhwc" else values.transpose(0, 3, 1, 2)


def build(project, layout, target="cpu", **options):
    """Calibrated on pictures, and validated on the same as arrays."""
    project.recipe(f"""
        targets = "{target}"
        source.path = "m.onnx"
        export.input_layout = "{layout}"
        preprocess = {{ mean = {MEAN.tolist()}, std = {STD.tolist()} }}
        calibration.files = "pictures"
        validate.files = "arrays.npy"
    """)
    printed = project.doit(**options)
    return " ".join(printed.split()) if options.get("status") else project.manifest(f"a/{target}-int8")


def test_a_moved_input_keeps_its_name_and_gives_the_same_results(project):
    source(project, "nchw")
    model = onnx.load(project / "m.onnx")
    model.ir_version = 10
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": in_layout(READY[:1], "nchw")})
    edits.move_input(model, "x", [0, 2, 3, 1])
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": READY[:1]})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@heavy
@pytest.mark.parametrize(
    ("before", "after", "axes"),
    [
        ("nhwc", "nchw", [0, 3, 1, 2]),
        ("nchw", "nhwc", [0, 2, 3, 1]),
        ("nchw", "nchw", None),
        ("nhwc", "nhwc", None),
    ],
)
def test_the_deliverable_takes_the_layout_asked_for(project, before, after, axes):
    source(project, before)
    manifest, given = build(project, after), in_layout(READY[:1], after)
    assert (manifest["inputs"][0]["shape"], manifest["inputs"][0]["axes"]) == (list(given.shape), axes)
    assert manifest["metrics"]["sqnr_db"] > 35
    assert manifest["inputs"][0]["scale"] == pytest.approx(np.ptp(READY) / 255)

    expected = onnxruntime.InferenceSession(project / "build/a/exported.onnx").run(None, {"x": given})[0]
    direct = np.einsum("chwij,ocij->ohw", windows(in_layout(READY, "nchw")[0]), noise(4, 3, 3, 3))
    np.testing.assert_allclose(expected[0], direct, atol=1e-4)
    actual = run_in_litert(project / "build/a/cpu-int8/a.tflite", given)[0]
    np.testing.assert_allclose(actual, expected.transpose(manifest["outputs"][0]["axes"] or range(4)), atol=0.5)
    first = reader.view(project / "build/a/cpu-int8/a.tflite").nodes[0]
    assert first.op == ("CONV_2D" if after == "nhwc" else "TRANSPOSE")


def windows(picture):
    return np.lib.stride_tricks.sliding_window_view(picture, (3, 3), (1, 2))


@heavy
def test_a_converter_that_keeps_onnx_takes_the_layout_too(project):
    source(project, "nchw")
    project.write(
        "targets/plain.toml",
        'precisions = ["int8"]\nconverter.driver = "onnx-qdq"\ncompiler.driver = "none"\ndescription = "ONNX"',
    )
    manifest = build(project, "nhwc", "plain")
    assert (manifest["inputs"][0]["shape"], manifest["inputs"][0]["axes"]) == ([1, 6, 8, 3], [0, 2, 3, 1])
    assert manifest["metrics"]["sqnr_db"] > 35


@heavy
def test_a_model_without_an_input_of_four_axes_has_no_layout(project):
    source(project, "nchw")
    models.onnx_model(project / "m.onnx", [("Relu", ["x"], "y")], {"x": (1, 5)}, ["y"])
    assert 'input_layout is for inputs with four axes, and the model takes "x" [1, 5]' in build(
        project, "nhwc", status=3
    )


@heavy
def test_a_converter_that_moves_the_axes_again_fails_the_build(project, tmp_path):
    source(project, "nchw")
    project.write("targets/mdla.toml", 'extends = "cpu"\nconverter.driver = "mtk_converter"')
    env = {"MODELMAKE_SDK_MTK_CONVERTER": str(installs.converter_python(tmp_path / "python"))}
    printed = build(project, "nchw", "mdla", env=env, status=1)
    assert 'the tools of mdla do not keep input_layout: "x" has become [1, 6, 8, 3]' in printed
    assert build(project, "nhwc", "mdla", env=env)["inputs"][0]["axes"] == [0, 2, 3, 1]
