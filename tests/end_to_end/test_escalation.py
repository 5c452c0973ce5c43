"""The build takes stronger steps by itself where plain int8 loses accuracy."""

import itertools

import numpy as np
import pytest
from PIL import Image

from benchmarks import accuracy
from benchmarks.zoo.models import Folders, models
from tests import coco, uneven_models
from tests.end_to_end.test_mixed_precision import SAMPLES, planted
from tests.models import noise, onnx_model, run_in_litert
from toolchains.formats.tflite import file, reader, widening

heavy = pytest.mark.heavy
HEAD = 'source.path = "m.onnx"\ncalibration.files = "s.npy"\nvalidate.files = "held.npy"\n'


def uneven(project, target="imx93", lines="", activation="hardswish"):
    uneven_models.write(project / "m.onnx", activation)
    np.save(project / "s.npy", uneven_models.SAMPLES)
    np.save(project / "held.npy", noise(8, *uneven_models.SHAPE[1:], seed=10))
    project.recipe(f'targets = "{target}"\n{HEAD}{lines}')


def steps(manifest, kept=True):
    return [each["step"] for each in manifest["escalation"]["attempts"] if each["kept"] or not kept]


def test_a_model_that_meets_the_goal_gets_no_further_step(built):
    assert steps(manifest := built.manifest(), kept=False) == ["plain"]
    assert manifest["escalation"]["attempts"][0]["value"] > manifest["escalation"]["goal"]
    assert "npu_plain_ms" not in manifest["metrics"]


def test_uneven_channels_are_cured_unasked_and_only_the_calibration_samples_decide_the_bytes(project):
    uneven(project)
    printed = project.doit()
    assert 'equalize, to win back accuracy with the step "equalize" <-' in printed
    manifest = project.manifest("a/imx93-int8")
    assert "equalize" in steps(manifest) and "widen" not in steps(manifest)
    assert manifest["metrics"]["sqnr_db"] > 24 and manifest["placement"]["cpu_ops"] == 0
    assert any(each.startswith("evened out the channels") for each in manifest["rewrites"])
    assert 0 < manifest["metrics"]["npu_plain_ms"] < manifest["metrics"]["npu_time_ms"]

    np.save(project / "held.npy", noise(8, *uneven_models.SHAPE[1:], seed=11))
    project.append('validate.min_sqnr_db = 1\nvalidate.task = "generic"', "recipes/a.toml")
    assert all(each.startswith("validate/") for each in project.ran())
    np.save(project / "s.npy", uneven_models.SAMPLES[::-1])
    project.doit()
    assert project.manifest("a/imx93-int8")["digest"] == manifest["digest"]


@heavy
def test_one_key_turns_escalation_off(project):
    uneven(project, "cpu", "converter.escalate = false\nvalidate.min_sqnr_db = 20")
    assert "escalate = true in [converter]" in project.doit(status=1)
    manifest = project.manifest("a/cpu-int8")
    assert manifest["escalation"] is None and manifest["metrics"]["sqnr_db"] < 12


@heavy
def test_a_hardswish_that_the_recipe_keeps_in_float_is_not_taken_apart(project):
    uneven(project, "cpu", 'converter.keep_float = ["h"]\nvalidate.waive = ["default-accuracy"]')
    project.doit()
    assert 'kept 1 layer in float: HARD_SWISH "h"' in project.manifest("a/cpu-int8")["rewrites"]


@heavy
@pytest.mark.parametrize("activation", ["silu", "spelt"])
def test_the_quantizer_for_qualcomm_gains_from_the_same_steps(project, activation):
    uneven(project, "cpu", 'converter.driver = "onnx-qdq"\ncompiler.driver = "none"', activation)
    project.doit()
    manifest = project.manifest("a/cpu-int8")
    assert "equalize" in steps(manifest) and manifest["metrics"]["sqnr_db"] > 22
    assert manifest["escalation"]["attempts"][0]["sqnr_db"] < 12


@heavy
@pytest.mark.gigabytes
@pytest.mark.parametrize("target", ["qcs6490", "rk3588"])
def test_an_equalized_model_stays_on_the_npu_of_other_vendors(project, target):
    uneven(project, target)
    project.doit()
    manifest = project.manifest(f"a/{target}-int8")
    assert any(each.startswith("evened out the channels") for each in manifest["rewrites"])
    assert manifest["metrics"]["sqnr_db"] > 20 and manifest["placement"]["cpu_ops"] == 0


@heavy
def test_only_a_target_that_takes_16_bits_gets_them_and_a_key_that_is_set_stays(project):
    planted(project)
    np.save(project / "s.npy", SAMPLES)
    head = 'source.path = "m.tflite"\ncalibration.files = "s.npy"\n'
    project.recipe(f'targets = ["imx93", "imx8mp"]\n{head}')
    project.recipe(f'targets = "imx93"\n{head}converter = {{ keep_16bit = [], calibration_method = "minmax" }}', "set")
    project.recipe(f'targets = "cpu"\n{head}', "new")
    project.recipe(f'targets = "cpu"\n{head}target.cpu.runtime = "2.14"', "old")
    project.doit(status=1)
    assert project.manifest("new/cpu-int8")["needs_runtime"].startswith("LiteRT 2.3")
    assert "widen" not in steps(project.manifest("old/cpu-int8"), kept=False)
    wide, narrow, stated = map(project.manifest, ("a/imx93-int8", "a/imx8mp-int8", "set/imx93-int8"))
    assert "widen" in steps(wide) and wide["metrics"]["sqnr_db"] > 24 and wide["placement"]["cpu_ops"] == 0
    assert wide["precision"] == "int8" and any("16 bits: CONV_2D" in each for each in wide["rewrites"])
    assert "widen" not in steps(narrow, kept=False) and "ranges" in steps(narrow, kept=False)
    assert {"widen", "ranges"}.isdisjoint(steps(stated, kept=False))


@heavy
def test_a_dense_layer_gets_a_scale_for_each_channel_in_a_form_that_an_old_vela_takes(project):
    weights = {"w": noise(16, 16) * np.float32([500, *[1] * 15]), "b": np.float32([-1e5, *[0] * 15])}
    nodes = [("MatMul", ["x", "w"], "p"), ("Add", ["p", "b"], "q"), ("Relu", ["q"], "y")]
    onnx_model(project / "m.onnx", nodes, {"x": (1, 5, 16)}, ["y"], weights)
    np.save(project / "s.npy", noise(16, 5, 16))
    np.save(project / "held.npy", noise(16, 5, 16, seed=1))
    project.recipe(f'targets = "imx93"\ncompiler.version = "3.12.0"\n{HEAD}')
    project.doit()
    manifest = project.manifest("a/imx93-int8")
    assert "dense" in steps(manifest) and manifest["metrics"]["sqnr_db"] > 25 and manifest["placement"]["cpu_ops"] == 0
    assert "FULLY_CONNECTED" not in reader.view(str(project / "build/a/imx93-int8/quantized.tflite")).describe()["ops"]


def test_the_reference_kernels_can_measure_a_model(built):
    fast = built.manifest()["metrics"]["sqnr_db"]
    built.append("reference_kernels = true")
    assert built.ran()[0] == "validate/run-model"
    assert built.manifest()["metrics"]["sqnr_db"] == pytest.approx(fast, abs=1)
    assert '"reference": true' in (built / "build/digits/imx93-int8/validate-run-model.log").read_text()


def trained(name, tmp_path, shared):
    return accuracy.start(models()[name], accuracy.CASES[name], Folders(tmp_path, shared))


@heavy
def test_a_face_detector_with_raw_logits_keeps_its_faces_and_is_red_without_escalation(tmp_path, shared):
    project = trained("face-detector", tmp_path, shared)
    for picture in sorted((project / "samples/val").iterdir())[100:]:
        picture.unlink()
    plain, ours = (accuracy.build(project, each).manifest for each in ("plain", "ours"))
    assert not plain.passed and ours.passed and ours.placement.cpu_ops == 0

    def best_logit(model, pixels):
        return next(each for each in run_in_litert(model, pixels) if each.shape[-1] == 1).max()

    kept = []
    for picture in (project / "samples/val").iterdir():
        pixels = np.asarray(Image.open(picture).resize((128, 128), Image.BILINEAR), np.float32)[None] / 127.5 - 1
        if best_logit(project / "face-detector.tflite", pixels) >= 0:
            kept.append(best_logit(project / "build/ours/imx93-int8/quantized.tflite", pixels) >= 0)
    assert len(kept) > 30 and np.mean(kept) >= 0.95


def letterboxed(picture, rows, place, mirrored, size=224):
    """`place` runs from 0 to 1 along the free room."""
    sides = np.rint(np.array(picture.size) * size / max(picture.size)).astype(int)
    canvas, corner = Image.new("RGB", (size, size), (114,) * 3), np.rint((size - sides) * place).astype(int)
    canvas.paste(picture.resize(tuple(sides), Image.BILINEAR), tuple(corner.tolist()))
    rows = (rows * [1, *sides, *sides] + [0, *corner, 0, 0]) / [1, *[size] * 4]
    pixels = np.asarray(canvas, np.float32)[None] / 255
    if mirrored:
        pixels, rows[:, 1] = pixels[:, :, ::-1], 1 - rows[:, 1] - rows[:, 3]
    return pixels, rows


@heavy
def test_yolov8n_loses_under_a_point_of_map_over_six_views_of_the_held_out_pictures(tmp_path, shared):
    """One view of 85 pictures moves even the float model's score by more than that."""
    project = trained("yolov8n", tmp_path, shared)
    manifest = accuracy.build(project, "ours").manifest
    assert manifest.passed and manifest.placement.cpu_ops == 0 and manifest.value("box_agreement") > 0.955
    widening.to_float32(model := file.load(str(project / "yolov8n.tflite")))
    file.save(model, str(tmp_path / "float.tflite"))
    paths = tmp_path / "float.tflite", project / "build/ours/imx93-int8/quantized.tflite"
    pictures, scores = list(coco.labelled(shared / "labelled/coco")), []
    for view in itertools.product((0.5, 0.4, 0.6), (False, True)):
        frames, truths = zip(*(letterboxed(*each, *view) for each in pictures), strict=True)
        found = ([coco.yolo_objects(run_in_litert(path, each)[0][0]) for each in frames] for path in paths)
        scores.append([coco.mean_average_precision(truths, each) for each in found])
    print(np.round(scores, 4), np.mean(scores, 0))
    assert np.mean(scores, 0)[0] > 0.27 and -np.diff(np.mean(scores, 0)) < 0.01


@heavy
@pytest.mark.gigabytes
def test_mobilenet_v3_keeps_its_accuracy_in_8_bits(tmp_path, shared):
    project = trained("mobilenetv3-small", tmp_path, shared)
    manifest, as_qdq = (accuracy.build(project, each).manifest for each in ("ours", "onnx-ours"))
    assert manifest.passed and manifest.value("top1_drop") <= 0.03 and manifest.value("mac_share") >= 0.95
    assert not any("16 bits" in each for each in manifest.rewrites)
    assert as_qdq.passed and as_qdq.value("top1_drop") <= 0.03
