"""A failure's worst layers, and `modelmake tune`."""

import numpy as np
import pytest

from tests.end_to_end.test_checks import spot_detector, spots
from tests.end_to_end.test_mixed_precision import SAMPLES, planted
from tests.models import noise, onnx_model

heavy = pytest.mark.heavy


@pytest.mark.heavy
def test_tune_mends_uneven_channels_and_then_starts_no_tool(project):
    gains = np.array([500, 1, 1, 1], np.float32).reshape(4, 1, 1, 1)
    weights = {"w": noise(4, 3, 1, 1) * gains, "v": noise(4, 4, 1, 1), "b": np.float32([-1e4, 0, 0, 0])}
    nodes = [("Conv", ["x", "w", "b"], "c"), ("Relu", ["c"], "uneven"), ("Conv", ["uneven", "v"], "y")]
    onnx_model(project / "m.onnx", nodes, {"x": (1, 3, 8, 8)}, ["y"], weights)
    np.save(project / "s.npy", noise(16, 3, 8, 8))
    head = 'targets = "cpu"\nsource.path = "m.onnx"\ncalibration.files = "s.npy"\n'
    project.recipe(f"{head}converter.per_channel = false  # as the vendor asks\n")
    printed = project.doit(status=1)
    assert 'CONV_2D "uneven' in printed.partition("The layers that lose most")[2].splitlines()[1]
    assert "modelmake tune a --target cpu" in printed
    assert project.manifest("a/cpu-int8")["worst_layers"][0]["sqnr_db"] < 10
    assert project.ran(status=1) == [] and project.manifest("a/cpu-int8")["worst_layers"]

    assert "Time ran out" in project.modelmake("tune", "a", "--minutes", "0.000001", status=1)
    printed = project.modelmake("tune", "a")
    assert "[converter]\nper_channel = true" in printed and "on the other half" in printed
    assert "\n0 tools ran" in project.modelmake("tune", "a", "--write")
    assert (project / "recipes/a.toml").read_text() == f"{head}converter.per_channel = true  # as the vendor asks\n"
    assert not any(each.startswith("quantize/") for each in project.ran())
    assert project.manifest("a/cpu-int8")["metrics"]["sqnr_db"] > 25


@heavy
def test_a_trial_that_cannot_be_built_is_not_started_again(built):
    built.append("min_sqnr_db = 200")
    assert "No trial passes" in built.modelmake("tune", "digits", status=1)
    assert "\n0 tools ran" in built.modelmake("tune", "digits", status=1)
    assert "\n2 tools ran" in built.modelmake("tune", "digits", "--retry", status=1)


@heavy
def test_tune_keeps_the_worst_layers_wide_only_on_a_target_that_takes_16_bits(project):
    planted(project)
    np.save(project / "samples.npy", SAMPLES)
    project.write("targets/narrow.toml", 'extends = "imx93"\nprecisions = ["int8"]')
    project.write("targets/board.toml", 'extends = "imx93"')
    rest = 'source.path = "m.tflite"\ncalibration.files = "samples.npy"\nconverter.escalate = false\n'
    project.recipe(f'targets = "narrow"\n{rest}validate.min_sqnr_db = 25')
    printed = project.modelmake("tune", "a")
    assert "int16x8" not in printed and "keep_16bit" not in printed and "keep_float = [" in printed

    project.edit("narrow", "board", "recipes/a.toml")
    project.append('converter.input_type = "uint8"  # which int16x8 cannot have', "recipes/a.toml")
    assert "keep_16bit = [" in project.modelmake("tune", "a", "--write")
    project.doit()
    manifest = project.manifest("a/board-int8")
    assert manifest["metrics"]["sqnr_db"] >= 25 and manifest["placement"]["cpu_ops"] == 0

    project.edit("min_sqnr_db = 25", "min_sqnr_db = 90", "recipes/a.toml")
    before = (project / "recipes/a.toml").read_text()
    assert "No trial passes" in project.modelmake("tune", "a", "--write", status=1)
    assert (project / "recipes/a.toml").read_text() == before
    assert "\n0 tools ran" in project.modelmake("tune", "a", status=1)


@heavy
def test_tune_takes_a_detector_s_scores_out_of_its_boxes_scale(project):
    spot_detector(project / "m.onnx")
    spots(project)
    project.recipe('targets = "cpu"\nsource.path = "m.onnx"\npreprocess.std = 255\ncalibration.files = "set/data.yaml"')
    # Stretched pictures leave the source near chance. With normalized boxes it is no longer seen to be a detector.
    assert "near-chance" in project.modelmake("tune", "a", status=1)
    project.append('preprocess.resize = "letterbox"\npreprocess.pad = 0', "recipes/a.toml")
    assert "split_outputs = true" in project.modelmake("tune", "a", "--write")
    project.doit()
    assert project.manifest("a/cpu-int8")["metrics"]["detection_agreement"] > 0.9


@heavy
def test_tune_gives_each_column_of_a_matrix_product_its_own_scale(project):
    weights = {"w": noise(8, 8) * np.float32([500, *[1] * 7]), "b": np.float32([-1e5, *[0] * 7])}
    nodes = [("MatMul", ["x", "w"], "p"), ("Add", ["p", "b"], "q"), ("Relu", ["q"], "y")]
    onnx_model(project / "m.onnx", nodes, {"x": (1, 5, 8)}, ["y"], weights)
    np.save(project / "s.npy", noise(16, 5, 8))
    project.recipe('targets = "cpu"\nprecision = "dynamic-int8"\nsource.path = "m.onnx"\nvalidate.files = "s.npy"')
    assert "per_channel_dense = true" in project.modelmake("tune", "a", "--write")
    project.doit()
    assert project.manifest("a/cpu-dynamic-int8")["metrics"]["sqnr_db"] > 30
