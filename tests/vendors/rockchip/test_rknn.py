"""Rockchip's targets, with the real rknn-toolkit2."""

import json
import shutil

import numpy as np
import onnx
import pytest

from buildsys.conformance import Conformance
from cache import upkeep
from cache.backends.folder import FolderBackend
from cache.digest import digest_file
from tests import servers
from tests.models import noise, onnx_model
from tests.project import ROOT, Project
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.vendors.rockchip.rknn import file

pytestmark = [pytest.mark.heavy, pytest.mark.gigabytes]

CHIPS = ("rk3588", "rk3576", "rk3568", "rk3566")
CONV = ("Conv", ["x", "w"], "c", {"pads": [1] * 4})
DIGITS = "digits/rk3588-int8"


def small(project, nodes, *lines, targets=("rk3588",), inputs=None, outputs=("y",), weights=()):
    inputs = inputs or {"x": (1, 3, 8, 8)}
    onnx_model(project / "m.onnx", nodes, inputs, outputs, {"w": noise(4, 3, 3, 3), **dict(weights)})
    np.savez(project / "s.npz", **{name: noise(8, *shape[1:]) for name, shape in inputs.items()})
    head = [f"targets = {json.dumps(targets)}", 'source.path = "m.onnx"', 'calibration.files = "s.npz"']
    project.recipe("\n".join([*head, *lines]))


def summary(path):
    """What the toolkit says of a file, at its end. The driver reads other fields."""
    data = path.read_bytes()
    return json.loads(data[data.rindex(b'{"connection"') :])


def add_digits(project):
    project.add_digits()
    project.edit("imx93", "rk3588")


@pytest.fixture(scope="module")
def _digits(tmp_path_factory):
    home = tmp_path_factory.mktemp("rknn")
    project = Project.create(home / "project", home / "store")
    add_digits(project)
    project.doit()
    return home


@pytest.fixture
def digits(_digits, tmp_path):
    shutil.copytree(_digits, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path / "project", tmp_path / "store")


class TestConformance(Conformance):
    target = "rk3588"


def test_the_example_recipe_builds(project):
    shutil.copytree(ROOT / "recipes", project / "recipes")
    project.doit("digits-rockchip")
    for target in ["rk3588", "rk3566"]:
        manifest = project.manifest(f"digits-rockchip/{target}-int8")
        assert (manifest["accuracy"], manifest["placement"]["cpu_ops"]) == ("passed", 0)


def test_mnist_keeps_its_accuracy_and_is_described_as_the_board_meets_it(project, shared):
    (project / "data").symlink_to(shared)
    project.recipe("""
        targets = ["rk3588"]
        precision = ["int8", "fp16"]
        source.path = "data/models/mnist.onnx"
        preprocess.std = 255
        calibration.files = "data/samples/mnist_calibration.npz"
        converter.remove_reshape = true
        validate = { files = "data/samples/mnist_validation.npz", min_top1_accuracy = 0.985, max_cpu_ops = 0 }
    """)
    project.doit()
    whole, half = project.manifest("a/rk3588-int8"), project.manifest("a/rk3588-fp16")
    assert whole["metrics"]["top1_accuracy"] >= 0.985 and whole["metrics"]["samples"] == 1000
    assert (whole["measured_on"], whole["needs_runtime"]) == ("quantized", "librknnrt 2.5.0")
    assert whole["inputs"] == [
        {
            "name": "Input3",
            "shape": [1, 28, 28, 1],
            "dtype": "int8",
            "scale": pytest.approx(1 / 255),
            "zero_point": -128,
            "axes": [0, 2, 3, 1],
            "runtime_applies": {"mean": [0], "std": [255]},
        }
    ]
    assert whole["outputs"][0]["shape"] == [1, 10, 1, 1]
    assert "converted opset 8 to 12" in whole["rewrites"][0]
    assert (half["precision"], half["outputs"][0]["dtype"], half["outputs"][0]["scale"]) == ("fp16", "float16", None)
    assert half["metrics"]["sqnr_db"] > whole["metrics"]["sqnr_db"] + 20


def test_each_target_gets_a_file_for_its_own_chip(project):
    small(project, [CONV, ("Relu", ["c"], "y")], "validate = { min_sqnr_db = 30, max_cpu_ops = 0 }", targets=CHIPS)
    project.doit()
    for chip in CHIPS:
        path = project / f"build/a/{chip}-int8/a.rknn"
        assert summary(path)["target_platform"] == [chip] == [file.read(path.read_bytes()).chip]
    with pytest.raises(Damaged):
        file.read(path.read_bytes()[:-20])


def test_an_older_runtime_gets_a_file_from_its_own_toolkit(project):
    small(project, [CONV, ("Relu", ["c"], "y")], 'target.rk3588.runtime = "2.3.2"', "validate.min_sqnr_db = 30")
    project.doit()
    assert summary(project / "build/a/rk3588-int8/a.rknn")["version"] == "2.3.2"
    assert project.manifest("a/rk3588-int8")["needs_runtime"] == "librknnrt 2.3.2"


def test_an_operator_that_the_npu_lacks_fails_max_cpu_ops_by_name(project):
    nodes = [CONV, ("Sin", ["c"], "s"), ("Conv", ["s", "v"], "y")]
    small(project, nodes, "validate.max_cpu_ops = 0", weights={"v": noise(4, 4, 1, 1)})
    printed = project.doit(status=1)
    assert "cpu_ops is 1, above max_cpu_ops = 0" in printed and "Sin: rknn-toolkit2 left it to the CPU" in printed
    placement = project.manifest("a/rk3588-int8")["placement"]
    assert (placement["evidence"], placement["accelerator_ops"], placement["partitions"]) == ("compiler", 2, 2)


def test_an_operator_that_rockchip_lists_as_unsupported_fails(project):
    nodes = [CONV, ("Sign", ["c"], "s"), ("Conv", ["s", "v"], "y")]
    small(project, nodes, weights={"v": noise(4, 4, 1, 1)})
    printed = project.doit(status=1)
    assert "Rockchip lists Sign as not supported" in printed and '"unsupported-operator"' in printed


def test_a_rule_of_the_toolkit_that_fails_is_left_out(project):
    small(project, [CONV, ("LayerNormalization", ["c", "gain"], "y")], weights={"gain": noise(8)})
    project.doit()
    manifest = project.manifest("a/rk3588-int8")
    assert manifest["rewrites"] == ["""left out the toolkit's rule "convert_layernorm_to_exnorm", which failed"""]
    assert manifest["metrics"]["sqnr_db"] > 30


def test_pixels_that_the_model_casts_and_a_conv_1d_with_auto_pad_get_past_the_toolkit(project):
    same = {"auto_pad": "SAME_LOWER", "strides": [2]}
    nodes = [("Cast", ["x"], "f", {"to": 1}), ("Reshape", ["f", "rows"], "r"), ("Conv", ["r", "k"], "y", same)]
    small(project, nodes, "validate.min_sqnr_db = 30", weights={"rows": np.int64([1, 3, 64]), "k": noise(4, 3, 5)})
    model = onnx.load(project / "m.onnx")
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    onnx.save(model, project / "m.onnx")
    np.savez(project / "s.npz", x=np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8))
    project.doit()


def test_a_mask_made_from_integers_builds_at_both_precisions(project):
    nodes = [
        ("Cast", ["mask"], "kept", {"to": onnx.TensorProto.BOOL}),
        ("And", ["rows", "kept"], "both"),
        ("Where", ["both", "zero", "lowest"], "bias"),
        CONV,
        ("Add", ["c", "bias"], "masked"),
        ("Softmax", ["masked"], "y"),
    ]
    weights = {"rows": np.ones((1, 1, 8, 1), bool), "zero": np.float32(0), "lowest": np.float32(-1e4)}
    inputs = {"x": (1, 3, 8, 8), "mask": (1, 1, 1, 8)}
    small(project, nodes, 'precision = ["int8", "fp16"]', 'validate.task = "generic"', inputs=inputs, weights=weights)
    model = onnx.load(project / "m.onnx")
    model.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.INT32
    onnx.save(model, project / "m.onnx")
    masks = (np.arange(8) <= np.arange(8).reshape(8, 1, 1, 1)).astype(np.int32)
    np.savez(project / "s.npz", x=noise(8, 3, 8, 8) / 4, mask=masks)
    project.doit()
    assert "cvt_and_to_fp_mul" in project.manifest("a/rk3588-int8")["rewrites"][-1]
    assert project.manifest("a/rk3588-fp16")["precision"] == "fp16"


def test_a_failure_of_the_toolkit_is_told_in_its_words_and_leaves_no_deliverable(project):
    small(project, [("NonZero", ["x"], "n"), ("Cast", ["n"], "y", {"to": 1})])
    printed = project.doit(status=2)
    assert "rknn-toolkit2 failed: build: The input 0 of NonZero" in printed
    assert "Fix: export the model without it, and do the NonZero in your application" in printed
    assert project.manifest("a/rk3588-int8")["artifact"] is None


def test_a_channels_last_image_beside_another_input_keeps_its_layout_and_numbers(project):
    small(
        project,
        [("MatMul", ["z", "m"], "y"), ("Transpose", ["image"], "x", {"perm": [0, 3, 1, 2]}), CONV],
        'preprocess = { layout = "nhwc", mean = 100, std = 50 }',
        'converter = { calibration_method = "mmse", per_channel = false }',
        "validate.min_sqnr_db = 30",
        inputs={"z": (1, 16), "image": (1, 3, 3, 3)},
        outputs=("y", "c"),
        weights={"m": noise(16, 8)},
    )
    project.doit()
    vector, image = project.manifest("a/rk3588-int8")["inputs"]
    assert (vector["name"], vector["shape"], vector["axes"], vector.get("runtime_applies")) == (
        "z",
        [1, 16],
        None,
        None,
    )
    assert (image["axes"], image["runtime_applies"]) == (None, {"mean": [100] * 3, "std": [50] * 3})


def test_other_validation_samples_are_measured_without_changing_the_deliverable(digits):
    before = digits.manifest(DIGITS)
    digits.append("limit = 20")
    assert digits.ran() == ["validate/samples", "validate/run-source", "validate/run-model", "validate/compare"]
    after = digits.manifest(DIGITS)
    assert after["metrics"]["samples"] == 20 != before["metrics"]["samples"]
    assert after["digest"] == before["digest"] == digest_file(digits / f"build/{DIGITS}/digits.rknn")


def delivered(project):
    manifest = project.manifest(DIGITS)
    assert manifest["passed"] and manifest["digest"] == digest_file(project / f"build/{DIGITS}/digits.rknn")
    return manifest


def push_at_once(remote, *clones):
    for process in [each.start(env=remote.env(push=True)) for each in clones]:
        printed = process.communicate()[0]
        assert process.returncode == 0, printed
    assert upkeep.verify(upkeep.StoreView(FolderBackend(remote.root)))[1] == upkeep.Totals(0, 0, 0)


def test_builds_that_differ_cause_no_rebuild_and_leave_one_whole_entry_in_a_remote(digits, tmp_path):
    remote, rival, reader = servers.Folder(tmp_path / "remote"), digits.clone("rival"), digits.clone("reader")
    rival.doit()
    made = [delivered(digits), delivered(rival)]
    assert made[0]["digest"] != made[1]["digest"]
    assert digits.ran() == rival.ran() == []

    push_at_once(remote, digits, rival)
    # The simulator's key holds the file's digest, so only that file's own measurement can be fetched for it.
    assert reader.ran(env=remote.env()) == []
    assert delivered(reader) in made
    for each in (digits, rival):
        assert each.ran(env=remote.env(push=True)) == []
        assert delivered(each) in made


def test_two_clones_that_build_and_push_at_once_deliver_the_same_file(project, tmp_path):
    add_digits(project)
    remote, rival, reader = servers.Folder(tmp_path / "remote"), project.clone("rival"), project.clone("reader")
    push_at_once(remote, project, rival)
    assert reader.ran(env=remote.env()) == []
    assert delivered(project) == delivered(rival) == delivered(reader)
