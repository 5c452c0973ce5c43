"""Writes a package as one file. The same contents give the same bytes."""

import gzip
import tarfile
from collections.abc import Mapping
from pathlib import Path

from buildsys.project.layout import ARCHIVE_SUFFIX, ARCHIVE_TIME
from cache import atomic


def write(path: Path, files: Mapping[str, Path]) -> None:
    """Into a folder of the archive's own name."""
    with (
        atomic.replacing(path) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar,
    ):
        for name, source in sorted(files.items()):
            header = tarfile.TarInfo(f"{path.name.removesuffix(ARCHIVE_SUFFIX)}/{name}")
            header.size, header.mtime = source.stat().st_size, ARCHIVE_TIME
            header.mode = 0o755 if name.endswith((".py", ".sh")) else 0o644
            with source.open("rb") as content:
                tar.addfile(header, content)
