"""One digest of all that could change any recipe's outcome: the settings, and modelmake itself."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from buildsys.project.looks import Hash, listing
from cache.digest import Digest, digest_json

_FORMAT = 1
_PACKAGES = ("buildsys", "cache", "toolchains")
_FILES = ("modelmake.toml", "modelmake.lock")
_FOLDERS = ("pins", "targets")


def stamp(root: Path, dodo: str, hashed: Hash) -> Digest:
    inner = (f"{folder}/{name}" for folder in _FOLDERS for name in listing(root / folder))
    files = {path: [os.path.lexists(root / path), hashed(path)] for path in (dodo, *_FILES, *inner)}
    variables = {name: value for name, value in os.environ.items() if name.startswith("MODELMAKE_") or name == "HOME"}
    top = Path(__file__).parents[2]
    code = [each for package in _PACKAGES for each in _code(str(top / package))]
    return digest_json([_FORMAT, str(root), sys.version, files, variables, sorted(code), list(_distributions())])


def _code(folder: str) -> Iterator[tuple[str, int, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                with suppress(OSError):  # an editor's lock is a link to nothing
                    found = entry.stat()
                    yield entry.path, found.st_size, found.st_mtime_ns, found.st_ctime_ns
            elif entry.name != "__pycache__":
                yield from _code(entry.path)


def _distributions() -> Iterator[tuple[str, int]]:
    """Any of them may be a plug-in."""
    for folder in map(Path, sys.path):
        for name in listing(folder):
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError):
                    yield name, (folder / name / "entry_points.txt").stat().st_ctime_ns
