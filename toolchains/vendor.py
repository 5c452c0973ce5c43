"""Finds the vendors. A vendor is a Python package whose folder holds all that is known of that vendor."""

import importlib.util
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple


class Vendor(NamedTuple):
    name: str
    package: str
    folder: Path
    built_in: bool


@cache
def vendors() -> tuple[Vendor, ...]:
    """The built-in ones come first. Nothing of theirs is imported."""
    folders = sorted(path.parent for path in Path(__file__).with_name("vendors").glob("*/__init__.py"))
    found = [Vendor(folder.name, f"toolchains.vendors.{folder.name}", folder, True) for folder in folders]
    for point in sorted(entry_points(group="modelmake.vendors"), key=lambda point: point.name):
        if (spec := importlib.util.find_spec(point.module)) and spec.origin:
            found.append(Vendor(point.name, point.module, Path(spec.origin).parent, False))
    return tuple(found)
