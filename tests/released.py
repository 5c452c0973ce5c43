"""The released modelmake, taken from this repository's history, to make what its users have stored."""

import subprocess

import pytest

from tests.project import ROOT

COMMIT = "febf160"


def released(folder):
    """The variables with which a command runs that release."""
    packed = subprocess.run(
        ["git", "archive", COMMIT, "buildsys", "cache", "toolchains"], cwd=ROOT, capture_output=True
    )
    if packed.returncode:
        pytest.skip(f"needs the commit {COMMIT} in this clone's history")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=packed.stdout, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}
