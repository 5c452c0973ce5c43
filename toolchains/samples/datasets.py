"""Finds samples through the files that list them: a text file of paths, or a YOLO dataset's YAML."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from toolchains import text
from toolchains.errors import Mistake, brief
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection, pick, select, suffix_of

SUFFIXES = (".yaml", ".yml")
_MOST_MB, _MOST_VALUES, _DEEPEST = 5, 1_000_000, 32


def read_text(root: Path, name: str, most_mb: int) -> str:
    try:
        return text.read(root / name, most_mb)
    except text.NotText as fault:
        raise Mistake(f"{name}{f':{fault.line}' if fault.line else ''}: {fault}") from None


def parsed(root: Path, name: str) -> dict[str, Any]:
    """Reads the file without converting types, so every value is a string, a list or a mapping."""
    import yaml  # The import is here so that a project with no such file does not wait for it.

    source, loader = read_text(root, name, _MOST_MB), getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        _check_size(name, yaml.parse(source, loader))
        data = yaml.load(source, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or brief(error)
        fix = "write paths with /" if "escape" in cause else "indent with spaces, and put a space after each colon"
        near = source.split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
        fix = next((cure for fault, cure in text.PASTING_FAULTS for line in near if re.search(fault, line)), fix)
        if "nesting" in cause or "recursive" in cause:
            raise _too_large(name, mark.line if mark else 0) from None
        raise Mistake(f"{name}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {cause}.\nFix: {fix}") from None
    if not isinstance(data, dict):
        raise Mistake(f'{name} is not a YOLO dataset.\nFix: give it the keys "train" and "val"')
    return data


def texts(name: str, key: str, value: Any) -> list[str]:
    """Gives a key's value as a list. The file may have one string there, or a list of them."""
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise Mistake(f'{name}: "{key}" holds a list or a mapping where text belongs.\nFix: put that text in quotes')
    return values


def _check_size(name: str, events: Any) -> None:
    """Counts the values before the document is built, since a few aliases of aliases can stand for billions."""
    import yaml

    total, sizes = 0, dict[Any, int]()
    opened: list[tuple[Any, int]] = []  # each open collection's anchor, and the total at its start
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > _MOST_VALUES or len(opened) > _DEEPEST:
            raise _too_large(name, event.start_mark.line)


def _too_large(name: str, line: int) -> Mistake:
    return Mistake(
        f"{name}:{line + 1}: with its aliases written out, it has over {_MOST_VALUES:,} values or is nested over "
        f"{_DEEPEST} levels deep.\nFix: check that it is the file you meant"
    )


_LIST_MB = 200


def sample_files(root: Path, selection: Selection, suffixes: Collection[str] = SAMPLE_SUFFIXES) -> tuple[str, ...]:
    """Works like `select`, but also follows lists and datasets. A listed file need only exist if it is picked."""
    found: dict[str, str | None] = {}
    for pattern in selection.patterns:
        is_dataset = suffix_of(pattern) in SUFFIXES and (root / pattern).is_file()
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
    for number, line in enumerate(read_text(root, name, _LIST_MB).split("\n"), 1):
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
    data = parsed(root, name)
    splits = [selection.split] if selection.split else ["train", "val"] if selection.label == "calibration" else ["val"]
    stated = {split: texts(name, split, data[split]) for split in splits if data.get(split)}
    if not stated:
        raise Mistake(f'{name} has no "{splits[-1]}".\nFix: give it that key, or set split to one that it has')
    top = "".join(texts(name, "path", [data.get("path", "")]))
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
