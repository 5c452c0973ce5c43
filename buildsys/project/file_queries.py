"""Answers what a build asks about the disk, other than a file's bytes. Each is asked once in a run, so all stages
agree."""

import os
import posixpath
import shutil
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cache.digest import Digest, digest_json
from toolchains.errors import Mistake
from toolchains.samples.classes import label_folders
from toolchains.samples.datasets import sample_files
from toolchains.samples.holdout import Holdout
from toolchains.samples.select import Selection, select

Hash = Callable[[str], Digest | None]
"""Gives the digest of a path in the project, or None if it cannot be read."""


class WhichFiles(NamedTuple):
    """Which files does a selection pick?"""

    label: str
    patterns: tuple[str, ...]
    limit: int | None
    hidden: bool
    split: str | None
    holdout: tuple[bool, bool] | None
    suffixes: tuple[str, ...]

    @classmethod
    def of(cls, selection: Selection, suffixes: Collection[str] | None) -> "WhichFiles":
        picking = (selection.label, selection.patterns, selection.limit, selection.hidden, selection.split)
        return cls(*picking, selection.holdout, tuple(suffixes or ()))


class Found(NamedTuple):
    paths: tuple[str, ...]
    beside: dict[str, list[str]]
    """What is in each folder that could hold their labels."""


Query = WhichFiles | str
"""A query that is a text asks which program that name or path runs."""


def listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _with_kinds(folder: Path) -> list[str]:
    """A link to nothing is left out, so that it counts as new when its target comes."""
    try:
        with os.scandir(folder) as entries:
            return sorted(each.name + "/" * each.is_dir() for each in entries if each.is_dir() or each.is_file())
    except OSError:
        return listing(folder)


def recipe_files(root: Path) -> list[str]:
    try:
        return list(select(root, Selection("recipes", ("recipes",)), (".toml",)))
    except Mistake:
        return []


def recipe_name(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def from_json(query: Any) -> Query:
    return (
        query
        if isinstance(query, str)
        else WhichFiles._make(tuple(each) if type(each) is list else each for each in query)
    )


class FileQueries:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.found = cache(self._found)
        self.which = cache(shutil.which)

    def answer(self, query: Query, hashed: Hash) -> str | None:
        """The answer covers the bytes of the files that are picked. Raises Mistake."""
        if isinstance(query, str):
            return self.which(query)
        found = self.found(query)
        return digest_json([*found, list(map(hashed, found.paths))])

    def _found(self, query: WhichFiles) -> Found:
        selection = Selection(*query[:-2], holdout=Holdout(*query.holdout) if query.holdout else None)
        if not query.suffixes:
            return Found(select(self._root, selection), {})
        paths = sample_files(self._root, selection, query.suffixes)
        folders: Iterable[str] = {*query.patterns, *label_folders(set(map(posixpath.dirname, paths)))}
        return Found(paths, {folder: _with_kinds(self._root / folder) for folder in folders})
