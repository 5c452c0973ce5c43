"""Finds the names of a model's classes."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from buildsys.manifest.document import Manifest
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from buildsys.text import counted
from toolchains.driver import Model
from toolchains.errors import Mistake
from toolchains.samples import datasets
from toolchains.samples.classes import class_counts
from toolchains.samples.select import Selection, is_litter, suffix_of

FILE = "labels.txt"
_MOST_MB = 20
_MOST_CLASSES = 1_000_000


def labels_of(plan: Plan, planned: PlannedVariant, manifest: Manifest, exported: Model) -> list[str]:
    """Gives the names from class 0 on, or an empty list if nothing names the classes. Raises Mistake."""
    recipe = plan.recipes[planned.recipe]
    if isinstance(stated := recipe.recipe.labels, str):
        try:
            found = _from_file(plan.root, stated, manifest)
        except Mistake as mistake:
            fix = "" if "Fix:" in str(mistake) else ".\nFix: write its path from the project's folder"
            raise Mistake(f"{recipe.layers.place('labels')}: {mistake}{fix}") from None
    elif stated or exported.labels:
        found = list(stated or exported.labels)
    else:
        selections = filter(None, (planned.variant.validation, planned.variant.calibration))
        found = next((names for each in selections for names in _from_samples(plan, each, manifest) if names), [])
    return [" ".join(unicodedata.normalize("NFC", name).split()) or str(index) for index, name in enumerate(found)]


def _from_file(root: Path, path: str, manifest: Manifest) -> list[str]:
    names = (_from_yaml if suffix_of(path) in datasets.SUFFIXES else _from_lines)(root, path, manifest)
    if not any(names):
        raise Mistake(f"{path} names no class.\nFix: write a name on each line, or names in a YAML file")
    return names


def _from_lines(root: Path, path: str, manifest: Manifest) -> list[str]:
    """A blank line may be spacing, or a class with no name. Only the model's number of classes tells which."""
    lines = [line.strip() for line in datasets.read_text(root, path, _MOST_MB).rstrip().split("\n")]
    named, counts = list(filter(None, lines)), _class_counts(manifest)
    if named == lines or not named or len(named) in counts:
        return named
    if len(lines) in counts:
        return lines
    raise Mistake(
        f"{path}:{lines.index('') + 1}: this line is blank, and may or may not stand for a class.\n"
        "Fix: remove the blank lines, or write a name on each"
    )


def _from_yaml(root: Path, path: str, manifest: Manifest) -> list[str]:
    names = datasets.parsed(root, path).get("names", [])
    if isinstance(names, dict):
        return _by_number(path, names, manifest)
    if not isinstance(names, str) or suffix_of(names) not in (".names", ".txt"):
        return datasets.texts(path, "names", names)
    places = [
        posixpath.normpath(posixpath.join(top, names.replace("\\", "/"))) for top in (posixpath.dirname(path), "")
    ]
    if not (file := next((each for each in places if (root / each).is_file()), None)):
        raise Mistake(
            f'{path}: names is the file "{names}", which does not exist.\nFix: put it there, or list the names'
        )
    return _from_lines(root, file, manifest)


def _by_number(path: str, names: Mapping[str, Any], manifest: Manifest) -> list[str]:
    """A class that is left out has no name."""
    for key in names:
        if not re.fullmatch(r"[0-9]{1,9}", key) or int(key) >= _MOST_CLASSES:
            raise Mistake(
                f'{path}: "{key[:50]}" in names is no class number below {_MOST_CLASSES:,}.\nFix: write "0: NAME"'
            )
    known = dict(zip(map(int, names), datasets.texts(path, "names", list(names.values())), strict=True))
    found, counts = [known.get(index, "") for index in range(max(known, default=-1) + 1)], _class_counts(manifest)
    if known and 0 not in known and len(found) not in counts:
        raise Mistake(
            f"{path}: names start at {min(known)}, and a model's classes start at 0.\n"
            'Fix: number them from 0; or add "0: background", if the model has that class'
        )
    return found


def _from_samples(plan: Plan, selection: Selection, manifest: Manifest) -> Iterator[list[str]]:
    yield list(selection.classes)
    files = (
        each for each in selection.patterns if suffix_of(each) in datasets.SUFFIXES and (plan.root / each).is_file()
    )
    yield from (_from_yaml(plan.root, each, manifest) for each in files)
    if plan.settings.private_samples or not manifest.metrics.get("labelled_samples"):
        return  # A folder's name is part of a sample's name, and may be a person's.
    tops = (plan.root / each for each in selection.patterns if (plan.root / each).is_dir())
    folders = {unicodedata.normalize("NFC", each.name) for top in tops for each in os.scandir(top) if each.is_dir()}
    names = sorted(name for name in folders if not is_litter(name, hidden=False))
    if manifest.task == "classification" and len(names) in _class_counts(manifest) and not all(map(str.isdigit, names)):
        yield names


def _class_counts(manifest: Manifest) -> list[int]:
    """How many classes the model may have. Without a task, any output that is a vector may be their scores."""
    if manifest.classes:
        return [manifest.classes]
    return (
        class_counts([size or 1 for size in each.shape or ()] for each in manifest.outputs)
        if manifest.task in (None, "classification")
        else []
    )


def misfit(labels: Sequence[str], manifest: Manifest) -> str | None:
    """Says why those labels cannot be the classifier's, if they cannot."""
    counts = _class_counts(manifest) if manifest.task == "classification" else []
    if not labels or not counts or len(labels) in counts:
        return None
    hint = '; such a model often has "background" first' * (counts[0] == len(labels) + 1)
    return (
        f"{FILE} is left out: it has {counted(len(labels), 'name')}, and the model has {counts[0]} classes.\n"
        f"Fix: set labels in the recipe, with one name for each class{hint}"
    )
