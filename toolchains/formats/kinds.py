"""Tells what kind of model a file is, by its name and its first bytes, before a tool is installed for it."""

import posixpath
from pathlib import Path

from toolchains.errors import Mistake
from toolchains.formats import formats

ARCHIVE = ".zip"
"""This suffix stands for every kind of archive."""
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
HUB_FOLDER = ".hub/"
FOLDER_MARKS = {"saved_model.pb": "/", "model.safetensors": HUB_FOLDER, "pytorch_model.bin": HUB_FOLDER} | {
    f"{name}.index.json": HUB_FOLDER for name in ("model.safetensors", "pytorch_model.bin")
}
"""The files that mark a folder as a model, each with the suffix that the folder then has."""
_ZIP_MARKS = {
    "constants.pkl": ".torchscript",
    "archive_format": ".pt2",
    "data.pkl": ".pt",
    "model.weights.h5": ".keras",
}

_LFS = b"version https://git-lfs"
# Offset, magic bytes, what they show, and the suffixes that suit them.
_MAGIC: tuple[tuple[int, bytes, str, tuple[str, ...]], ...] = (
    *((*each.magic, each.magic_shows, (each.suffix,)) for each in formats().values()),
    (0, b"\x89HDF\r\n", "an HDF5 file", (".h5", ".hdf5", ".keras")),
    (0, b"PK\x03\x04", "a zip archive (as .keras and PyTorch files are)", (".keras", ".pt", ".pt2", ".torchscript")),
    (0, b"\x89PNG", "a PNG image", ()),
    (0, b"\xff\xd8\xff", "a JPEG image", ()),
    (0, b"\x93NUMPY", "a NumPy array", ()),
    (0, b"\x1f\x8b", "a gzip archive", ()),
    (0, b"\x80\x02", "a Python pickle", (".pt",)),
    (0, _LFS, "a Git LFS pointer", ()),
    (0, b"<", "a web page or other markup", ()),
)
_KNOWN = {suffix for *_, suffixes in _MAGIC for suffix in suffixes}


def what_it_is(head: bytes) -> str | None:
    """Tells what a file is by its first bytes."""
    return next((kind for offset, magic, kind, _ in _MAGIC if head.startswith(magic, offset)), None)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def suffix_by_name(name: str) -> str:
    return ARCHIVE if name.lower().endswith(_ARCHIVES) else posixpath.splitext(name)[1].lower()


def _of_zip(path: Path) -> str | None:
    import zipfile  # Most builds never need this slow import.

    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist() if name.count("/") < 2}
    except (OSError, zipfile.BadZipFile):
        return None
    return next((suffix for mark, suffix in _ZIP_MARKS.items() if mark in names), ARCHIVE)


def _refined(path: Path, suffix: str) -> str:
    """Looks inside a PyTorch file, since all its three formats go by the same two suffixes."""
    inner = _of_zip(path) if suffix in (".pt", ".pth") else None
    return inner if inner in (".torchscript", ".pt2") else suffix


def suffix_on_disk(path: Path) -> str:
    if path.is_dir():
        return next((suffix for mark, suffix in FOLDER_MARKS.items() if (path / mark).exists()), "/")
    return _refined(path, suffix_by_name(path.name))


def checked_suffix(path: Path, name: str, called: str) -> str:
    """Gives the suffix of a download of that name. The name may have none, and the file may be an error page."""
    head, suffix = _head(path), suffix_by_name(name)
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise Mistake(f"{called} is a web page, not a model.\nFix: use the link that downloads the file itself")
    if fault := wrong_kind(path, suffix):
        raise Mistake(f"{called} {fault.splitlines()[0]}\nFix: name the model's own file in [source]")
    if suffix in (*_KNOWN, ARCHIVE, ".pth"):
        return _refined(path, suffix)
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head.startswith(b"ustar", 257):
        return ARCHIVE
    by_magic = (suffixes[0] for offset, magic, _, suffixes in _MAGIC if suffixes and head.startswith(magic, offset))
    return (_of_zip(path) if head.startswith(b"PK") else next(by_magic, None)) or suffix


def wrong_kind(path: Path, suffix: str | None = None) -> str | None:
    """If the bytes prove that the file is not what its suffix says, gives the cause and the fix, to follow its name."""
    if path.is_dir():
        return None
    head, suffix = _head(path), suffix or path.suffix.lower()
    if not head:
        return "is empty.\nFix: export or download it again"
    if head.startswith(_LFS):
        return "is a Git LFS pointer, not the model.\nFix: git lfs pull"
    if suffix not in _KNOWN:
        return None
    for offset, magic, kind, suffixes in _MAGIC:
        if head.startswith(magic, offset):
            if suffix in suffixes:
                return None
            rename = f"rename it to end in {suffixes[0]} if it is one, or " if suffixes else ""
            return f"is not a {suffix} model: it starts like {kind}.\nFix: {rename}point [source] path at the model"
    return None
