"""Puts a trial's settings into the recipe, and keeps the rest of the file as it is."""

from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomli
import tomlkit
from tomlkit.items import InlineTable

from buildsys.project.changes import Changes
from buildsys.project.plan import PlannedRecipe
from buildsys.project.variants import PlannedVariant
from cache import atomic
from toolchains import text
from toolchains.errors import Mistake

Edits = Mapping[tuple[str, ...], Any]
"""Values by the paths of their keys."""


def edits(recipe: PlannedRecipe, planned: PlannedVariant, changes: Changes) -> Edits:
    """Places the changes where they reach this target and no other."""
    target = planned.variant.target
    siblings = [each.variant.precision for each in recipe.variants if each.variant.target == target]
    found = {}
    for name, value in changes.items():
        path = tuple(name.split("."))
        if name == "precision" and len(siblings) > 1:
            value = list(dict.fromkeys(value if each == planned.variant.precision else each for each in siblings))
        apart = len(siblings) < len(recipe.variants) or recipe.layers.owner("target", target, *path)
        found[("target", target, *path) if apart else path] = value
    return found


def lines(changed: Edits) -> str:
    return _edited("", dict(sorted(changed.items(), key=lambda edit: len(edit[0])))).strip()


def _edited(source: str, changed: Edits) -> str:
    document = tomlkit.parse(source)
    for path, value in changed.items():
        table: MutableMapping[str, Any] = document
        for depth, key in enumerate(path[:-1]):
            if key not in table:
                inner = depth < len(path) - 2
                table[key] = tomlkit.inline_table() if isinstance(table, InlineTable) else tomlkit.table(inner or None)
            table = table[key]
        table[path[-1]] = value
    return tomlkit.dumps(document)


def write(file: Path, changed: Edits) -> None:
    raw, before = file.read_bytes(), text.read(file, 1)
    wanted = tomli.loads(before)
    for path, value in changed.items():
        table = wanted
        for key in path[:-1]:
            table = table.setdefault(key, {})
        table[path[-1]] = value
    try:
        after = _edited(before, changed)
        right = tomli.loads(after) == wanted
    except (ValueError, tomlkit.exceptions.TOMLKitError):
        right = False
    if not right:
        raise Mistake(
            f"{file.name} is laid out in a way that cannot be edited safely.\nFix: add the lines above by hand"
        )
    saved, encoding = text.decode(raw)
    mark = raw.removesuffix(saved.encode(encoding))
    ending, mode = "\r\n" if "\r\n" in saved else "\n", file.stat().st_mode
    atomic.write(file := file.resolve(), mark + after.replace("\n", ending).encode(encoding))
    file.chmod(mode)
