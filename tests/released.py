"""The released modelmake, taken from this repository's history, to make what its users have stored."""

import subprocess

import pytest
import tomli

from tests.project import ROOT

COMMIT = "febf160"


def _git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.skip(f"needs the commit {COMMIT} in this clone's history")
    return done.stdout


def released_text(path):
    return _git("show", f"{COMMIT}:{path}").decode()


def released(folder):
    """Gives the variables with which a command runs that release."""
    packed = _git("archive", COMMIT, "buildsys", "cache", "toolchains")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=packed, cwd=folder, check=True)
    # Python takes the first distribution of a name on its path, so these hide the entry points of this checkout.
    project, metadata = tomli.loads(released_text("pyproject.toml"))["project"], folder / "modelmake-0.dist-info"
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: modelmake\nVersion: {project['version']}\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return {"PYTHONPATH": str(folder)}
