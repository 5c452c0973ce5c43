"""One digest of all that could change any recipe's outcome: the settings, boards' failures, and modelmake itself."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from buildsys.engine.state import BOARD_FAILURES, open_ledger
from buildsys.project.looks import Hash, listing
from cache.digest import Digest, digest_json

_FORMAT = 1
_PACKAGES = ("buildsys", "cache", "toolchains")
_FILES = ("modelmake.toml", "modelmake.lock")
_FOLDERS = ("pins", "targets")


def settings_files(root: Path, dodo: str, hashed: Hash) -> Digest:
    inner = (f"{folder}/{name}" for folder in _FOLDERS for name in listing(root / folder))
    return digest_json({path: [os.path.lexists(root / path), hashed(path)] for path in (dodo, *_FILES, *inner)})


def stamp(root: Path, files: Digest) -> Digest:
    """`files` is from `settings_files`."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("MODELMAKE_") or name == "HOME"}
    top = Path(__file__).parents[2]
    code = [each for package in _PACKAGES for each in _code(str(top / package))]
    failed = sorted(open_ledger(root).keys(BOARD_FAILURES))  # one recipe's may be of another's very bytes
    return digest_json(
        [_FORMAT, str(root), sys.version, files, variables, sorted(code), list(_distributions()), failed]
    )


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
