"""Reads the YAML file of a YOLO dataset."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from toolchains import text
from toolchains.errors import Mistake, brief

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
