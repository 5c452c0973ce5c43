"""Which real tools run after each kind of change."""

import os
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.project import DIGITS, Project, wait_for, wrapped

AFTER_SAMPLES = [
    *("quantize/samples", "quantize/check", "quantize/calibrate", "quantize/quantize", "quantize/assess"),
    *("compile/adapt", "compile/compile"),
]
MEASURING = ["validate/run-model", "validate/compare", "validate/layers"]
DELIVERABLE = "build/digits/imx93-int8/digits.tflite"


def test_a_first_build_runs_each_tool_once(built):
    assert [each["name"] for each in built.actions() if each["outcome"] == "ran"] == [
        *("read", "export", "convert", "samples", "check", "calibrate", "quantize", "assess", "adapt", "compile"),
        *("samples", "run-source", "run-model", "compare", "layers"),
    ]


def touch_everything(project):
    for path in project.root.rglob("*"):
        os.utime(path)


def reorder_the_recipe(project):
    head, *tables = DIGITS.split("\n\n")
    project.recipe("# a comment\n" + "\n\n".join([head, *reversed(tables)]), "digits")


def write_defaults_out(project):
    project.edit('["imx93"]', '"imx93"\nprecision = "int8"\nmanual = false')
    project.edit("std = 255", 'std = [255.0]\nmean = 0\nresize = "stretch"')
    project.append('[converter]\ndriver = "ai-edge-quantizer"\ncalibration_method = "minmax"\ninput_type = "int8"')
    project.append('[compiler]\noptimise = "Performance"\narena_cache_size = 393216\nversion = "4.3.0"')
    project.append('[export]\ndriver = "onnx"\nshapes = {}')


def rename_the_model(project):
    (project / "models/digits.onnx").rename(project / "other.onnx")
    project.edit("models/digits.onnx", "other.onnx")


HARMLESS = {
    "nothing": lambda project: None,
    "every file touched": touch_everything,
    "a comment and key order": reorder_the_recipe,
    "defaults written out": write_defaults_out,
    "the model renamed": rename_the_model,
    "build deleted": lambda project: shutil.rmtree(project / "build"),
    "state deleted": lambda project: shutil.rmtree(project / ".modelmake"),
    "cache deleted": lambda project: shutil.rmtree(project.store),
    "an output overwritten": lambda project: project.write(DELIVERABLE, "junk"),
    "the manifest overwritten": lambda project: project.write("build/digits/imx93-int8/manifest.json", "{}"),
    "a limit tightened": lambda project: project.edit("0.95", "0.96"),
    "a timeout set": lambda project: project.append("[compiler]\ntimeout = 500"),
    "an option that is not read": lambda project: project.append("[converter]\npercentile = 99"),
    "litter among the samples": lambda project: project.write("data/calibration/._a.bmp", "x"),
}


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.heavy
def test_a_change_that_cannot_alter_the_result_runs_no_tool(built, change):
    before = (built / DELIVERABLE).read_bytes()
    HARMLESS[change](built)
    assert built.ran() == []
    assert (built / DELIVERABLE).read_bytes() == before
    assert built.manifest()["passed"]


def test_a_renamed_recipe_runs_no_tool(built):
    before = built.manifest()["digest"]
    (built / "recipes/digits.toml").rename(built / "recipes/numbers.toml")
    assert built.ran() == []
    assert built.manifest("numbers/imx93-int8")["digest"] == before


def test_a_moved_project_runs_no_tool(built, tmp_path):
    moved = Project(built.root.rename(tmp_path / "else where"), built.store)
    assert moved.ran() == []


def test_a_clone_with_the_cache_needs_no_environment(built, tmp_path):
    manifest = (built / "build/digits/imx93-int8/manifest.json").read_bytes()
    shutil.rmtree(built / "build")
    shutil.rmtree(built / ".modelmake")
    assert built.ran(env={"MODELMAKE_ENVS_DIR": str(tmp_path / "no-envs")}) == []
    assert not (tmp_path / "no-envs").exists()
    assert (built / "build/digits/imx93-int8/manifest.json").read_bytes() == manifest


def test_a_missed_limit_fails_every_run_without_running_a_tool(built):
    built.append("min_sqnr_db = 90")
    for _ in range(2):
        assert built.ran(status=1) == []
        assert not built.manifest()["passed"]
    assert "below min_sqnr_db = 90" in built.manifest()["failures"][0]
    built.edit("min_sqnr_db = 90", "")
    assert built.ran() == []
    assert built.manifest()["passed"]


def save_white(path):
    Image.fromarray(np.full((8, 8), 255, np.uint8)).save(path)


@pytest.mark.heavy
def test_samples_edited_with_the_same_size_and_mtime_rerun_quantize_onward_and_are_named(built):
    for path in (built / "data/calibration/a.bmp", built / "data/calibration/b.bmp"):
        stat = path.stat()
        save_white(path)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert path.stat().st_size == stat.st_size
    reason = "calibration: 2 files changed (a.bmp, b.bmp)"
    assert reason in built.doit("info", "quantize:digits:imx93:int8", status=1)
    assert reason in built.doit("info", "validate:digits:imx93:int8", status=1)
    assert built.ran() == AFTER_SAMPLES + MEASURING
    assert built.reason("samples") == reason


def test_an_added_sample_reruns_quantize_onward_and_removing_it_again_runs_nothing(built):
    before = built.manifest()["digest"]
    save_white(built / "data/calibration/new.png")
    assert built.ran() == AFTER_SAMPLES + MEASURING
    assert built.reason("samples") == "calibration: 1 file added (new.png)"
    assert built.manifest()["digest"] != before
    (built / "data/calibration/new.png").unlink()
    assert built.ran() == []
    assert built.manifest()["digest"] == before


def test_removed_samples_rerun_quantize_onward(built):
    for name in "abcdef":
        (built / f"data/calibration/{name}.bmp").unlink()
    assert built.ran() == AFTER_SAMPLES + MEASURING
    assert built.reason("samples") == "calibration: 6 files removed (a.bmp, b.bmp, c.bmp and 3 more)"


@pytest.mark.heavy
def test_edited_external_data_reruns_export_onward(built):
    model = onnx.load(built / "models/digits.onnx")
    onnx.save(model, built / "models/digits.onnx", save_as_external_data=True, location="weights.bin")
    assert built.ran() == ["export/read", "export/export"]  # the same model, stored another way

    weights = np.fromfile(built / "models/weights.bin", np.float32)
    (weights * np.float32(1.01)).tofile(built / "models/weights.bin")
    ran = built.ran()
    assert ran[:2] == ["export/export", "quantize/convert"]
    assert {"compile/compile", "validate/run-source", "validate/compare"} < set(ran)
    assert built.reason("export") == "external data: 1 file changed (weights.bin)"


def test_a_compiler_option_set_changed_or_removed_reruns_compile_alone(built):
    built.append('[compiler]\noptimise = "Size"\ncpu_tensor_alignment = 32')
    assert "compiler: optimise Performance -> Size" in built.doit("info", "compile:digits:imx93:int8", status=1)
    assert built.ran() == ["compile/compile"]
    built.edit("= 32", "= 64")
    assert built.ran() == ["compile/compile"]
    assert built.reason("compile") == "compiler: cpu_tensor_alignment 32 -> 64"
    built.edit("cpu_tensor_alignment = 64", "")
    assert "validate:digits:imx93:int8  no tool needed <- after compile\n" in built.doit()
    assert [each["name"] for each in built.actions() if each["outcome"] == "ran"] == ["compile"]
    assert built.reason("compile") == "compiler: cpu_tensor_alignment 64 -> 16"


def test_info_gives_the_reasons_of_every_stage_on_the_way(built):
    (built / "data/calibration/a.bmp").unlink()
    built.append('[compiler]\noptimise = "Size"')
    printed = built.doit("info", "validate:digits:imx93:int8", status=1)
    assert [line for line in printed.splitlines() if line.startswith(" * ")] == [
        " * after quantize: calibration: 1 file removed (a.bmp)",
        " * after compile: compiler: optimise Performance -> Size",
    ]


def test_a_pinned_version_reruns_that_tool_onward(built):
    built.write("pins/vela.txt", "ethos-u-vela==5.1.0\n")
    assert built.ran() == ["compile/compile"]
    assert built.reason("compile").startswith("tool: ethos-u-vela 4.3.0 -> 5.1.0")
    assert built.manifest()["tools"]["vela"]["versions"] == {"ethos-u-vela": "5.1.0"}


def test_a_second_target_runs_only_its_compiler(built):
    built.edit('["imx93"]', '["imx93", "ethos-u55-128", "cpu"]')
    assert built.ran() == ["compile/adapt", "compile/compile"]
    assert {each["task"] for each in built.actions() if each["outcome"] == "ran"} == {
        "compile:digits:ethos-u55-128:int8"
    }
    assert built.manifest("digits/cpu-int8")["measured_on"] == "deliverable"
    assert built.manifest("digits/ethos-u55-128-int8")["measured_on"] == "quantized"


def test_an_export_that_gives_the_same_bytes_runs_alone(built):
    model = onnx.load(built / "models/digits.onnx")
    model.doc_string = "exported again"
    onnx.helper.set_model_props(model, {"date": "today"})
    onnx.save(model, built / "models/digits.onnx")
    assert built.ran() == ["export/read", "export/export"]


def test_other_validation_samples_rerun_validate_alone(built):
    built.append("limit = 100")
    assert built.ran() == ["validate/samples", "validate/run-source", *MEASURING]
    assert built.manifest()["metrics"]["samples"] == 100


def test_an_input_edited_while_its_tool_runs_is_rebuilt_and_nothing_wrong_is_stored(project, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    project.recipe(wrapped(script=f'touch {started}; until [ -e {go} ]; do sleep 0.05; done; cp "$1" "$2"'))
    build = project.start()
    wait_for(started.exists)
    project.write("model.txt", "changed\n")
    go.touch()
    build.communicate()
    result = project / "build/a/cpu-int8/a.txt"
    assert result.read_text() == "weights\n"

    assert project.ran() == ["compile/compile"]
    assert result.read_text() == "changed\n"
    project.write("model.txt", "weights\n")
    assert project.ran() == []
    assert result.read_text() == "weights\n"


def test_an_input_edited_between_its_hash_and_its_copy_is_hashed_again(project):
    project.write("later.txt", "old\n")
    project.recipe(wrapped(script='cat later.txt > "$2"', extra='inputs = ["later.txt"]'))
    project.write(
        "dodo.py",
        """
        from pathlib import Path
        from buildsys.dodo import *
        from buildsys.execute.workspace import Workspace
        stage = Workspace.stage
        def edit_first(*arguments):
            Path("later.txt").write_text("new\\n")
            stage(*arguments)
        Workspace.stage = edit_first
        """,
    )
    project.doit()
    assert (project / "build/a/cpu-int8/a.txt").read_text() == "new\n"
    project.write("dodo.py", "from buildsys.dodo import *")
    assert project.ran() == []
    project.write("later.txt", "old\n")
    assert project.ran() == ["compile/compile"]


def test_a_run_with_nothing_to_do_imports_nothing_heavy_and_starts_nothing(built):
    built.write(
        "dodo.py",
        """
        import atexit, sys
        events = set()
        sys.addaudithook(lambda event, arguments: events.add(event))
        def report():
            heavy = {"numpy", "onnx", "tensorflow", "PIL", "rich"} & set(sys.modules)
            started = {each for each in events if each.startswith(("subprocess", "os.fork", "os.posix_s", "socket"))}
            print("unwanted:", sorted(heavy | started))
        atexit.register(report)
        from buildsys.dodo import *
        """,
    )
    assert "unwanted: []" in built.doit()
