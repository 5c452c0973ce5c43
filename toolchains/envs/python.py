"""Finds, or fetches, the Python version that a tool needs."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from toolchains.envs.uv import call, uv
from toolchains.errors import ToolFailure

_ASK = "import sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2], sys.executable)"


def find_python(version: str, downloads: Path, scratch: Path) -> Path:
    """Fetches a Python into `downloads` if none here will do. The caller holds a lock on that folder."""
    candidates = chain(_present(version, downloads, scratch), _fetched(version, downloads, scratch))
    if found := _first_working(candidates, version, scratch):
        return found
    raise ToolFailure(
        f"it needs Python {version}, which was not found and could not be fetched by uv or from conda-forge.\n"
        f"Fix: put python{version} on PATH, for example with your system's package manager, "
        f"`pyenv install {version}` or `uv python install {version}`"
    )


def in_the_way(folder: Path) -> ToolFailure:
    return ToolFailure(f"{folder} is in the way, and nothing shows that modelmake made it.\nFix: move or delete it")


@cache
def has_python(version: str, downloads: Path) -> bool:
    """Says whether that Python is here already, without fetching it."""
    with tempfile.TemporaryDirectory() as scratch:
        return bool(_first_working(_present(version, downloads, Path(scratch)), version, Path(scratch)))


def _first_working(candidates: Iterable[Path], version: str, scratch: Path) -> Path | None:
    for candidate in candidates:
        # Ask the program itself: an inactive pyenv shim has the right name, and fails.
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run(
                [candidate, "-I", "-c", _ASK], capture_output=True, text=True, timeout=30, cwd=scratch
            ).stdout
            if answer.startswith(prefix := f"cpython {version} "):
                return Path(answer.removeprefix(prefix).strip()).resolve()
    return None


def _present(version: str, downloads: Path, scratch: Path) -> Iterator[Path]:
    """Yields the Pythons on this machine that may be of that version, the quickest to find first."""
    name = f"python{version}"
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        yield Path(sys.executable)
    yield from (Path(folder, name).absolute() for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{version}*/bin/{name}"), reverse=True)
    with suppress(ToolFailure):
        found = uv("python", "find", "--quiet", "--managed-python", "--no-project", version, scratch=scratch)
        yield Path(found.strip())
    yield from _downloaded(version, downloads)


def _downloaded(version: str, downloads: Path) -> Iterator[Path]:
    yield from downloads.glob(f"cpython-{version}.*/bin/python{version}")
    if (downloads / f"conda-{version}" / "finished").exists():
        yield downloads / f"conda-{version}" / "bin" / f"python{version}"


def _fetched(version: str, downloads: Path, scratch: Path) -> Iterator[Path]:
    by_conda = downloads / f"conda-{version}"
    if os.environ.get("UV_PYTHON_DOWNLOADS") != "never":
        with suppress(ToolFailure):
            uv("python", "install", "--no-bin", "--install-dir", downloads, version, scratch=scratch)
            yield from _downloaded(version, downloads)
    for conda in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        begun = downloads / f".{by_conda.name}.begun"
        if by_conda.exists() and not (begun.exists() or (by_conda / "finished").exists()):
            raise in_the_way(by_conda)
        downloads.mkdir(parents=True, exist_ok=True)
        begun.touch()
        shutil.rmtree(by_conda, ignore_errors=True)
        with suppress(ToolFailure):
            channel = ("--override-channels", "-c", "conda-forge")
            call(conda, "create", "-y", "-p", by_conda, *channel, f"python={version}", scratch=scratch)
            (by_conda / "finished").touch()
            yield from _downloaded(version, downloads)
