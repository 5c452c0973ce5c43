"""The product as users get it, away from this checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.project import BIN, ROOT
from toolchains.envs.uv import variables


def run(*argv, cwd=None):
    subprocess.run(list(map(str, argv)), cwd=cwd, env=variables(), check=True)


def left_out(folder, names):
    """Only the top folder's build/ holds results. The one in buildsys is code."""
    return shutil.ignore_patterns(".*", "__pycache__", *["build"] * (str(folder) == str(ROOT)))(folder, names)


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.heavy
def test_init_and_doit_work_from_an_installed_package(built, tmp_path, way):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=left_out)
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
