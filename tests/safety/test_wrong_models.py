"""A model that would not work on the board is not green."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

from buildsys.manifest.document import Manifest
from buildsys.tuning import search
from buildsys.verdict import boards
from tests.models import convolution
from tests.outputs import measure, yolo_head
from tests.project import BIN, EXAMPLE, wrapped
from toolchains.errors import Mistake
from toolchains.samples.truth import Labels

HOLDOUT = np.load(EXAMPLE / "holdout.npz")
NO_VALIDATION = ('files = "data/holdout.npz"\n', "")


def failing(project, folder="digits/imx93-int8"):
    return [each["name"] for each in project.manifest(folder)["checks"] if each["fails"] and not each["waived"]]


def with_metadata(project, **properties):
    model = onnx.load(project / "models/digits.onnx")
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, project / "models/digits.onnx")


def test_pictures_for_a_float_input_need_a_stated_scaling(built):
    built.edit("std = 255", "")
    printed = built.doit(status=3)
    assert all(usual in printed for usual in ("std = 255", "mean = 127.5", "123.675", "std = 1 "))


def test_init_guesses_no_scaling(built):
    (built / "recipes/digits.toml").unlink()
    assert "set mean and std" in built.modelmake("init", "models/digits.onnx", "--target", "imx93")
    assert "says how to scale them" in built.doit(status=3)
    built.edit("# mean = 0\n# std = 255", "mean = 0\nstd = 255")
    built.doit()
    assert built.manifest()["scaling_from"] == "recipe"


@pytest.mark.parametrize(
    "properties", [{"Image.NominalPixelRange": "Normalized_0_1"}, {"author": "Ultralytics", "task": "classify"}]
)
def test_an_onnx_file_brings_its_own_scaling_and_a_recipe_is_held_to_it(built, properties):
    with_metadata(built, **properties)
    built.edit("std = 255", "")
    built.doit()
    manifest = built.manifest()
    assert (manifest["preprocess"]["std"], manifest["scaling_from"]) == (255, "model")
    assert manifest["metrics"]["top1_accuracy"] > 0.97

    built.edit("[preprocess]", "[preprocess]\nmean = 20\nstd = 230")
    assert "the model's own metadata says mean = 0 and std = 255" in built.doit(status=1)


@pytest.mark.parametrize(
    ("model", "precision", "wanted"),
    [
        ("mobilenet_v1_0.25_128_quant.tflite", "uint8", (127.5, 127.5, "stretch")),
        ("yolov8n_int8_224.tflite", "dynamic-int8", (0, 255, "letterbox")),
    ],
)
def test_so_does_a_tflite_file(project, shared, model, precision, wanted):
    source = f'source.path = "{shared}/models/{model}"\nvalidate.files = "{shared}/samples/photos"'
    project.recipe(f'targets = "cpu"\nprecision = "{precision}"\n{source}')
    project.doit()
    preprocess = project.manifest(f"a/cpu-{precision}")["preprocess"]
    assert (preprocess["mean"], preprocess["std"], preprocess["resize"]) == wanted


def test_a_package_takes_no_picture_whose_scaling_nobody_has_stated(project):
    convolution(project / "m.onnx")
    project.recipe('targets = "cpu"\nprecision = "fp32"\nsource.path = "m.onnx"')
    project.doit("package")
    subprocess.run(["tar", "xf", "build/packages/a-cpu-fp32.tar.gz"], cwd=project.root, check=True)
    Image.new("RGB", (8, 8)).save(project / "picture.png")
    assert "is no .npy file" in project.doit("a-cpu-fp32/run.py", "picture.png", program="python", status=1)
    project.doit("a-cpu-fp32/check.py", program="python")


def test_ready_arrays_that_were_never_scaled_fail(built):
    np.savez(built / "data/floats.npz", image=HOLDOUT["image"].astype(np.float32))
    for files in ("data/calibration", "data/holdout.npz"):
        built.edit(files, "data/floats.npz")
    assert "save the samples as uint8" in built.doit(status=1)


def test_a_source_that_scores_near_chance_fails(built):
    np.savez(built / "data/holdout.npz", image=HOLDOUT["image"], labels=(HOLDOUT["labels"] + 1) % 10)
    printed = built.doit(status=1)
    assert failing(built) == ["near-chance"] and "[preprocess]" in printed and "class order" in printed
    assert "modelmake tune" not in printed
    built.append('waive = ["near-chance"]')
    assert built.ran() == []


def test_that_shows_on_the_few_samples_that_are_held_out(built):
    held = np.load(EXAMPLE / "holdout.npz")
    built.edit(*NO_VALIDATION)
    built.edit("data/calibration", "few.npz")
    for count in (20, 30):
        np.savez(built / "few.npz", image=held["image"][:count], labels=(held["labels"][:count] + 3) % 10)
        assert "scores near chance" in built.doit(status=1)


@pytest.mark.parametrize(
    ("answers", "labels", "chance"), [([0] * 10, [0] * 8 + [1] * 2, 0.8), ([0] * 9 + [1], [0] * 10, 0.25)]
)
def test_always_answering_the_commonest_class_is_chance_unless_there_is_no_other(answers, labels, chance):
    assert measure(np.eye(4)[answers], labels=labels)["observed"]["chance"]["value"] == pytest.approx(chance)


def test_a_label_for_a_class_that_the_detector_lacks_is_a_mistake():
    labels = [Labels(array=np.array([[57, 0.5, 0.25, 0.5, 0.25]]))]
    with pytest.raises(
        Mistake, match=r"(?s)class 57, but the model's classes are 0 to 17.*class order.*\[preprocess\]"
    ):
        measure(yolo_head([(1, 0.9, 32, 16, 32, 16)], classes=18), labels=labels)


@pytest.mark.heavy
def test_a_detector_passes_on_its_labels_and_fails_on_labels_that_count_from_1(project, shared):
    pictures = sorted((shared / "labelled/coco").rglob("*.jpg"))

    def lay_out(shift):
        for picture in pictures[:30]:
            label = Path(str(picture.with_suffix(".txt")).replace("/images/", "/labels/"))
            rows = [line.split() for line in label.read_text().splitlines()] if label.exists() else []
            lines = (" ".join([str(int(row[0]) + shift), *row[1:]]) for row in rows if row and row[0] != "79")
            project.write(f"set/Images/{picture.name}", picture.read_bytes())
            project.write(f"set/Labels/{picture.stem}.txt", "\n".join(lines))

    model = shared / "models/yolov8n_full_integer_quant_224.tflite"
    project.recipe(f'targets = "cpu"\nsource.path = "{model}"\npreprocess.std = 255\nvalidate.files = "set/Images"')
    lay_out(0)
    project.doit()
    assert project.manifest("a/cpu-int8")["metrics"]["source_map50"] > 0.2
    lay_out(1)
    project.doit(status=1)
    assert failing(project, "a/cpu-int8") == ["near-chance"]


@pytest.mark.heavy
@pytest.mark.gigabytes
def test_resnet18_is_green_as_it_comes_and_red_with_raw_pixels(project, shared):
    samples = (
        f'{table}.files = "{shared}/labelled/imagenet/{folder}"'
        for table, folder in (("calibration", "calibration"), ("validate", "holdout"))
    )
    project.recipe("\n".join(['targets = "imx93"', 'source.hub = "timm/resnet18.a1_in1k"', *samples]))
    project.doit()
    manifest = project.manifest("a/imx93-int8")
    assert manifest["metrics"]["top1_accuracy"] > 0.75 and manifest["placement"]["cpu_ops"] == 0
    project.append("preprocess = { mean = 0, std = 1 }", "recipes/a.toml")
    project.doit(status=1)
    assert "near-chance" in failing(project, "a/imx93-int8")


def test_a_quantized_source_fed_far_outside_its_range_fails(built):
    shutil.copy(built / "build/digits/imx93-int8/quantized.tflite", built / "models/digits.tflite")
    built.edit("digits.onnx", "digits.tflite")
    built.edit("std = 255", "std = 1")
    built.doit(status=1)
    assert "sample-range" in failing(built)


def calibrated_and_measured(project):
    """The files that each stage read."""
    lines = project.modelmake("cache", "explain", "validate:digits:imx93:int8").split("\n\n")
    blocks = (
        next(each for each in lines if each.startswith(f"{stage}:digits:imx93:int8 samples"))
        for stage in ("quantize", "validate")
    )
    return [{line.rpartition("/")[2] for line in block.splitlines() if " from data/" in line} for block in blocks]


def test_with_no_validation_files_a_part_of_the_pictures_is_held_out_and_stays_so(built):
    built.edit(*NO_VALIDATION)
    assert "too few to hold a part out" in built.doit()
    for index, pixels in enumerate(HOLDOUT["image"][:88]):
        Image.fromarray(pixels).save(built / f"data/calibration/{index}.png")
    assert "calibration samples" not in built.doit()
    kept, held = calibrated_and_measured(built)
    metrics = built.manifest()["metrics"]
    assert (len(kept | held), kept & held, metrics["samples"], metrics["samples_from"]) == (
        100,
        set(),
        len(held),
        "held-out",
    )
    assert 10 <= len(held) <= 30

    (built / "data/calibration").rename(built / "data/moved")
    built.edit("data/calibration", "data/moved")
    Image.fromarray(HOLDOUT["image"][99]).save(built / "data/moved/00-new.png")
    built.doit()
    assert [each - {"00-new.png"} for each in calibrated_and_measured(built)] == [kept, held]


def test_so_is_a_part_of_the_samples_in_one_file(built):
    built.edit(*NO_VALIDATION)
    built.edit("data/calibration", "data/holdout.npz")
    built.doit()
    manifest = built.manifest()
    calibrated, metrics = manifest["built_from"]["files"]["calibration"]["samples"], manifest["metrics"]
    assert (calibrated + metrics["samples"], metrics["samples_from"]) == (450, "held-out")
    assert [each for each in manifest["warnings"] if "too few samples to tell" not in each] == []
    assert metrics["labelled_samples"] == metrics["samples"] and metrics["top1_accuracy"] > 0.95


def test_wrapped_tools_get_two_sides_of_the_pictures_and_both_get_the_other_files(project):
    for name in (*(f"{index}.png" for index in range(40)), "labels.csv"):
        project.write(f"data/{name}", name)
    run = json.dumps(["sh", "-c", "ls {validation}; echo {} > {output}"])
    compiling = wrapped(script='ls {calibration} > "$2"')
    project.recipe(f'calibration.files = "data"\n{compiling}\n[validate]\ndriver = "command"\nrun = {run}')
    project.doit()
    measured = set(re.findall(r"^\w+\.\w+$", (project / "build/a/cpu-int8/validate.log").read_text(), re.MULTILINE))
    calibrated = set(project.result().split())
    assert (calibrated & measured, len(calibrated | measured)) == ({"labels.csv"}, 41)


def test_imx93_is_built_for_its_newest_bsp_and_wholly_on_the_npu(built):
    manifest = built.manifest()
    assert (manifest["bsp"], manifest["tools"]["vela"]["versions"]["ethos-u-vela"]) == ("6.12.34", "4.3.0")
    assert manifest["placement"]["cpu_ops"] == 0


def test_a_plug_in_cannot_take_a_built_in_drivers_name(project):
    project.recipe(wrapped())
    project.write("site/acme.py", "from toolchains.drivers.command import DRIVER\n")
    project.write("site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    project.write("site/acme-1.dist-info/entry_points.txt", "[modelmake.drivers]\nvela = acme:DRIVER\n")
    printed = project.doit(env={"PYTHONPATH": str(project / "site")}, status=3)
    assert 'the driver "vela" of the plug-in acme (acme:DRIVER) has the name of a built-in one' in printed


@pytest.mark.parametrize("path", ["/opt/acme", "/opt/acme/bin/python"])
def test_an_sdk_that_does_not_answer_is_given_up_on(project, path):
    project.write(
        "modelmake.toml", f'[sdk.acme]\npath = "{path}"\ncommand = ["sh", "-c", "sleep 600 & wait"]\ntimeout = 0.5'
    )
    project.recipe(wrapped(extra='sdk = "acme"'))
    assert "it gave no answer for 0.5 s" in project.doit(status=3)


@pytest.mark.parametrize(("on_npu", "on_cpu", "missed"), [(0, 7, True), (7, 0, False)])
def test_a_board_and_a_search_read_an_uncounted_mac_share_as_a_build_does(built, on_npu, on_cpu, missed):
    manifest = Manifest(**built.manifest() | {"limits": {"min_mac_share": 0.5}, "default_limits": []})
    placement = manifest.placement.changed(mac_share=None, accelerator_ops=on_npu, cpu_ops=on_cpu)
    run = boards.BoardRun(digest=manifest.digest, device="desk", log="", placement=placement)
    on_board = boards.amended(manifest, run)
    assert (on_board.passed, on_board.warnings) == (not missed, [])
    trial = SimpleNamespace(manifest=manifest.changed(placement=placement), stage="validate")
    assert search.missed(trial) == ["min_mac_share"] * missed


@pytest.mark.parametrize("command", ["info package", "list --all"])
def test_a_reader_that_stops_early_gets_no_traceback(project, command):
    project.recipe(wrapped())
    done = subprocess.run(f"{BIN}/doit {command} | true", shell=True, cwd=project.root, capture_output=True, text=True)
    assert done.stderr == ""


def test_one_damaged_manifest_does_not_stop_a_folders_diff(project):
    for name in "ab":
        project.recipe(wrapped(), name)
    project.doit()
    shutil.copytree(project / "build", project / "before")
    project.write("model.txt", "other")
    project.doit()
    project.write("before/a/cpu-int8/manifest.json", "{")
    printed = project.modelmake("diff", "before", "build")
    assert "before/a/cpu-int8/manifest.json is damaged" in printed
    assert printed.endswith("2 variants: 1 changed, 1 unreadable\n")
