"""Finds, or fetches, the Python version that a tool needs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from toolchains.envs.uv import call, uv
from toolchains.errors import ToolFailure

_ASK = "import sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2], sys.executable)"


def find_python(version: str, downloads: Path, scratch: Path) -> Path:
    """Fetched Pythons go under `downloads`. The caller holds a lock on that folder."""
    for candidate in _candidates(version, downloads, scratch):
        # Ask the program itself: an inactive pyenv shim has the right name, and fails.
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run(
                [candidate, "-I", "-c", _ASK], capture_output=True, text=True, timeout=30, cwd=scratch
            ).stdout
            if answer.startswith(prefix := f"cpython {version} "):
                return Path(answer.removeprefix(prefix).strip()).resolve()
    raise ToolFailure(
        f"it needs Python {version}, which was not found and could not be fetched by uv or from conda-forge.\n"
        f"Fix: put python{version} on PATH, for example with your system's package manager, "
        f"`pyenv install {version}` or `uv python install {version}`"
    )


def _candidates(version: str, downloads: Path, scratch: Path) -> Iterator[Path]:
    """Cheapest first; nothing is fetched while an earlier candidate may still do."""
    name = f"python{version}"
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        yield Path(sys.executable)
    yield from (Path(folder, name).absolute() for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{version}*/bin/{name}"), reverse=True)
    with suppress(ToolFailure):
        found = uv("python", "find", "--quiet", "--managed-python", "--no-project", version, scratch=scratch)
        yield Path(found.strip())

    by_uv = f"cpython-{version}.*/bin/{name}"
    by_conda = downloads / f"conda-{version}"
    finished = by_conda / "finished"
    yield from downloads.glob(by_uv)
    if finished.exists():
        yield by_conda / "bin" / name

    if os.environ.get("UV_PYTHON_DOWNLOADS") != "never":
        with suppress(ToolFailure):
            uv("python", "install", "--no-bin", "--install-dir", downloads, version, scratch=scratch)
            yield from downloads.glob(by_uv)
    for conda in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        shutil.rmtree(by_conda, ignore_errors=True)
        with suppress(ToolFailure):
            channel = ("--override-channels", "-c", "conda-forge")
            call(conda, "create", "-y", "-p", by_conda, *channel, f"python={version}", scratch=scratch)
            finished.touch()
            yield by_conda / "bin" / name
