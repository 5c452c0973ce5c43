"""Builds a scratch project, with a cache of its own, and measures the build."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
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


def run(argv: Sequence[str | Path], folder: Path, **variables: str) -> Cost:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"ORT_DISABLE_TELEMETRY": "1", **variables}
    with tempfile.TemporaryFile("w+") as printed:
        started = time.perf_counter()
        child = subprocess.Popen(argv, cwd=folder, env=env, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        printed.seek(0)
        text = printed.read()
    if status:
        raise SystemExit(text)
    return Cost(
        seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), text.rstrip().rpartition("\n")[2]
    )


def build(project: Path, **variables: str) -> Cost:
    own = {"MODELMAKE_CACHE_DIR": str(project / "store"), "MODELMAKE_REMOTE": "off"}
    return run([sys.executable, "-m", "doit"], project, **own | variables)


def compared(case: str, seconds: Mapping[str, Sequence[float]]) -> str:
    """The median of each, with the first's as a share of each other's."""
    (first, ours), *others = ((name, statistics.median(times)) for name, times in seconds.items())
    peers = "".join(f"; {name} {theirs:.2f} s (ratio {ours / theirs:.2f})" for name, theirs in others)
    return f"{case}: {first} {ours:.2f} s{peers}"
