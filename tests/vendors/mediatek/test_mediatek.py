"""The two drivers together, on the example recipe and on others."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

from buildsys.conformance import Conformance
from cache import upkeep
from cache.backends.folder import FolderBackend
from cache.digest import digest_file
from tests import mediatek_models as models
from tests import servers
from tests.project import ROOT, Project
from tests.sdks import is_real, point_at
from tests.stand_ins.mediatek import installs
from tests.stand_ins.mediatek.installs import received
from toolchains.formats.tflite import reader

pytestmark = pytest.mark.heavy

POSE, RECIPE = "yolo11n-pose/genio-700-int16", "recipes/yolo11n-pose.toml"
SETTINGS = '[sdk.mtk-converter]\npath = "../python/bin/python"\n[sdk.neuropilot]\npath = "../np6"\n'


@pytest.fixture(scope="session")
def _pose_built_once(make_once):
    def fill(folder):
        project = Project.create(folder / "project", folder / "store")
        # A small model in place of the export, which the Ultralytics tests run for real.
        project.write(RECIPE, re.sub(r'(?s)\.pt".*?\[export\].*?\n\n', '.onnx"\n\n', (ROOT / RECIPE).read_text()))
        project.edit("[validate]\n", '[validate]\nwaive = ["few-samples"]\n', RECIPE)
        project.write("modelmake.toml", SETTINGS)
        (project / "models").mkdir()
        models.pose(project / "models/yolo11n-pose.onnx")
        pixels = np.random.default_rng(0).integers(0, 256, (3, 480, 640, 3), np.uint8)
        for name, each in zip(("calibration/a", "calibration/b", "holdout/c"), pixels, strict=True):
            (path := project / f"data/pose/{name}.bmp").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(each).save(path)
        installs.converter_python(folder / "python")
        installs.neuron_sdk(folder / "np6")
        project.doit("yolo11n-pose")

    return make_once("pose-built-once", fill)


@pytest.fixture
def pose(_pose_built_once, tmp_path):
    """The example recipe, built with the converter as a Python. It has its own copies of the SDKs."""
    ignore = shutil.ignore_patterns("other-packages")
    shutil.copytree(_pose_built_once, tmp_path, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    return Project(tmp_path / "project", tmp_path / "store")


@pytest.fixture
def sdks(project, tmp_path):
    """The converter as a wheel, and both generations of the compiler."""
    project.write("modelmake.toml", "[sdk.neuropilot-6]\n[sdk.neuropilot-8]\n")
    return (
        point_at("mtk-converter", installs.converter_wheel(tmp_path))
        | point_at("neuropilot-6", installs.neuron_sdk(tmp_path / "np6"))
        | point_at("neuropilot-8", installs.neuron_sdk(tmp_path / "np8", "8.2.31"))
    )


def edges(manifest, *keys):
    return [tuple(tensor.get(key) for key in keys) for tensor in (*manifest["inputs"], *manifest["outputs"])]


def change_one_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + b" ")


def test_the_example_gives_the_tools_exactly_the_settings_of_the_guide(pose):
    assert len((ROOT / RECIPE).read_text().splitlines()) < 30
    assert received(pose / f"build/{POSE}/quantize.log") == {
        "ir_version": 7,
        "opset": 12,
        "first_node": "Transpose",
        "attributes": {
            "quantize": True,
            "decompose_silu_ops": True,
            "decompose_grouped_conv2d_ops": True,
            "decompose_log_softmax_ops": True,
            "calibration_data_gen": "callable",
            "calibration_method": "Percentile",
            "calibration_percentile_value": 99.9,
            "precision_proportion": {"16W16A": 1.0},
        },
        "samples": [[[1, 640, 640, 3]]] * 2,
        "export_spec": "builtin_ignore_version",
    }
    assert received(pose / f"build/{POSE}/compile.log") == ["--arch=mdla3.0", "model.tflite"]

    manifest, quantized = pose.manifest(POSE), reader.view(pose / f"build/{POSE}/quantized.tflite")
    assert edges(manifest, "name", "dtype", "shape", "axes", "zero_point", "bytes") == [
        ("images", "int16", [1, 640, 640, 3], [0, 2, 3, 1], 0, 2_457_600),
        ("output0", "int16", [1, 56, 8400], None, 0, 940_800),
    ]
    assert edges(manifest, "scale") == [(pytest.approx(3.05185e-05),), (quantized.outputs[0].scale,)]
    assert (manifest["artifact"], manifest["precision"]) == ("yolo11n-pose.dla", "int16")
    assert manifest["needs_runtime"] == "the Neuron runtime of NeuroPilot 6, on mdla3.0"
    assert (manifest["measured_on"], manifest["warnings"]) == ("quantized", [])
    assert 50 < manifest["metrics"]["sqnr_db"] < 100
    assert manifest["tools"]["mtk_converter"]["versions"] == {"mtk_converter": "8.13.0"}
    assert manifest["tools"]["ncc-tflite"]["versions"] == {"ncc-tflite": "6.3.3"}
    counts = {"evidence": "compiler", "cpu_ops": 0, "partitions": 1, "accelerator_ops": len(quantized.nodes)}
    assert counts.items() <= manifest["placement"].items()


def test_changing_the_architecture_reruns_only_the_compiler_and_going_back_nothing(pose):
    dla = (pose / f"build/{POSE}/yolo11n-pose.dla").read_bytes()
    pose.append('compiler = { arch = "mdla2.0" }', RECIPE)
    assert pose.ran("yolo11n-pose") == ["compile/compile"]
    assert (pose / f"build/{POSE}/yolo11n-pose.dla").read_bytes().startswith(b"MDLA_2_0")
    pose.edit('compiler = { arch = "mdla2.0" }', "", RECIPE)
    assert pose.ran("yolo11n-pose") == []
    assert (pose / f"build/{POSE}/yolo11n-pose.dla").read_bytes() == dla


def test_one_byte_of_an_sdk_reruns_what_used_it_and_nothing_else(pose, tmp_path):
    change_one_byte(tmp_path / "np6/neuron_sdk/host/lib/libc++.so.1")
    assert "run `modelmake lock`" in pose.doit("yolo11n-pose", status=3)
    pose.modelmake("lock")
    assert pose.ran("yolo11n-pose") == ["compile/compile"]
    change_one_byte(next(tmp_path.glob("python/lib/*/site-packages/mtk_converter/kernels.py")))
    pose.modelmake("lock")
    assert pose.ran("yolo11n-pose") == ["quantize/quantize", "validate/run-model"]


def test_two_clones_that_push_different_dlas_for_one_key_leave_one_whole_entry(project, tmp_path):
    models.add_compiled_only(project, models.chain("RELU"))
    env = {"MODELMAKE_SDK_NEUROPILOT": str(installs.neuron_sdk(tmp_path / "np6"))}
    remote, dla = servers.Folder(tmp_path / "remote"), "build/a/genio-700-int8/a.dla"
    clones = [project.clone("first"), project.clone("second")]
    for clone in clones:
        assert "compile/compile" in clone.ran(env=env)
    built = {(clone / dla).read_bytes() for clone in clones}
    assert len(built) == 2
    pushes = [clone.start("cache", "push", program="modelmake", env=env | remote.env(push=True)) for clone in clones]
    assert [(push.communicate(), push.returncode)[1] for push in pushes] == [0, 0]
    assert upkeep.verify(upkeep.StoreView(FolderBackend(remote.root)))[1] == upkeep.Totals(0, 0, 0)

    without_the_sdk = clones[0].clone("third")
    assert without_the_sdk.ran(env=remote.env()) == []
    assert (without_the_sdk / dla).read_bytes() in built
    assert without_the_sdk.manifest("a/genio-700-int8")["digest"] == digest_file(without_the_sdk / dla)
    assert [clone.ran(env=env | remote.env()) for clone in clones] == [[], []]


def test_a_missing_sdk_stops_only_the_variants_that_need_it(project, tmp_path):
    models.add_compiled_only(project, models.chain("RELU"))
    project.edit('"genio-700"', '"genio-720", "genio-700", "cpu"', "recipes/a.toml")
    project.write("modelmake.toml", f'sdk.neuropilot-6.path = "{installs.neuron_sdk(tmp_path / "np6")}"')
    printed = project.doit(status=3)
    assert 'the SDK "neuropilot" is not installed here' in printed
    assert "neuropilot.mediatek.com" in printed
    passed = [project.manifest(f"a/{target}-int8")["passed"] for target in ("genio-720", "genio-700", "cpu")]
    assert passed == [False, True, True]
    needs = dict(re.findall(r"(genio-7\d0) +needs the SDK ([^;\n]+)", project.modelmake("doctor")))
    assert needs == {"genio-700": "mtk-converter", "genio-720": "mtk-converter and neuropilot"}


@pytest.mark.sdk
def test_the_converter_as_a_wheel_keeps_names_and_order_and_litert_measures_its_result(project, sdks):
    models.add_two_ways(project, opset=21)
    project.doit(env=sdks)
    manifest = project.manifest("a/genio-700-int8")
    assert edges(manifest, "name", "dtype", "axes") == [
        ("picture", "int8", [0, 2, 3, 1]),
        ("bias", "int8", None),
        ("map", "int8", None),
        ("classes", "int8", None),
    ]
    assert manifest["rewrites"][:2] == [
        "converted opset 21 to 18, and checked the outputs",
        "replaced computed sizes with constants",
    ]
    if not is_real("mtk-converter"):
        assert "steps.litert" in (project / "build/a/genio-700-int8/validate-run-model.log").read_text()


@pytest.mark.sdk
@pytest.mark.parametrize("board", ["510", "520", "700", "720", "1200"])
def test_each_board_builds_at_each_of_its_precisions(project, sdks, board):
    precisions = ["int8", "uint8", "int16", "fp16", "fp32", *["int16x8"] * (board != "1200")]
    models.add_two_ways(project, f'"genio-{board}"', f"precision = {precisions}")
    project.doit(env=sdks)
    assert [project.manifest(f"a/genio-{board}-{each}")["precision"] for each in precisions] == precisions


@pytest.mark.sdk
@pytest.mark.parametrize("converter", ["mtk_converter", "ai-edge-quantizer"])
def test_either_converter_keeps_the_accuracy_of_mnist(project, sdks, shared, converter):
    project.recipe(f"""
        targets = ["genio-700", "genio-720"]
        source.path = "{shared}/models/mnist.onnx"
        preprocess.std = 255
        calibration.files = "{shared}/samples/mnist_calibration.npz"
        converter.driver = "{converter}"
        validate = {{ files = "{shared}/samples/mnist_validation.npz", min_top1_accuracy = 0.985, max_cpu_ops = 0 }}
    """)
    project.doit(env=sdks)


@pytest.mark.sdk
def test_options_that_other_converters_have_mean_the_same(project, sdks):
    shared = 'calibration_method = "histogram"\nper_channel = true\ninput_type = "uint8"\noutput_type = "float32"'
    models.add_two_ways(project, extra=f"[converter]\n{shared}")
    project.doit(env=sdks)
    assert edges(project.manifest("a/genio-700-int8"), "dtype") == [("uint8",)] * 2 + [("float32",)] * 2
    nodes = reader.view(project / "build/a/genio-700-int8/quantized.tflite").nodes
    assert next(node for node in nodes if node.op == "CONV_2D").input(1).per_channel


def test_an_operator_of_a_newer_sdk_is_named_and_the_ones_that_are_read_are_not(project, sdks):
    newer = 'converter = { export_spec = "builtin_first", decompose_silu_ops = false }'
    models.add_two_ways(project, extra=f'precision = "int16"\n{newer}')
    assert "set export_spec" in project.doit(env=sdks, status=1)
    assert [each["op"] for each in project.manifest("a/genio-700-int16")["placement"]["refusals"]] == ["MTKEXT_SILU"]


@pytest.mark.sdk
class TestGenio700(Conformance):
    target, neuropilot = "genio-700", "6.3.3"

    @classmethod
    def variables(cls, folder):
        compiler = point_at(f"neuropilot-{cls.neuropilot[0]}", installs.neuron_sdk(folder / "np", cls.neuropilot))
        converter = point_at("mtk-converter", installs.converter_wheel(folder))
        return converter | {"MODELMAKE_SDK_NEUROPILOT": next(iter(compiler.values()))}


class TestGenio720(TestGenio700):
    target, neuropilot = "genio-720", "8.2.31"
