"""`doit package`, and the programs in what it makes."""

import ast
import json
import re
import runpy
import shutil
import subprocess
import sys
import zlib
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from buildsys.execute.environments import Environments
from buildsys.project import plan
from buildsys.project.problems import Problems
from tests import mediatek_models
from tests.devices import STAND_INS, program, run_in, unpacked
from tests.models import noise, onnx_model
from tests.project import BIN, EXAMPLE, wrapped
from tests.sdks import point_at
from tests.stand_ins.mediatek import installs
from toolchains.drivers.legalize import RUNTIMES
from toolchains.samples import images
from toolchains.steps import litert
from toolchains.vendors.qualcomm.qnn import ENVIRONMENTS

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CPU = "digits-cpu-int8"


@pytest.fixture
def cpu(built):
    built.edit('targets = ["imx93"]', 'targets = ["cpu"]\nlabels = "names.txt"')
    built.write("names.txt", "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n")
    return built


def archives(project):
    return {path.name: path.read_bytes() for path in project.root.glob("build/packages/*")}


def python_of(project, environment):
    with closing(Environments(plan.load_without_recipes(project.root, Problems()))) as environments:
        return environments.python(environment, print)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def vouch_for(folder, name, data):
    """Changes a file, and its checksum with it."""
    old, new = zlib.crc32((folder / name).read_bytes()), zlib.crc32(data)
    (folder / name).write_bytes(data)
    (folder / "check.py").write_text((folder / "check.py").read_text().replace(str(old), str(new)))


def classifies_real_digits(folder, python):
    holdout = np.load(EXAMPLE / "holdout.npz")
    for pixels, label in zip(holdout["image"][:2], holdout["labels"][:2], strict=True):
        Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC).save(picture := folder.parent / "digit.jpg")
        best = re.search(r"class .*", run_in(folder, "run.py", picture, python=python))[0]
        assert best.startswith(f"class {label} ({NAMES[label]})")


def test_the_self_check_passes_and_fails_on_a_wrong_model_or_output(cpu):
    cpu.doit("package")
    folder = unpacked(cpu, CPU)
    assert json.loads((folder / "manifest.json").read_text()) == cpu.manifest("digits/cpu-int8") | {"paired": {}}
    assert (folder / "labels.txt").read_text().split("\n") == [*NAMES, ""]
    assert "passed" in run_in(folder, "check.py")
    classifies_real_digits(folder, sys.executable)

    (folder / "zeros.bin").write_bytes(bytes(10))
    assert "FAILED: scores is off by" in run_in(folder, "check.py", folder / "zeros.bin", status=1)
    model = bytearray((folder / "digits.tflite").read_bytes())
    model[len(model) // 2] ^= 1
    (folder / "digits.tflite").write_bytes(model)
    assert "digits.tflite is not the file that was packaged" in run_in(folder, "check.py", status=1)
    folder = unpacked(cpu, CPU)
    np.save(other := folder.parent / "other.npy", np.roll(np.load(folder / "sample/expected-0.npy"), 1))
    vouch_for(folder, "sample/expected-0.npy", other.read_bytes())
    assert "FAILED: scores is off by" in run_in(folder, "check.py", status=1)


@pytest.mark.heavy
def test_two_clones_give_one_archive_which_needs_only_litert_numpy_and_pillow(cpu, tmp_path):
    other = cpu.clone("other")
    cpu.doit("package")
    other.doit("package", env={"TZ": "Asia/Tokyo", "LC_ALL": "C"}, umask=0o077)
    assert archives(cpu) == archives(other) != {}

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python, version = (
        tmp_path / "bare/bin/python",
        re.search("ai-edge-litert==.*", litert.ENVIRONMENT.shipped.read_text()),
    )
    subprocess.run([BIN / "uv", "pip", "install", "-q", "-p", python, version[0], "numpy", "pillow"], check=True)
    folder = unpacked(cpu, CPU)
    assert "passed" in run_in(folder, "check.py", python=python)
    classifies_real_digits(folder, python)


@pytest.mark.heavy
@pytest.mark.parametrize("release", ["2.2", "2.8"])
def test_the_self_check_runs_in_a_boards_old_python_without_pillow(release, built):
    built.edit('"imx93"', '"voxl2-legacy"')
    built.doit("package")
    python = python_of(built, RUNTIMES[release])
    assert "passed" in run_in(unpacked(built, "digits-voxl2-legacy-int8"), "check.py", python=python)


@pytest.mark.heavy
def test_a_detector_whose_boxes_are_sorted_passes_in_another_runtime(project, shared):
    source = f'source.path = "{shared}/models/mobilenetv1_nnapi_quant.tflite"'
    project.recipe(f'targets = "cpu"\nprecision = "uint8"\n{source}\npreprocess = {{ mean = 128, std = 128 }}')
    project.doit("package")
    folder = unpacked(project, "a-cpu-uint8")
    assert "passed" in run_in(folder, "check.py", python=python_of(project, RUNTIMES["2.8"]))
    (folder / "blank.bin").write_bytes(bytes(4 * 61))
    assert "is off by" in run_in(folder, "check.py", folder / "blank.bin", status=1)


@pytest.mark.heavy
def test_an_archive_follows_its_variant(project):
    for name in "ab":
        project.recipe(wrapped(script=f'grep -v ^{name} "$1" > "$2"'), name)
    project.recipe("manual = true\n" + wrapped(), "c")
    project.doit()
    assert not archives(project)
    assert "has no sample to check the model with" in project.doit("package")
    first = archives(project)
    assert sorted(first) == ["a-cpu-int8.tar.gz", "b-cpu-int8.tar.gz"]
    assert "wrote" not in project.doit("package")
    folder = unpacked(project, "a-cpu-int8")
    assert "NOT RUN" in run_in(folder, "check.py", status=2)
    assert "no program to run it" in (folder / "README.md").read_text()

    project.write("build/packages/a-cpu-int8.tar.gz", "damaged")
    assert "a-cpu-int8.tar.gz differs" in project.doit("info", "package:a:cpu:int8", status=1)
    project.doit("package:a*")
    assert archives(project) == first

    project.write("model.txt", "a's tool fails on this\n")
    project.doit("package", status=2)
    assert list(archives(project)) == ["b-cpu-int8.tar.gz"] and archives(project).items() - first.items()
    project.doit("clean")
    assert not (project / "build").exists()


@pytest.mark.heavy
def test_an_archive_goes_with_its_recipe_and_a_manual_one_when_samples_become_private(project):
    for name in "ab":
        project.recipe(wrapped(), name)
    project.recipe("manual = true\n" + wrapped(), "c")
    project.doit("package", "package:c:cpu:int8")
    shutil.copy(project / "build/packages/a-cpu-int8.tar.gz", project / "build/packages/mine.tar.gz")
    (project / "recipes/a.toml").unlink()
    assert "removed build/packages/a-cpu-int8.tar.gz: no recipe has" in project.doit("package")
    assert sorted(archives(project)) == ["b-cpu-int8.tar.gz", "c-cpu-int8.tar.gz", "mine.tar.gz"]
    project.recipe(wrapped(script="exit 1"), "b")
    project.doit("package", status=2, env={"MODELMAKE_PRIVATE_SAMPLES": "1"})
    assert list(archives(project)) == ["mine.tar.gz"]


@pytest.mark.heavy
def test_labels_that_do_not_fit_are_told_and_any_locale_prints_those_that_do(cpu):
    cpu.write("names.txt", "\n".join(NAMES[1:]))
    assert "labels.txt is left out: it has 9 names, and the model has 10 classes" in cpu.doit("package")
    cpu.write("names.txt", "\n".join(f"{name} é" for name in NAMES))
    assert "and the model has" not in cpu.doit("package")
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, unpacked(cpu, CPU) / "check.py"], env=ascii_only, capture_output=True)
    assert (done.returncode, done.stdout.count(rb" \xe9): ")) == (0, 5)


@pytest.mark.heavy
def test_a_picture_may_be_one_of_several_inputs(project):
    onnx_model(project / "m.onnx", [("Mul", ["x", "gain"], "y")], {"x": (1, 3, 4, 6), "gain": (1, 1, 6)}, ["y"])
    np.savez(project / "s.npz", x=np.full((2, 3, 4, 6), 9, np.uint8), gain=noise(2, 1, 6))
    project.recipe("""
        targets = "cpu"
        precision = "fp32"
        source.path = "m.onnx"
        preprocess = { mean = 100, std = 50, color = "bgr" }
        validate.files = "s.npz"
    """)
    project.doit("package")
    folder = unpacked(project, "a-cpu-fp32")
    Image.new("RGB", (40, 30), (200, 100, 50)).save(picture := project / "a.png")
    np.save(gain := project / "gain.npy", np.full(6, 3, np.float32))
    assert "y: [1, 3, 4, 6], from -3 to 6" in run_in(folder, "run.py", picture, gain)
    assert "is no .npy file, which the input gain needs" in run_in(folder, "run.py", picture, picture, status=1)
    assert "for `x` is read as BGR, and stretched to" in (folder / "README.md").read_text()
    assert "passed" in run_in(folder, "check.py")


@pytest.mark.heavy
def test_what_was_not_run_neither_passes_nor_fails(built, tmp_path):
    built.doit("package")
    folder = unpacked(built, "digits-imx93-int8")
    assert "NOT RUN: libethosu_delegate.so" in (said := run_in(folder, "check.py", status=2))
    assert "Traceback" not in said
    readme = (folder / "README.md").read_text()
    assert all(each in readme for each in ("`libethosu_delegate.so`", "release `6.12.34`", "% top-1", "ms estimated"))
    bare = subprocess.run([sys.executable, "-E", "-S", folder / "check.py"], capture_output=True, text=True)
    assert bare.returncode == 2 and "NOT RUN: No module named 'numpy'" in bare.stdout

    env = {"RUNNER": program(tmp_path, "benchmark_model"), "RUN": built / "build/digits/imx93-int8/quantized.tflite"}
    run_in(folder, "benchmark.sh", env=env)
    assert "passed" in run_in(folder, "check.py", folder / "output.bin")
    run_in(folder, "benchmark.sh", env=env | {"FAULT": "old"})
    assert "NOT RUN: there is no" in run_in(folder, "check.py", folder / "output.bin", status=2)


@pytest.mark.heavy
def test_a_packages_program_reads_a_tiff_as_it_reads_a_png(cpu):
    cpu.doit("package")
    folder = unpacked(cpu, CPU)
    Image.open(folder / "sample/input.png").save(folder / "sample/input.tiff")
    png, tiff = (run_in(folder, "run.py", folder / f"sample/input.{kind}") for kind in ("png", "tiff"))
    named = [[line for line in each.splitlines() if any(name in line for name in NAMES)] for each in (png, tiff)]
    assert named[0] and named[0] == named[1]


@pytest.mark.heavy
def test_private_samples_leave_no_trace(cpu):
    cpu.edit("data/holdout.npz", "data/secret")
    for index, pixels in enumerate(real := np.load(EXAMPLE / "holdout.npz")["image"][:20]):
        (cpu / "data/secret").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(cpu / f"data/secret/patient-{index}.png")
    cpu.write("modelmake.toml", "package_real_sample = true")
    cpu.doit("package")
    shown = contents(unpacked(cpu, CPU))
    assert any(np.array_equal(Image.open(unpacked(cpu, CPU) / "sample/input.png"), each) for each in real)

    cpu.write("modelmake.toml", "private_samples = true")
    cpu.doit("package")
    hidden = contents(folder := unpacked(cpu, CPU))
    assert not any(np.array_equal(Image.open(folder / "sample/input.png"), each) for each in real)
    assert all(hidden[name] != data for name, data in shown.items() if name.startswith("sample/"))
    assert not re.search(b"worst_samples|patient|secret", b"".join(hidden.values()))
    assert "passed" in run_in(folder, "check.py")


@pytest.mark.heavy
def test_a_wrapped_validators_words_name_no_private_sample(project):
    project.write("data/patient 7.bin", "x")
    report = json.dumps({"score": 1, "hardest": "data/patient 7.bin", "each": {"patient 7.bin": 1}})
    run = json.dumps(["sh", "-c", f"echo '{report}' > \"$1\"", "sh", "{output}"])
    project.recipe(wrapped() + f'\n[validate]\ndriver = "command"\nfiles = "data"\nrun = {run}')
    project.doit("package", env={"MODELMAKE_PRIVATE_SAMPLES": "1"})
    assert project.manifest("a/cpu-int8")["metrics"]["score"] == 1
    assert b"patient" not in b"".join(contents(unpacked(project, "a-cpu-int8")).values())


@pytest.mark.parametrize(
    ("line", "message"),
    [('"nowhere.txt"', "nowhere.txt: cannot be read"), ('"empty.txt"', "names no class"), ("5", "labels")],
)
@pytest.mark.heavy
def test_bad_labels_are_named_with_their_line(project, line, message):
    project.recipe(f"labels = {line}\n{wrapped()}")
    project.write("empty.txt", "\n")
    assert re.search(f"recipes/a.toml:1: .*{message}", project.doit("package", status=3))


@pytest.mark.heavy
@pytest.mark.parametrize("private", ["0", "1"])
def test_several_inputs_with_odd_names_stay_text(private, project):
    first, second, result = "a'b\"c", '"""\nimport sys; sys.exit(9) #', "$(id)`id`|{x}\\"
    onnx_model(project / "m.onnx", [("Add", [first, second], result)], {first: (1, 6), second: (1, 6)}, [result])
    np.savez(project / "s.npz", **{first: noise(8, 6), second: noise(8, 6, seed=1)})
    name = """a b'"$(id),!"""
    project.recipe('targets = ["cpu", "imx8mp"]\nsource.path = "m.onnx"\ncalibration.files = "s.npz"', name)
    project.doit("package", env={"MODELMAKE_PRIVATE_SAMPLES": private})
    folder = unpacked(project, f"{name}-cpu-int8")
    assert f"{result}: [1, 6]" in run_in(folder, "check.py")
    assert run_in(folder, "run.py", *sorted(folder.glob("sample/input-*.npy"))).count("[1, 6]") == 1
    run_in(folder, "benchmark.sh", env={"RUNNER": program(folder.parent, "benchmark_model")})
    assert "passed" in run_in(folder, "check.py", folder / "output.bin")

    words = pipeline_of(folder := unpacked(project, f"{name}-imx8mp-int8"))
    assert "model=linked.tflite" in words and words.count("filesrc") == 2
    assert (folder / "linked.tflite").read_bytes() == (folder / f"{name}.tflite").read_bytes()


def pipeline_of(folder):
    """The arguments that gst-launch would get."""
    launcher = program(folder.parent / "bin", "gst-launch-1.0", 'printf "%s\\n" "$@"')
    return run_in(folder, "pipeline.sh", env={"PATH": f"{launcher.parent}:/usr/bin:/bin"}).splitlines()


@pytest.mark.heavy
def test_the_pose_pipeline_has_the_figures_that_were_typed_by_hand(project, tmp_path):
    mediatek_models.pose(project / "m.onnx")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (640, 640, 3), np.uint8)).save(project / "a.bmp")
    project.recipe("""
        targets = ["genio-700"]
        precision = "int16"
        source.path = "m.onnx"
        preprocess = { resize = "letterbox", std = 255 }
        calibration.files = "a.bmp"
    """)
    sdks = point_at("mtk-converter", installs.converter_wheel(tmp_path))
    project.doit("package", env=sdks | point_at("neuropilot", installs.neuron_sdk(tmp_path / "np6")))
    folder = unpacked(project, "a-genio-700-int16")
    assert " ".join(pipeline_of(folder)).split(" ! ")[3:] == [
        "video/x-raw,format=RGB,width=640,height=640,pixel-aspect-ratio=1/1",
        "tensor_converter",
        "tensor_transform mode=arithmetic option=typecast:float32,div:255,div:3.05185e-05",
        "tensor_transform mode=clamp option=-32768:32767",
        "tensor_transform mode=typecast option=int16",
        "tensor_filter framework=neuronsdk model=a.dla "
        "inputtype=int16 input=3:640:640:1 outputtype=int16 output=8400:56:1",
        "tensor_sink name=outputs",
    ]
    assert (folder / "sample/input-0.bin").stat().st_size == 2_457_600
    assert "has not been run" in (folder / "README.md").read_text()


@pytest.mark.heavy
@pytest.mark.parametrize(
    "lines",
    [
        'preprocess = { resize = "letterbox", color = "bgr", mean = [1, 2, 3], std = [60, 61, 62] }',
        'preprocess = { resize = "center-crop", crop = 0.8, std = 255 }\nexport.input_layout = "nhwc"',
    ],
)
def test_the_program_prepares_a_picture_as_the_build_does_and_joins_outputs(lines, project):
    nodes = [("Conv", ["x", "w"], "c"), ("Sigmoid", ["c"], "s"), ("Mul", ["c", "k"], "b")]
    nodes.append(("Concat", ["b", "s"], "y", {"axis": 1}))
    onnx_model(project / "m.onnx", nodes, {"x": (1, 3, 6, 10)}, ["y"], {"w": noise(2, 3, 1, 1), "k": np.float32(9)})
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 23, 3), np.uint8))
    picture.save(project / "a.png")
    head = 'targets = "cpu"\nprecision = "fp32"\nsource.path = "m.onnx"\nvalidate.files = "a.png"'
    project.recipe(f"{head}\nexport.split_outputs = true\n{lines}")
    project.doit("package")
    folder, manifest = unpacked(project, "a-cpu-fp32"), project.manifest("a/cpu-fp32")
    assert len(manifest["outputs"]) == 2 and "passed" in run_in(folder, "check.py")

    how, run = manifest["preprocess"], runpy.run_path(str(folder / "run.py"))
    pixels = images.fit(picture, {"shape": [1, 3, 6, 10], "layout": "nchw"}, how)
    ready = ((pixels - np.reshape(how["mean"], (-1, 1, 1))) / np.reshape(how["std"], (-1, 1, 1))).astype(np.float32)
    found = run["predict"](run["load"](), [run["read"](str(project / "a.png"), run["INPUTS"][0])])
    (expected,) = onnxruntime.InferenceSession(project / "m.onnx").run(None, {"x": ready})
    np.testing.assert_allclose(found["y"], expected, atol=1e-4)
    for path in folder.glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 6))


@pytest.mark.heavy
def test_class_folders_and_datasets_give_labels(cpu):
    cpu.edit('labels = "names.txt"', "")
    cpu.edit('"data/holdout.npz"', '"data/sorted"')
    holdout, names = np.load(EXAMPLE / "holdout.npz"), [f"{index} {name}" for index, name in enumerate(NAMES)]
    for index, (pixels, label) in enumerate(zip(holdout["image"][:80], holdout["labels"], strict=False)):
        (folder := cpu / f"data/sorted/{names[label]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    cpu.doit("package")
    assert (unpacked(cpu, CPU) / "labels.txt").read_text().splitlines() == names

    cpu.write("d.yaml", "train: data/calibration\nnames:\n" + "".join(f"  {9 - n}: n{9 - n}\n" for n in range(10)))
    cpu.edit('"data/sorted"', '"data/holdout.npz"')
    cpu.edit('"data/calibration"', '"d.yaml"')
    cpu.doit("package")
    assert (unpacked(cpu, CPU) / "labels.txt").read_text().split() == [f"n{n}" for n in range(10)]


@pytest.mark.heavy
@pytest.mark.gigabytes
def test_a_qnn_package_runs_in_the_emulator_and_an_old_qairt_is_explained(built):
    built.edit('"imx93"', '"qcs6490"')
    built.append("limit = 20")
    built.doit("package")
    new, old = (python_of(built, ENVIRONMENTS[release]) for release in ("2.51", "2.47"))
    folder = unpacked(built, "digits-qcs6490-int8")
    assert "passed" in run_in(folder, "check.py", python=new)
    built.write("run.log", run_in(folder, "benchmark.py", python=old, status=1))
    assert "QAIRT is older" in built.modelmake("diagnose", "run.log")


@pytest.mark.heavy
@pytest.mark.gigabytes
def test_an_rknn_package_gives_the_runtime_plain_pixels(built):
    built.edit('"imx93"', '"rk3588"')
    built.doit("package")
    folder = unpacked(built, "digits-rk3588-int8")
    (folder / "rknnlite").mkdir()
    shutil.copy(STAND_INS / "rknnlite.py", folder / "rknnlite/api.py")
    assert "passed" in run_in(folder, "check.py")
