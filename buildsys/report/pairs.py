"""Finds the variants under two paths, and pairs them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from buildsys.manifest import document
from buildsys.manifest.document import Manifest
from buildsys.project.layout import MANIFEST, REPORTS
from toolchains.errors import Mistake

_KINDS = ("one variant", "a recipe's folder", "a whole build folder")
"""By how deep their manifests lie."""


@dataclass(frozen=True)
class Built:
    name: str
    manifest: Manifest
    board: Manifest | None
    asked: str | None
    """The precision that the recipe asked for, if the folder's name tells."""


class Unreadable(NamedTuple):
    name: str
    why: str


Found = Built | Unreadable


def _load(path: Path) -> Built:
    manifest, board = document.read(path, str(path))
    # A failed build has no tensors to read a precision from, and a folder's name has the one that was asked for.
    folder, target = path.absolute().parent.name, f"{manifest['target']}-"
    asked = folder.removeprefix(target) if folder.startswith(target) else None
    name = ":".join(filter(None, (manifest["recipe"], manifest["target"], asked or manifest["precision"])))
    return Built(name, manifest, board, asked)


def _one_of_several(top: Path, path: Path) -> Found:
    try:
        return _load(path)
    except Mistake as mistake:
        return Unreadable(path.parent.relative_to(top).as_posix(), str(mistake))


def _found(given: str) -> tuple[int, dict[str, Found]]:
    """How deep the manifests lie, and each by its folder's path from there."""
    top = Path(given)
    if not top.exists():
        raise Mistake(f"{given} does not exist.\nFix: name a manifest.json, or a folder in build/")
    if not top.is_dir():
        return 0, {".": _load(top)}
    for depth in range(len(_KINDS)):
        if paths := sorted(top.glob("*/" * depth + MANIFEST)):
            load = partial(_one_of_several, top) if depth else _load
            return depth, {path.parent.relative_to(top).as_posix(): load(path) for path in paths}
    if any((top / name).is_file() for name in REPORTS):  # a run in which nothing was validated
        return len(_KINDS) - 1, {}
    fix = f"name {top / 'build'}" if (top / "build").is_dir() else "name build/ or a folder in it, after `doit`"
    raise Mistake(f"{given} holds no {MANIFEST}.\nFix: {fix}")


def pairs(before: str, after: str) -> list[tuple[Found | None, Found | None]]:
    (old_depth, old), (new_depth, new) = _found(before), _found(after)
    if old_depth != new_depth:
        kinds = f"{before} is {_KINDS[old_depth]}, and {after} is {_KINDS[new_depth]}"
        raise Mistake(f"{kinds}.\nFix: name two of one kind")
    return [(old.get(name), new.get(name)) for name in sorted({*old, *new})]
