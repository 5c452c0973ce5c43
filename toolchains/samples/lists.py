"""Finds samples through the files that list them: a text file of paths, or a YOLO dataset's YAML."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from toolchains.errors import Mistake
from toolchains.samples import datasets
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection, pick, select, suffix_of

_LIST_MB = 200


def sample_files(root: Path, selection: Selection, suffixes: Collection[str] = SAMPLE_SUFFIXES) -> tuple[str, ...]:
    """Works like `select`, but also follows lists and datasets. A listed file need only exist if it is picked."""
    found: dict[str, str | None] = {}
    for pattern in selection.patterns:
        is_dataset = suffix_of(pattern) in datasets.SUFFIXES and (root / pattern).is_file()
        for each in _dataset(root, pattern, selection) if is_dataset else [pattern]:
            if suffix_of(each) == ".txt" and (root / each).is_file():
                found |= _listed(root, each, suffixes)
            else:
                everything = replace(selection, patterns=(each,), limit=None, holdout=None)
                found |= dict.fromkeys(select(root, everything, suffixes))
    picked = pick(found, selection)
    for path in picked:
        if found[path] and not (root / path).is_file():
            raise Mistake(f'{found[path]}: "{path}" does not exist.\nFix: write its path from the list\'s folder')
    return picked


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, os.path.expanduser(path.replace("\\", "/"))))


def _listed(root: Path, name: str, suffixes: Collection[str]) -> dict[str, str]:
    """Maps each path to the line that names it. All start from the list's folder, or else from the project's."""
    entries = {}
    for number, line in enumerate(datasets.read_text(root, name, _LIST_MB).split("\n"), 1):
        entry = line.strip().strip("\"'")  # Windows copies a path with quotes
        if entry and not entry.startswith("#"):
            if suffix_of(entry) not in suffixes:
                raise Mistake(
                    f'{name}:{number}: "{entry[:100]}" names no sample.\nFix: list one path on each line, and no more'
                )
            entries[entry] = f"{name}:{number}"
    if not entries:
        raise Mistake(f"{name} lists no file.\nFix: list one path on each line")
    folders = (posixpath.dirname(name), "")
    base = next((each for each in folders if (root / _joined(each, min(entries))).is_file()), folders[0])
    return {_joined(base, entry): place for entry, place in entries.items()}


def _dataset(root: Path, name: str, selection: Selection) -> Iterator[str]:
    """Calibration takes the training images if they are here, so that validation is on others."""
    data = datasets.parsed(root, name)
    splits = [selection.split] if selection.split else ["train", "val"] if selection.label == "calibration" else ["val"]
    stated = {split: datasets.texts(name, split, data[split]) for split in splits if data.get(split)}
    if not stated:
        raise Mistake(f'{name} has no "{splits[-1]}".\nFix: give it that key, or set split to one that it has')
    top = "".join(datasets.texts(name, "path", [data.get("path", "")]))
    for entries in stated.values():
        places = [_place(root, name, top, each) for each in entries]
        if all(places):
            yield from map(str, places)
            return
    sought = (f"{split} ({', '.join(entries)[:300]})" for split, entries in stated.items())
    raise Mistake(
        f"{name}: {' and '.join(sought)} cannot be found.\n"
        "Fix: download the dataset, and write its path from the YAML file's folder"
    )


def _place(root: Path, name: str, top: str, entry: str) -> str | None:
    """Tries several bases, since `top` is often another machine's folder, and Roboflow adds a needless ../."""
    here = posixpath.dirname(name)
    bases = (_joined(here, top), _joined("", top), here) if top else (here,)
    forms = (entry, entry.replace("\\", "/").removeprefix("../"))
    return next((path for base in bases for form in forms if (root / (path := _joined(base, form))).exists()), None)
