"""Finds the variants under two paths, and pairs them."""

from dataclasses import dataclass
from pathlib import Path

from buildsys.console import reports
from buildsys.engine.manifest import FILE
from buildsys.results import stored
from buildsys.results.stored import Manifest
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


def _load(path: Path) -> Built:
    manifest, board = stored.read(path, str(path))
    # A failed build has no tensors to read a precision from, and a folder's name has the one that was asked for.
    folder, target = path.absolute().parent.name, f"{manifest['target']}-"
    asked = folder.removeprefix(target) if folder.startswith(target) else None
    name = ":".join(filter(None, (manifest["recipe"], manifest["target"], asked or manifest["precision"])))
    return Built(name, manifest, board, asked)


def _found(given: str) -> tuple[int, dict[str, Built]]:
    """How deep the manifests lie, and each by its folder's path from there."""
    top = Path(given)
    if not top.exists():
        raise Mistake(f"{given} does not exist.\nFix: name a manifest.json, or a folder in build/")
    if not top.is_dir():
        return 0, {".": _load(top)}
    for depth in range(len(_KINDS)):
        if paths := sorted(top.glob("*/" * depth + FILE)):
            return depth, {path.parent.relative_to(top).as_posix(): _load(path) for path in paths}
    if any((top / Path(name).name).is_file() for name in reports.FILES):  # a run in which nothing was validated
        return len(_KINDS) - 1, {}
    fix = f"name {top / 'build'}" if (top / "build").is_dir() else "name build/ or a folder in it, after `doit`"
    raise Mistake(f"{given} holds no {FILE}.\nFix: {fix}")


def pairs(before: str, after: str) -> list[tuple[Built | None, Built | None]]:
    (old_depth, old), (new_depth, new) = _found(before), _found(after)
    if old_depth != new_depth:
        kinds = f"{before} is {_KINDS[old_depth]}, and {after} is {_KINDS[new_depth]}"
        raise Mistake(f"{kinds}.\nFix: name two of one kind")
    return [(old.get(name), new.get(name)) for name in sorted({*old, *new})]
