"""The programs of a package, for every built-in target, without a build."""

import ast
import re
import subprocess

import numpy as np
import pytest

from buildsys.project.problems import Problems
from buildsys.project.targets import Targets
from tests.boards import NOWHERE, target
from tests.devices import program, run_in
from toolchains.launch import buffers, firmware, pipeline
from toolchains.launch.package_spec import PackageSpec, Sample, input_for, output_for
from toolchains.launch.programs import programs
from toolchains.launch.runners import route
from toolchains.placement.logs import diagnose

SUFFIXES = {"ncc-tflite": ".dla", "rknn": ".rknn", "qnn": ".onnx", "nncase": ".kmodel"}
INT8 = {"dtype": "int8", "scale": 0.02, "zero_point": -14}
FLOAT = {"dtype": "float32", "scale": None, "zero_point": None}
# From gsttensor_transform.c, where an option that does not match is refused.
NUMBER = r"[-+]?\d*\.?\d+(e[-+]?\d+)?"
ARITHMETIC = rf"typecast:\w+,(per-channel:true@\d+,)?((add|mul|div):{NUMBER}(@\d+)?,?)+"


def kit_for(name, stored=INT8, mean=0.0, std=255.0, axes=(0, 2, 3, 1), suffix=None, runtime=None):
    profile = target(name).profile
    suffix = suffix or SUFFIXES.get(profile.compiler["driver"], ".tflite")
    runner, launch = route(profile, suffix, runtime)
    preprocess = {"resize": "letterbox", "crop": 1.0, "color": "rgb", "mean": mean, "std": std, "pad": 114}
    source = {"shape": [1, 3, 4, 6], "layout": "nchw", "pixels": True, **FLOAT}
    tensor = {"name": "x", "shape": [source["shape"][axis] for axis in axes or range(4)], "axes": axes, **stored}
    given, values = input_for(tensor, source, np.zeros(source["shape"], np.float32), preprocess, runner)
    result = output_for({"name": "y", "shape": [1, 5], "axes": None, **stored}, None, scores := np.ones((1, 5)), runner)
    manifest = {"recipe": "m", "target": name, "delegate": profile.delegate, "preprocess": preprocess, "metrics": {}}
    manifest |= dict.fromkeys(("precision", "needs_runtime", "task", "measured_on")) | {"extras": {}, "assembly": []}
    sample = Sample([values], [scores], b"png", True, [0.1])
    return PackageSpec(manifest, f"m{suffix}", runner, launch, profile.compiler, (), [given], [result], sample)


def test_every_target_gets_programs_that_an_old_board_can_read():
    for name in Targets(NOWHERE, Problems()).buildable:
        spec = kit_for(name)
        texts = programs(spec, {})
        assert spec.runner.program or spec.runner.readme, name
        assert (spec.manifest["delegate"] or "") in "".join(texts.values()) or spec.model.endswith(".onnx")
        for file, text in texts.items():
            if file.endswith(".py"):
                ast.parse(text, feature_version=(3, 6))
            elif file.endswith(".sh"):
                subprocess.run(["sh", "-n"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("preprocess", "said"),
    [
        ({}, "RGB, resized in proportion to fit within 6 x 4 (bilinear, as in OpenCV), and centred between borders"),
        ({"resize": "stretch", "color": "bgr"}, "BGR, and stretched to 6 x 4 (bicubic, as in Pillow)"),
        ({"resize": "center-crop", "crop": 0.5}, "covers 12 x 8 (bicubic, as in Pillow), and cut to its central 6 x 4"),
    ],
)
def test_the_readme_says_all_that_another_language_needs_to_prepare_a_picture(preprocess, said):
    (spec := kit_for("imx93")).manifest["preprocess"].update(preprocess, interpolation="bicubic")
    assert said in programs(spec, {})["README.md"]


@pytest.mark.parametrize(("name", "first"), [("rk3588", "./m.rknn"), ("qcs6490", "mine"), ("cpu", "mine")])
def test_a_users_arguments_go_where_the_vendors_program_reads_them(name, first, tmp_path):
    (tmp_path / "benchmark.sh").write_text(programs(kit_for(name), {})["benchmark.sh"])
    words = run_in(tmp_path, "benchmark.sh", "mine", env={"RUNNER": "echo"}).split()
    assert (words[0], words.count("mine")) == (first, 1)


@pytest.mark.parametrize(("runtime", "reaches"), [("2.3.1", True), ("2.4.0", False), ("2.10", False)])
def test_python_counts_as_the_npu_where_nxps_interpreter_applies_nnapi(runtime, reaches):
    texts = programs(kit_for("imx8mp-nnapi", runtime=runtime), {})
    assert ("benchmark.py" in texts) is reaches
    assert ("without a delegate" not in texts["README.md"]) is reaches
    assert "load_delegate" not in texts["run.py"]


def test_qnn_is_timed_as_a_plug_in_or_built_in_or_else_left_to_python(tmp_path):
    (tmp_path / "benchmark.sh").write_text(programs(kit_for("qcs6490"), {})["benchmark.sh"])
    (tmp_path / "libQnnHtp.so").touch()
    plain = '# QNN is not supported in this build\n[ "$1" = -h ] && echo --plugin_ep_libs || echo "$@"'
    plain, built_in = program(tmp_path, "plain", plain), program(tmp_path, "built-in", 'echo "$@"')
    wheel, no_wheel = (
        {"PATH": f"{program(tmp_path / name, 'python3', script).parent}:/usr/bin:/bin"}
        for name, script in (("with", f"echo {tmp_path}/qnn.so"), ("without", "exit 1"))
    )
    rest = "-m times -r 10 -I ./m.onnx\n"
    line = (
        "--plugin_ep_libs QNNExecutionProvider|{}/qnn.so --plugin_eps QNNExecutionProvider -i backend_path|{} " + rest
    )

    assert run_in(tmp_path, "benchmark.sh", env=wheel | {"RUNNER": plain}) == line.format(
        tmp_path, tmp_path / "libQnnHtp.so"
    )
    named = no_wheel | {"RUNNER": plain, "QNN_PLUGIN": "/opt/qnn.so"}
    assert run_in(tmp_path, "benchmark.sh", env=named) == line.format("/opt", "libQnnHtp.so")
    for env in (wheel, no_wheel):
        assert (
            run_in(tmp_path, "benchmark.sh", env=env | {"RUNNER": built_in})
            == f"-e qnn -i backend_path|libQnnHtp.so {rest}"
        )
    assert "has no QNN" in run_in(tmp_path, "benchmark.sh", env=no_wheel | {"RUNNER": plain}, status=127)
    assert "Python 3.11 or later" in programs(kit_for("qcs6490"), {})["README.md"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("imx8mp", "unset v4l2src device=/dev/video3 !"),
        ("imx93", "unset v4l2src !"),
        ("imx95", "0 v4l2src device=/dev/video13 !"),
        ("imx943", "0 v4l2src !"),
    ],
)
def test_a_pipeline_has_its_boards_camera_and_only_it_turns_off_zero_copy(name, start, tmp_path):
    for file, text in programs(kit_for(name), {}).items():
        (tmp_path / file).write_text(text)
    launcher = program(tmp_path / "bin", "gst-launch-1.0", 'echo "${NEUTRON_ENABLE_ZERO_COPY-unset}" "$@"')
    env = {"PATH": f"{launcher.parent}:/usr/bin:/bin", "RUNNER": launcher}
    assert run_in(tmp_path, "pipeline.sh", env=env).startswith(start)
    assert run_in(tmp_path, "pipeline.sh", "videotestsrc", env=env).split()[1:3] == ["videotestsrc", "!"]
    assert run_in(tmp_path, "benchmark.sh", env=env).startswith("unset ")


def transformed(elements, pixels):
    """What NNStreamer's tensor_transform elements make of [N, H, W, C]."""
    values = pixels
    for mode, option in re.findall(r"tensor_transform mode=(\w+) option=(\S+)", " ".join(elements)):
        if mode == "typecast":
            values = values.astype(option)
        elif mode == "clamp":
            values = np.clip(values, *map(int, option.split(":")))
        elif mode == "transpose":
            values = values.T.transpose(*map(int, option.split(":"))).T
        else:
            assert re.fullmatch(ARITHMETIC, option)
            values = values.astype(re.match(r"typecast:(\w+)", option)[1])
            for name, number, channel in re.findall(r"(add|div):([^@,]+)@?(\d*)", option):
                part = values[..., int(channel)] if channel else values
                part[...] = part + float(number) if name == "add" else part / float(number)
    return values


@pytest.mark.parametrize(
    "settings",
    [
        {"stored": {"dtype": "int16", "scale": 1 / 32768, "zero_point": 0}},
        {"stored": {"dtype": "int8", "scale": 1 / 255, "zero_point": -128}},
        {"stored": {"dtype": "uint8", "scale": 1 / 128, "zero_point": 128}, "mean": 128.0, "std": 128.0},
        {"mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]},
        {"mean": [123.7, 116.3, 103.5], "std": 58.0, "axes": None, "stored": FLOAT},
        {"std": 1.0, "stored": FLOAT},
    ],
)
def test_a_pipeline_computes_the_input_within_a_step(settings):
    spec = kit_for("imx8mp", **settings)
    (tensor,), pixels = spec.inputs, np.linspace(0, 255, 72).astype(np.uint8).reshape(1, 4, 6, 3)
    wanted = buffers.to_buffer((pixels.transpose(0, 3, 1, 2) - np.array(tensor["mean"])) / tensor["std"], tensor)
    found = transformed(pipeline.chains(spec, "")[0], pixels)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert np.abs(found.astype(float) - wanted).max() <= (1 if tensor["scale"] else 1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "shape", "releases"),
    [
        ("imx8mp", {}, [1, 5], []),
        ("imx8mp", {"mean": [1.0, 2.0, 3.0]}, [1, 5], ["2.1.1"]),
        ("imx8mp", {}, [1, 1, 1, 1, 5], ["2.4"]),
        ("genio-700", {}, [1, 1, 1, 1, 5], []),
        ("genio-700", {"stored": FLOAT | {"dtype": "float16"}}, [1, 5], ["2.2"]),
    ],
)
def test_a_pipeline_says_if_it_needs_more_than_nnstreamer_2_0(name, settings, shape, releases, tmp_path):
    spec = kit_for(name, **settings)
    spec.outputs[0]["shape"] = shape
    (tmp_path / "pipeline.sh").write_text(programs(spec, {})["pipeline.sh"])
    env = {"PATH": f"{program(tmp_path / 'bin', 'gst-launch-1.0', 'true').parent}:/usr/bin:/bin"}
    assert re.findall(r"needs NNStreamer (\S+)", run_in(tmp_path, "pipeline.sh", env=env)) == releases


def test_rounding_passes_and_a_wrong_output_does_not():
    random, tensor = np.random.default_rng(0), {"scale": 1 / 256}

    def agrees(found, expected):
        return buffers.error_of(np.asarray(found), np.asarray(expected), tensor) <= 0.1

    flat, scores = np.full(1000, 1 / 256), np.zeros(100_000)
    scores[7] = 0.9
    assert agrees(flat + random.integers(-1, 2, 1000) / 256, flat)
    assert agrees(scores * 0.95, scores)
    assert agrees([-np.inf, 1.0], [-np.inf, 1.0])
    for wrong in (scores * 0, np.roll(scores, 1), scores + np.nan, scores[1:]):
        assert not agrees(wrong, scores)
    assert not agrees([1, 2, 4], [1, 2, 3])


def test_an_unsteady_output_gets_room_but_never_all_of_them():
    scores, tensor = np.linspace(0, 1, 10), {"scale": None}
    steady, unsteady = buffers.tolerances([scores] * 2, [[scores, scores[::-1]]], [tensor] * 2)
    assert steady == 0.1 and unsteady > buffers.error_of(scores[::-1], scores, tensor)
    assert buffers.tolerances([scores], [[scores[::-1]]], [tensor]) < [buffers.error_of(scores * 0, scores, tensor)]


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("E RKNN: [10:03:04.261] 6, 4\nE RKNN: [10:03:04.261] Invalid RKNN model version 6", "librknnrt.so"),
        ("QnnDsp <E> Using newer context binary on old SDK", "QAIRT"),
        ("Unsupported model IR version: 10, max supported IR version: 9", "ONNX Runtime"),
        ("Microcode version mismatch!", "neutron-converter"),
        ("Unsupported vela compiled model.", "bsp"),
    ],
)
def test_each_vendor_s_old_runtime_is_explained(line, fix):
    (run,) = diagnose(line.splitlines(), "mine")
    assert run.failed and fix in run.fixes[0] and "YOUR_BOARD" not in run.fixes[0]


def test_a_packages_readme_says_if_accuracy_is_not_measured():
    spec = kit_for("cpu")
    assert "not measured" not in programs(spec, {})["README.md"]
    spec.manifest.update(accuracy="not measured", samples_needed=110)
    assert "not measured**: the samples were too few to tell." in programs(spec, {})["README.md"]


def test_a_name_reaches_firmware_as_a_c_string_of_the_same_bytes():
    assert firmware._string('a/b:0"\\\n?é1') == r'"a/b:0\042\134\012\077\303\2511"'
