"""Finds the labels of sample files: in the names of their folders, or in files of their own."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from toolchains.errors import Mistake
from toolchains.samples.select import IMAGE_SUFFIXES, Selection, is_litter, suffix_of


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def class_counts(shapes: Iterable[Sequence[int]]) -> list[int]:
    """Gives the lengths of the outputs that are vectors, since each may be the model's number of classes."""
    return [max(shape) for shape in shapes if sum(size > 1 for size in shape) == 1]


def labels_of(
    root: Path, selection: Selection, paths: Sequence[str], counts: Sequence[int], own: Sequence[str] = ()
) -> list[int] | None:
    """Numbers each path by its folder, if the folders surely are classes.

    `counts` comes from `class_counts`, and `own` are the names that the model gives its classes.
    """
    tops = [each for each in selection.patterns if (root / each).is_dir()]
    inner = (next((path[len(top) + 1 :] for top in tops if path.startswith(f"{top}/")), "") for path in paths)
    folders = [_plain(each.partition("/")[0]) if "/" in each else None for each in inner]
    if selection.classes:
        known = list(map(_plain, selection.classes))
        if stray := next((path for path, folder in zip(paths, folders, strict=True) if folder not in known), None):
            raise Mistake(f"{stray} is not in a folder that classes names.\nFix: move it, or add its folder to classes")
        return [known.index(str(folder)) for folder in folders]
    if None in folders:
        return None
    every = {_plain(each.name) for top in tops for each in os.scandir(root / top) if each.is_dir()}
    names = sorted(name for name in every if not is_litter(name, hidden=False))
    own = list(map(_plain, own))
    if len(own) in counts and all(own.count(name) == 1 for name in names):
        return [own.index(str(folder)) for folder in folders]
    if all(name.isascii() and name.isdigit() for name in names):
        classes = max(counts, default=0)
        beyond = [int(name) for name in names if int(name) >= classes]
        # Numbers far beyond the model's last class are years or people, not classes.
        if beyond and len(names) >= 2 * len(beyond) and max(beyond) <= classes * 1.1:
            raise Mistake(
                f"{selection.label}: the class folders count from {min(map(int, names))} to {max(beyond)}, and the "
                f"model's classes from 0 to {classes - 1}.\n"
                "Fix: rename them, or list them in the model's order, as classes. If they are no classes, name the "
                "files with a glob"
            )
        return [int(str(folder)) for folder in folders] if not beyond else None
    # Classes are numbered in the order of their names, as torchvision and Keras number them.
    return [names.index(str(folder)) for folder in folders] if len(names) in counts else None


def label_files(root: Path, samples: Sequence[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """Takes each sample's name and path, and gives the same for its label file, which is named after the sample."""
    found = []
    for name, path in samples:
        places = _label_places(path) if suffix_of(path) in IMAGE_SUFFIXES else ()
        spellings = (each for place in places for each in (place, place[:-4] + place[-4:].upper()))
        if label := next((each for each in spellings if os.path.isfile(os.path.join(root, each))), None):
            found.append((posixpath.splitext(name)[0] + suffix_of(label), label))
    return tuple(found)


def label_folders(folders: Iterable[str]) -> Iterator[str]:
    """Gives the folders that would hold the label files of the images in `folders`."""
    return (posixpath.dirname(place) for each in folders for place in _label_places(posixpath.join(each, "any")))


def _label_places(image: str) -> Iterator[str]:
    """By YOLO's rule, the last folder called images has a twin called labels. Windows users may write any case."""
    stem = posixpath.splitext(image)[0]
    if found := re.fullmatch(r"(.*/|)images/(.*)", stem, re.IGNORECASE | re.DOTALL):
        for folder, suffix in (("masks", ".png"), ("labels", ".png"), ("labels", ".txt")):
            yield from (f"{found[1]}{spelt}/{found[2]}{suffix}" for spelt in (folder, folder.title(), folder.upper()))
    yield f"{stem}.txt"
