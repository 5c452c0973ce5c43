"""Packs a folder into one file, since a cache entry holds only files. The same files give the same bytes."""

import posixpath
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from toolchains.errors import ToolFailure


def is_inside(path: str) -> bool:
    return not posixpath.isabs(path) and posixpath.normpath(path).split("/")[0] != ".."


def pack(path: str, files: Iterable[tuple[str, int, IO[bytes]]]) -> None:
    """Writes a tar file, given the name, size and content of each member."""
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        for name, size, content in files:
            header = tarfile.TarInfo(name)
            header.size = size
            tar.addfile(header, content)


def pack_files(path: str, files: Mapping[str, Path]) -> None:
    def opened() -> Iterator[tuple[str, int, IO[bytes]]]:
        for name, file in sorted(files.items()):
            with file.open("rb") as content:
                yield name, file.stat().st_size, content

    pack(path, opened())


def unpack(path: Path, folder: Path) -> None:
    """Accepts only plain files that stay inside `folder`, since the archive may come from a shared cache."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                if not (member.isfile() and is_inside(member.name) and (content := tar.extractfile(member))):
                    raise tarfile.TarError(f'"{member.name}" is not a file inside it')
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / member.name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except tarfile.TarError as error:
        raise ToolFailure(f"a cached folder cannot be unpacked: {error}.\nFix: build again with doit -a") from None
