"""Finds the files that a recipe names. This runs on every build, so it uses only the standard library."""

import glob
import os
import posixpath
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from toolchains.errors import Mistake
from toolchains.samples import holdout
from toolchains.samples.holdout import Holdout, OneSide

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".tif", ".tiff")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm")
SAMPLE_SUFFIXES = (*IMAGE_SUFFIXES, ".npy", ".npz", *VIDEO_SUFFIXES)
SOUND_SUFFIXES = (".wav", ".flac")
UNREAD_PICTURES = (
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".j2k", ".gif", ".tga", ".exr", ".hdr", ".dcm"),
    *(".mpo", ".apng", ".pcx", ".dib", ".psd", ".sgi", ".qoi"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
_NO_SAMPLES = (
    *("", ".py", ".sh", ".bash", ".pl", ".so", ".whl", ".jar", ".md", ".txt"),
    *(".toml", ".json", ".yaml", ".yml", ".ini", ".cfg", ".conf", ".xml", ".onnx", ".tflite"),
)
_DEEPEST = 100
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", ".ds_store", ".git"}


@dataclass(frozen=True)
class Reader:
    """A user's function that makes samples."""

    function: str
    inputs: tuple[str, ...]
    requirements: tuple[str, ...]


@dataclass(frozen=True)
class Selection:
    label: str
    """Messages call these files by this word, such as "calibration"."""
    patterns: tuple[str, ...]
    """Each pattern is a folder, a glob or a file."""
    limit: int | None = None
    hidden: bool = False
    """If this is true, files whose names start with a dot count too. Litter such as .DS_Store never does."""
    split: str | None = None
    """This names the part of a YOLO dataset to take, such as "val"."""
    classes: tuple[str, ...] = ()
    """These are the names of the class folders, in the model's order."""
    reader: Reader | None = None
    half: int | None = None
    """If this is 0 or 1, only that half of the samples that the limit picks is used."""
    holdout: Holdout | None = None


def spread(count: int, limit: int | None) -> list[int]:
    """Picks at most `limit` evenly spaced indices below `count`."""
    if limit is None or limit >= count:
        return list(range(count))
    return [(2 * step + 1) * count // (2 * limit) for step in range(limit)]


def halved(indices: Sequence[int], half: int | None) -> list[int]:
    """The halves alternate in no fixed rhythm, so that neither gets all of one kind. A single index is in both."""
    if half is None or len(indices) < 2:
        return list(indices)
    return [index for place, index in enumerate(indices) if bin(place).count("1") % 2 == half]


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_litter(name: str, hidden: bool = True) -> bool:
    return name.startswith("._" if hidden else ".") or name.lower() in _LITTER


def _walk(root: Path, folder: str, hidden: bool, parents: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(root / folder)
    if real in parents:  # a link to a folder above it
        return
    if len(parents) > _DEEPEST:
        raise Mistake(f"{folder[:200]} is more than {_DEEPEST} folders deep.\nFix: name a folder nearer to the files")
    with os.scandir(real) as entries:
        for entry in entries:
            if is_litter(entry.name, hidden):
                continue
            path = entry.name if folder == "." else f"{folder}/{entry.name}"
            if entry.is_dir():
                yield from _walk(root, path, hidden, parents | {real})
            else:
                yield path


def _expand(root: Path, pattern: str, hidden: bool) -> Iterator[str]:
    if (root / pattern).exists():  # a real name may hold [ and ]
        matches = [pattern]
    else:
        found = [path.replace(os.sep, "/") for path in glob.glob(pattern, root_dir=root, recursive=True)]
        matches = [posixpath.normpath(path) for path in found if not is_litter(posixpath.basename(path), hidden)]
    for match in matches:
        yield from _walk(root, match, hidden) if (root / match).is_dir() else [match]


def select(root: Path, selection: Selection, suffixes: Collection[str] | None = None) -> tuple[str, ...]:
    """Gives paths relative to `root`, in the same order on every machine. Every pattern must find something."""
    paths: set[str] = set()
    for pattern in selection.patterns:
        where = f'{selection.label}: "{pattern}"'
        try:
            found = list(_expand(root, pattern, selection.hidden))
        except OSError as error:
            raise Mistake(f"{where} cannot be read: {error.strerror}.\nFix: check its permissions") from None
        if not found and (root / pattern).is_dir():
            raise Mistake(f"{where} is an empty folder.\nFix: put the files there, or name another folder")
        if not found:
            raise Mistake(f"{where} matches no file.\nFix: write the path from the project's folder")
        usable = [path for path in found if suffixes is None or suffix_of(path) in suffixes]
        if not usable:
            raise Mistake(
                f"{where} holds no samples, only files such as {min(found)}.\n"
                f"Fix: use {', '.join(suffixes or ())} files"
            )
        if suffixes and IMAGE_SUFFIXES[0] in suffixes:
            _refuse_unread_pictures(where, found, usable)
        paths.update(usable)
    return pick(paths, selection)


def _refuse_unread_pictures(where: str, found: Sequence[str], usable: Sequence[str]) -> None:
    """Skipping such pictures would silently change the user's samples. A raw twin of a JPEG is no loss, though."""
    unread = [path for path in found if path.lower().endswith(UNREAD_PICTURES)]
    stems = {posixpath.splitext(path)[0] for path in usable} if unread else set()
    if unread := [path for path in unread if posixpath.splitext(path)[0] not in stems]:
        kinds = " and ".join(sorted(set(map(suffix_of, unread))))
        raise Mistake(
            f"{where} holds {len(unread)} picture{'s' * (len(unread) > 1)} of a kind that modelmake does not read "
            f"({kinds}): {min(unread)}{' and others' * (len(unread) > 1)}.\n"
            f"Fix: convert them to PNG or JPEG, or leave them out with a glob such as FOLDER/**/*{suffix_of(usable[0])}"
        )


def may_be_sample(path: str) -> bool:
    """Any file among a wrapped tool's `inputs` may be a sample, unless it is a program, a setting or a model."""
    return suffix_of(path) not in _NO_SAMPLES


def pick(paths: Collection[str], selection: Selection) -> tuple[str, ...]:
    if not (side := selection.holdout):
        return _spaced(paths, selection.limit)
    # A wrapped tool may be given other files too, such as labels, which both sides need.
    stems = {
        path: holdout.stem_of(path) for path in paths if path.lower().endswith((*SAMPLE_SUFFIXES, *SOUND_SUFFIXES))
    }
    held = {stem: holdout.stem_is_held(stem) for stem in set(stems.values())}
    if holdout.are_enough(list(held.values())):
        wanted = [path for path in paths if path not in stems or held[stems[path]] == side.held]
        return OneSide(_spaced(wanted, selection.limit))
    # These files are too few to split by name. If their samples can be split later, the limit is applied then.
    as_they_are = side.whole_files or any(path.lower().endswith(SOUND_SUFFIXES) for path in paths)
    return _spaced(paths, selection.limit if as_they_are else None)


def _spaced(paths: Collection[str], limit: int | None) -> tuple[str, ...]:
    ordered = sorted(paths, key=lambda path: (unicodedata.normalize("NFC", path), path))  # macOS may split accents off.
    return tuple(ordered[index] for index in spread(len(ordered), limit))
