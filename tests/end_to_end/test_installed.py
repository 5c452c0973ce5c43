"""The product as users get it, away from this checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.project import BIN, ROOT, guide_files
from tests.random_graphs import Case
from toolchains.envs.uv import variables


def run(*argv, cwd=None):
    subprocess.run(list(map(str, argv)), cwd=cwd, env=variables(), check=True)


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.heavy
def test_init_and_doit_work_from_an_installed_package(built, tmp_path, way):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    shutil.copy(ROOT / ".gitignore", source)
    if way == "wheel":
        run(BIN / "uv", "build", "--quiet", "--wheel", "--python", sys.executable, source)
        package = next(source.glob("dist/*.whl"))
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
        for arguments in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "all")):
            run("git", *arguments, cwd=source)
        package = f"git+file://{source}"
    run(BIN / "uv", "venv", "--quiet", "--no-project", "--python", sys.executable, venv)
    run(BIN / "uv", "pip", "install", "--quiet", "--python", venv, package, cwd=tmp_path)

    for name in ("recipes", "build", ".modelmake"):
        shutil.rmtree(built / name)
    (built / "dodo.py").unlink()
    built.doit("init", "models/digits.onnx", "--std", "255", program=venv / "bin/modelmake")
    built.edit('"data/calibration"', '"data/holdout.npz"')
    assert "quantize/quantize" in built.ran(program=venv / "bin/doit")
    assert built.manifest()["passed"]
    assert built.manifest("digits/cpu-int8")["metrics"]["top1_accuracy"] > 0.97


@pytest.mark.heavy
def test_a_third_partys_driver_and_a_projects_target_need_no_change_to_ours(project, tmp_path):
    site = tmp_path / "site"
    files = {
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": "[modelmake.drivers]\nacme = acme:DRIVER\nbroken = absent:DRIVER\n",
        **{name: text for name, text in guide_files().items() if name.startswith("acme/")},
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    model = Case(1)
    project.write("m.tflite", model.finish(model.groups()).packed())
    project.write("targets/board.toml", 'extends = "acme-board"\ncompiler.level = 2')
    project.recipe('targets = "board"\nsource.path = "m.tflite"')
    env = {"PYTHONPATH": str(site)}
    assert project.ran(env=env) == ["export/export", "compile/compile", "validate/examine"]
    assert (project / "build/a/board-int8/a.lz4").read_bytes().startswith(b"\x04\x22\x4d\x18")
    assert "acme-board" in project.modelmake("targets", env=env)
    assert "cannot be loaded" in project.modelmake("doctor", env=env)

    (site / "acme/__init__.py").write_text(files["acme/__init__.py"] + "\n# not shipped, so not keyed")
    assert project.ran(env=env) == []
    (site / "acme/worker.py").write_text(files["acme/worker.py"] + "\n# shipped")
    assert project.ran(env=env) == ["compile/compile"]
    assert project.reason("compile") == "the driver's code changed"

    project.append("compiler.levl = 3", "recipes/a.toml")
    assert 'Did you mean "level"?' in project.doit(status=3, env=env)
    project.edit("levl = 3", 'driver = "broken"', "recipes/a.toml")
    assert "cannot be loaded" in project.doit(status=3, env=env)
