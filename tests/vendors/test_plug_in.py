"""The plug-in of docs/drivers.md, installed from a folder outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from buildsys.conformance import Conformance
from tests.models import TfliteModel
from tests.project import BIN, Project, guide_files, wrapped
from tests.random_graphs import Case
from tests.released import released_text
from toolchains.envs.uv import variables

WATCHING = """
import atexit, sys
atexit.register(lambda: print("pydantic imported:", "pydantic" in sys.modules))
from buildsys.dodo import *
"""
ACME_RUN = '#!/bin/sh\ntest -s "$2" && echo "acme-run: 4.5 ms per inference"'


def install(files, folder):
    """uv copies the files, since a test that edits a link into its cache would spoil that."""
    for name, text in files.items():
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "source" / name).write_text(text)
    arguments = ["pip", "install", "-q", "--python", sys.executable, "--no-deps", "--link-mode", "copy"]
    subprocess.run([BIN / "uv", *arguments, "--target", "site", "./source"], cwd=folder, env=variables(), check=True)
    return folder / "site"


@pytest.fixture(scope="module")
def _installed(tmp_path_factory):
    return install(guide_files(), tmp_path_factory.mktemp("acme"))


@pytest.fixture
def acme(_installed, project, tmp_path, monkeypatch):
    """The folder of installed packages, in a copy that the test may edit. The project has a model to build."""
    shutil.copytree(_installed, tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    model = Case(1)
    project.write("m.tflite", model.finish(model.groups()).packed())
    project.recipe('targets = "acme-board"\nsource.path = "m.tflite"')
    return Project(tmp_path / "site", project.store)


def test_the_guide_s_plug_in_is_short():
    lines = {name: len(text.splitlines()) for name, text in guide_files().items()}
    assert sum(count for name, count in lines.items() if not re.search("/(rules|runners|logs)/", name)) < 80
    assert sum(lines.values()) < 120


class TestThePlugInOfTheGuide(Conformance):
    target = "acme-board"

    @classmethod
    def variables(cls, folder):
        return {"PYTHONPATH": str(install(guide_files(), folder))}


def test_its_driver_target_runner_and_log_rule_lead_from_a_model_to_a_diagnosis(acme, project, tmp_path):
    assert "acme-board" in project.modelmake("targets")
    project.doit("package")
    assert (project / "build/a/acme-board-int8/a.lz4").read_bytes().startswith(b"\x04\x22\x4d\x18")

    with tarfile.open(next((project / "build").rglob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "board", filter="data")
    project.write("acme-run", ACME_RUN)
    (project / "acme-run").chmod(0o755)
    script = next((tmp_path / "board").rglob("benchmark.sh"))
    assert "RUNNER:-acme-run" in script.read_text()
    project.write("run.log", project.doit(script, program="/bin/sh", env={"RUNNER": str(project / "acme-run")}))
    (run,) = json.loads(project.modelmake("diagnose", "run.log", "--json"))["runs"]
    assert (run["tool"], run["npu_used"], run["latency_ms"]) == ("acme-run", "yes", 4.5)


def test_its_rule_set_decides_placement_in_inspect_and_in_a_build(acme, project):
    found = json.loads(project.modelmake("inspect", "m.tflite", "--target", "acme-online", "--json"))
    assert [each["reason"] for each in found["placement"]["refusals"]] == ["the NPU has no grouped CONV_2D"]
    project.edit("acme-board", "acme-online", "recipes/a.toml")
    project.doit()
    manifest = project.manifest("a/acme-online-int8")
    assert manifest["placement"]["cpu_ops"] == 0 and any(line.startswith("groups") for line in manifest["rewrites"])


def test_its_files_may_be_saved_as_windows_saves_them(acme, project):
    project.recipe('targets = ["acme-board", "acme-online"]\nsource.path = "m.tflite"')
    for path in (acme / "acme").rglob("*.toml"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert "warning: the vendor" not in project.doit("package")
    assert project.manifest("a/acme-online-int8")["passed"]
    project.write("run.log", "acme-run: 4.5 ms per inference")
    assert "4.5 ms" in project.modelmake("diagnose", "run.log")


def test_a_recipe_can_limit_its_metric(acme, project):
    project.append("validate.max_packed_bytes = 1000000", "recipes/a.toml")
    project.doit()
    size = (project / "build/a/acme-board-int8/a.lz4").stat().st_size
    assert project.manifest("a/acme-board-int8")["metrics"]["packed_bytes"] == size
    project.edit("1000000", str(size - 1), "recipes/a.toml")
    assert "max_packed_bytes" in project.doit(status=1)


def test_its_second_run_takes_the_fast_path_and_an_edit_to_it_is_noticed(acme, project):
    project.write("dodo.py", WATCHING)
    assert "pydantic imported: True" in project.doit()
    assert "pydantic imported: False" in project.doit()
    for path, old, new in (
        ("acme/targets/acme-board.toml", "level = 9", "level = 3"),
        ("acme/worker.py", ", level)", ", level, store_size=False)"),
        ("acme/driver.py", "options.level}", "options.level + 1}"),
    ):
        acme.edit(old, new, path)
        assert "compile/compile" in project.ran(), path
        assert "pydantic imported: False" in project.doit()
    acme.append("# A comment is not part of any key.", "acme/worker.py")
    assert project.ran() == []


def test_an_edit_to_a_library_that_its_driver_imports_is_noticed_too(acme, project):
    acme.write("acme_common.py", "EXTRA = 1")
    acme.edit("options.level}", "options.level + __import__('acme_common').EXTRA}", "acme/driver.py")
    (acme / "acme/loop").symlink_to("loop")
    project.write("dodo.py", WATCHING)
    project.doit()
    assert "pydantic imported: False" in project.doit()
    acme.write("acme_common.py", "EXTRA = 2 + 1")
    assert "compile/compile" in project.ran()


def test_a_result_that_no_manifest_can_hold_fails_the_variant_and_names_the_driver(acme, project):
    project.doit()
    acme.edit('suffix=".lz4"', 'suffix=".lz4", outputs=({"name": "y", "shape": [1]},)', "acme/driver.py")
    assert 'the driver "acme" described its result in a way' in (printed := project.doit(status=2))
    assert 'it has no "outputs.0.dtype"' in printed and not project.manifest("a/acme-board-int8")["passed"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "its vendor.toml cannot be read"),
        ("description = ", "its vendor.toml cannot be read"),
        ("needs = []", 'lacks the key "description"'),
        ('description = "A"\nneed = []', 'has the unknown key "need"'),
        ('description = "A"\nneeds = "other"', "needs in its vendor.toml must be a list"),
        ('description = "A"\ndrivers.acme = 1', "acme in its vendor.toml must be text in quotes"),
        ('description = "A"\ncompiled.Op.npu = "N"', 'lacks the key "compiled.Op.compiler"'),
        (
            'description = "A"\nmetrics.x = { unit = "kg", description = "X." }',
            "metrics.x.unit in its vendor.toml must",
        ),
        ('description = "A"\nneeds = ["other"]', 'the vendor "acme" needs the vendor "other", which is not installed'),
    ],
)
def test_a_vendor_that_cannot_be_used_is_explained_and_stops_no_other_build(acme, project, text, message):
    acme.write("acme/vendor.toml", text) if text else (acme / "acme/vendor.toml").unlink()
    printed = project.doit(status=3)
    assert 'unknown target "acme-board"' in printed and message in printed
    project.recipe(wrapped())
    project.doit()


def test_a_broken_part_is_reported_only_to_whoever_uses_it(acme, project):
    acme.write("acme/runners/acme-run.toml", "programme = 1")
    assert "acme-run.toml cannot be loaded" in project.doit("package", status=3)
    acme.write("acme/driver.py", "import absent")
    assert "cannot be loaded: No module named 'absent'" in project.doit(status=3)
    acme.edit('"grouped"', '"gruoped"', "acme/rules/acme.toml")
    assert 'Did you mean "grouped"?' in project.modelmake("inspect", "m.tflite", "--target", "acme-online", status=3)
    acme.append("[[line]]\nmatch = ['(']", "acme/logs/acme.toml")
    project.write("run.log", "Created TensorFlow Lite XNNPACK delegate for CPU.")
    printed = project.modelmake("diagnose", "run.log")
    assert "acme.toml is left out" in printed and "NPU used: probably not" in printed

    project.recipe('targets = "cpu"\nsource.path = "m.tflite"')
    project.doit("package")
    shutil.rmtree(acme / "acme")
    assert "there is no such package" in project.modelmake("doctor")


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("acme/targets/cpu.toml", "", 'the target "cpu" of the vendor "acme" has the name of a built-in one'),
        ("acme/rules/gpu.toml", "", 'the rule set "gpu" of the vendor "acme" has the name of a built-in one'),
        ("acme/runners/tflite.toml", "", 'the runner "tflite" of the vendor "acme" has the name of a built-in one'),
        ("acme/vendor.toml", 'description = "A"\ndrivers.none = "driver"', 'the driver "none" of the plug-in acme'),
        ("twin-1.dist-info/entry_points.txt", "[modelmake.vendors]\nacme = twin", 'the vendor "acme" (twin) has the'),
    ],
)
def test_a_name_that_is_taken_is_a_mistake(acme, project, path, text, message):
    acme.write("twin-1.dist-info/METADATA", "Name: twin\nVersion: 1\n")
    acme.write(path, text)
    project.recipe(wrapped())
    assert message in project.doit(status=3)


def test_its_compiled_files_are_recognised_and_refused_as_sources(acme, project):
    acme.append('[compiled.AcmeOp]\ncompiler = "acme-cc"\nnpu = "Acme NPU"', "acme/vendor.toml")
    model = TfliteModel()
    model.op("CUSTOM", [model.input((1, 4))], (1, 4), output="y")
    model.model.operatorCodes[0].customCode = b"AcmeOp"
    project.write("m.tflite", model.packed(versions=False))
    assert "by acme-cc for the Acme NPU" in project.modelmake("inspect", "m.tflite")
    assert "m.tflite is already compiled by acme-cc" in project.doit(status=3)


def test_the_plug_in_of_the_released_guide_still_works(project, tmp_path):
    """It is a lone driver, which names its own folder of targets."""
    site = install(dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", released_text("docs/drivers.md"), re.S)), tmp_path)
    with next(site.glob("acme-*/entry_points.txt")).open("a") as file:
        file.write("broken = absent:DRIVER\n")
    model = Case(1)
    project.write("m.tflite", model.finish(model.groups()).packed())
    project.write("targets/board.toml", 'extends = "acme-board"\ncompiler.level = 2')
    project.recipe('targets = "board"\nsource.path = "m.tflite"')
    env, plug_in = {"PYTHONPATH": str(site)}, Project(site, project.store)
    assert project.ran(env=env) == ["export/export", "compile/compile", "validate/examine"]
    assert (project / "build/a/board-int8/a.lz4").read_bytes().startswith(b"\x04\x22\x4d\x18")
    assert "acme-board" in project.modelmake("targets", env=env)
    assert "cannot be loaded" in project.modelmake("doctor", env=env)

    plug_in.append("NOT_SHIPPED = 1", "acme/__init__.py")
    assert project.ran(env=env) == []
    plug_in.append("SHIPPED = 1", "acme/worker.py")
    assert project.ran(env=env) == ["compile/compile"]
    assert project.reason("compile") == "the driver's code changed"

    project.append("compiler.levl = 3", "recipes/a.toml")
    assert 'Did you mean "level"?' in project.doit(status=3, env=env)
    project.edit("levl = 3", 'driver = "broken"', "recipes/a.toml")
    assert "cannot be loaded" in project.doit(status=3, env=env)
