"""Builds a scratch project, with a cache of its own, and measures the build."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COPY = """
targets = "cpu"
source.path = "model.bin"
export.driver = "none"
converter.driver = "none"
compiler = {{ driver = "command", run = ["cp", "{{input}}", "{{output}}"], tool = "cp {}" }}
"""
"""A recipe whose one tool copies the model. `format` gives it a version."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process."""
    totals: str
    """The build's last line."""


def write_project(project: Path, **recipes: str) -> None:
    (project / "recipes").mkdir(parents=True)
    (project / "dodo.py").write_text("from buildsys.dodo import *")
    for name, text in recipes.items():
        (project / f"recipes/{name}.toml").write_text(text)


def build(project: Path, **variables: str) -> Cost:
    env = os.environ | {"MODELMAKE_CACHE_DIR": str(project / "store"), "MODELMAKE_REMOTE": "off", **variables}
    started = time.perf_counter()
    with (project / "printed").open("w") as printed:
        doit = subprocess.Popen([sys.executable, "-m", "doit"], cwd=project, env=env, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(doit.pid, 0)
    text = (project / "printed").read_text()
    if status:
        raise SystemExit(text)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Cost(time.perf_counter() - started, megabytes, text.splitlines()[-1])
