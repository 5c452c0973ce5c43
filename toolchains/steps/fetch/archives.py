"""Takes a model out of a zip or tar archive. No name in the archive ever becomes a path on the disk."""

import lzma
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from toolchains import packing
from toolchains.errors import Mistake, brief, suggestion
from toolchains.formats.kinds import FOLDER_MARKS, checked_suffix

_ARCHIVE = "archive.bin"
_MOST_FILES, _MOST_GB = 100_000, 20
_MOST_GROWTH, _ANY_GROWTH_MB = 100, 200
"""Weights hardly compress. An archive that grows that many times, to over that size, holds something else."""


class _Member(NamedTuple):
    size: int
    open: Callable[[], Any] | None
    """This is None for a link or a device."""


def _listed() -> Iterator[tuple[str, _Member]]:
    """Leaves the archive open, so that its members can be read later."""
    if tarfile.is_tarfile(_ARCHIVE):  # This comes first, since a tar that holds a zip passes for a zip.
        tar = tarfile.open(_ARCHIVE)  # noqa: SIM115
        for each in (each for each in tar if not each.isdir()):
            yield each.name, _Member(each.size, partial(tar.extractfile, each) if each.isfile() else None)
        return
    archive = zipfile.ZipFile(_ARCHIVE)
    for entry in (each for each in archive.infolist() if not each.is_dir()):
        link = stat.S_ISLNK(entry.external_attr >> 16)
        yield entry.filename, _Member(entry.file_size, None if link else partial(archive.open, entry))


def _members() -> dict[str, _Member]:
    members, total = {}, 0
    plausible = max(_ANY_GROWTH_MB * 10**6, _MOST_GROWTH * Path(_ARCHIVE).stat().st_size)
    for count, (stored, member) in enumerate(_listed()):
        name = posixpath.normpath(stored.replace("\\", "/"))
        if not packing.is_inside(name):
            raise Mistake(f'the archive holds "{stored}", which points outside it.\nFix: do not trust this archive')
        if count >= _MOST_FILES or (total := total + member.size) > _MOST_GB * 10**9:
            raise Mistake(
                f"the archive holds over {_MOST_FILES:,} files or {_MOST_GB} GB.\nFix: pack the model by itself"
            )
        if total > plausible:
            raise Mistake(
                f"the archive unpacks to over {_ANY_GROWTH_MB} MB and over {_MOST_GROWTH} times its size, which no "
                "model does.\nFix: check that it is the file you meant, or unpack the model yourself"
            )
        if not any(part.startswith("._") or part == "__MACOSX" for part in name.split("/")):
            members[name] = member
    return members


@contextmanager
def _reading() -> Iterator[dict[str, _Member]]:
    try:
        yield _members()
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise Mistake(
            f"the source is not a whole zip or tar archive without a password: {brief(error)}.\n"
            "Fix: pack or download it again"
        ) from None


def _opened(members: Mapping[str, _Member], name: str) -> IO[bytes]:
    if name not in members:
        hint = suggestion(name, members, "write its path from the top of the archive")
        raise Mistake(f'the archive has no file "{name}".{hint}')
    if not (open_it := members[name].open):
        raise Mistake(f'"{name}" in the archive is a link or a device.\nFix: pack the file itself')
    return open_it()  # type: ignore[no-any-return]


def _pack(members: Mapping[str, _Member], paths: Mapping[str, str]) -> None:
    def files() -> Iterator[tuple[str, int, IO[bytes]]]:
        for name, path in sorted(paths.items()):
            file = _opened(members, path)
            yield name, members[path].size, file

    packing.pack("out", files())


def take_model(file: str | None, suffixes: Sequence[str]) -> dict[str, str]:
    with _reading() as members:
        folders = {
            posixpath.dirname(name) or ".": suffix
            for mark, suffix in reversed(FOLDER_MARKS.items())
            for name in members
            if posixpath.basename(name) == mark
        }
        name = file or _only([*(each for each in members if each.lower().endswith(tuple(suffixes))), *folders])
        if name in folders:
            inner = {posixpath.relpath(each, name): each for each in members}
            _pack(members, {short: path for short, path in inner.items() if packing.is_inside(short)})
            return {"name": name, "suffix": folders[name]}
        with open("out", "wb") as out:
            shutil.copyfileobj(_opened(members, name), out)
    return {"name": name, "suffix": checked_suffix(Path("out"), name, f'"{name}" in the archive')}


def _only(models: Sequence[str]) -> str:
    if len(models) == 1:
        return models[0]
    found = f"{len(models)} models: {', '.join(sorted(models)[:12])}" if models else "no file that is named as a model"
    raise Mistake(f"the archive holds {found}.\nFix: name the one to build, with file in [source]")


def gather(folder: str, names: Sequence[str]) -> None:
    with _reading() as members:
        _pack(members, {name: posixpath.normpath(posixpath.join(folder, name)) for name in names})
