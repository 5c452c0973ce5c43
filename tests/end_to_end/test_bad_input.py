"""Each gets one message, with the cause and the fix."""

import shutil

import numpy as np
import pytest

from tests import models


def one_message(project, *fragments, status=3):
    printed = project.doit(status=status)
    for fragment in fragments:
        assert printed.count(fragment) == 1, printed
    assert printed.count("Fix:") + printed.count("Did you mean") == 1, printed
    return printed


@pytest.fixture
def digits(built):
    built.edit('["imx93"]', '["imx93", "cpu"]')
    return built


def test_a_missing_model(digits):
    digits.edit("digits.onnx", "digit.onnx")
    one_message(digits, 'recipes/digits.toml:4: models/digit.onnx does not exist. Did you mean "models/digits.onnx"?')
    assert digits.actions() == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\x1c\0\0\0TFL3 and so on", "starts like a TFLite model"),
        (b"\x89PNG\r\n", "starts like a PNG image"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"just some words", "models/digits.onnx is truncated, or is not an ONNX model"),
    ],
)
def test_an_empty_or_wrong_kind_of_model(digits, content, cause):
    digits.write("models/digits.onnx", content)
    one_message(digits, cause)


def test_a_truncated_onnx_model_leaves_no_old_deliverable(digits):
    digits.write("models/digits.onnx", (digits / "models/digits.onnx").read_bytes()[:9000])
    one_message(digits, "models/digits.onnx is truncated")
    assert digits.files("digits/imx93-int8") == ["export-read.log", "manifest.json"]
    assert (digits.manifest()["passed"], digits.manifest()["artifact"]) == (False, None)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.99])
def test_a_truncated_tflite_model(digits, kept):
    whole = (digits / "build/digits/imx93-int8/quantized.tflite").read_bytes()
    digits.write("cut.tflite", whole[: int(len(whole) * kept)])
    digits.edit("models/digits.onnx", "cut.tflite")
    one_message(digits, "cut.tflite is truncated")


def test_a_model_that_vela_has_compiled(digits):
    shutil.copy(digits / "build/digits/imx93-int8/digits.tflite", digits / "done.tflite")
    digits.edit("models/digits.onnx", "done.tflite")
    one_message(digits, "done.tflite is already compiled by Vela")


def test_a_kind_of_model_that_no_driver_reads(digits):
    digits.edit("models/digits.onnx", "model.txt")
    one_message(digits, "model.txt is of a kind that no driver reads")


def test_a_folder_that_is_not_a_saved_model(digits):
    digits.edit("models/digits.onnx", "models")
    one_message(digits, "models is a folder with no saved_model.pb")


@pytest.mark.parametrize(("size", "cause"), [(None, "models/w.bin, which is missing"), (100, "is truncated")])
def test_missing_or_short_external_data(digits, size, cause):
    path = digits / "models/digits.onnx"
    models.convolution(path, save_as_external_data=True, location="w.bin", size_threshold=0)
    data = (digits / "models/w.bin").read_bytes()
    (digits / "models/w.bin").unlink()
    if size:
        digits.write("models/w.bin", data[:size])
    one_message(digits, cause)


def test_an_empty_calibration_folder(digits):
    for path in (digits / "data/calibration").iterdir():
        path.unlink()
    one_message(digits, 'recipes/digits.toml:10: calibration: "data/calibration" is an empty folder')


def test_a_sample_of_the_wrong_shape(digits):
    np.save(digits / "data/calibration/odd.npy", np.zeros((5, 7), np.float32))
    one_message(digits, 'data/calibration/odd.npy has the shape [5, 7], but the model takes "image" [1, 1, 8, 8]')
    assert digits.files("digits/imx93-int8") == ["manifest.json", "quantize-samples.log"]


def test_a_broken_image(digits):
    digits.write("data/calibration/c.bmp", b"BM broken")
    one_message(digits, "data/calibration/c.bmp is not a readable image")


def test_a_dynamic_dimension_with_no_shapes_gives_the_line_to_write(digits):
    models.convolution(digits / "models/digits.onnx", ("batch", 3, 8, 8))
    one_message(digits, '"x" [?, 3, 8, 8] has a dynamic dimension', "shapes = { x = [1, 3, 8, 8] } in [export]")
    digits.append("[export]\nshapes = { x = [1, 3, 8, 8] }")
    digits.doit("export")


def test_shapes_that_the_model_cannot_take(digits):
    digits.append("[export]\nshapes = { image = [1, 1, 16, 16] }")
    one_message(digits, "check shapes in [export]")


def test_a_precision_that_the_target_lacks(digits):
    digits.edit("[source]", 'precision = "fp16"\n[source]')
    one_message(digits, "recipes/digits.toml:3: imx93 has no fp16", "[target.imx93] to one of int8, uint8, int16x8")


def test_a_quantized_source_asked_for_another_precision(digits):
    shutil.copy(digits / "build/digits/imx93-int8/quantized.tflite", digits / "int8.tflite")
    digits.edit("models/digits.onnx", "int8.tflite")
    digits.edit("[source]", 'precision = "int16x8"\n[source]')
    one_message(digits, "already quantized as int8")


def test_an_option_value_that_only_the_tool_can_refuse(built):
    built.append('[compiler]\nmemory_mode = "Roomy"')
    printed = built.doit(status=2)
    assert "Roomy" in printed.partition("failed:")[2]
    assert "Log: build/digits/imx93-int8/compile.log" in printed
    assert "digits.tflite" not in built.files("digits/imx93-int8")


def test_a_limit_that_cannot_be_measured_fails(built):
    built.edit('files = "data/holdout.npz"', "min_top1_accuracy = 0.5")
    one_message(built, "min_top1_accuracy is set, but top1_accuracy was not measured", status=1)
    assert built.manifest()["metrics"]["samples_from"] == "calibration"


def test_a_users_cache_module_is_named_in_one_line(built):
    built.write("cache.py", "")
    assert built.doit(status=3).splitlines() == [
        f'{built.root}/cache.py hides modelmake\'s own package "cache". Fix: rename it'
    ]
