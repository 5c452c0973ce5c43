"""Reads and writes `modelmake.lock`, which identifies what a project uses but does not hold. It gives every machine the
same keys."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from buildsys.project import documents
from buildsys.project.documents import Layer, Layers
from buildsys.project.problems import Problems
from cache import atomic
from cache.locks import locked
from toolchains.driver import Origin
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.shapes import toml_key

FILE = "modelmake.lock"
FORMAT = 1

Pin = Mapping[str, str | int]
Lock = Mapping[str, Mapping[str, Pin]]
"""The pins, by kind and then by name."""

_IDENTITY = {"sdk": "digest", "hub": "revision", "url": "digest"}
_REPAIR = f"Fix: restore {FILE} from version control, or delete it and run `modelmake lock`"


class Unlocked(Mistake):
    """The lock lacks something. A build then pins it, and goes on."""

    def __init__(self, kind: str, name: str, what: Origin | Environment) -> None:
        super().__init__(f"{FILE} lacks {name}.\nFix: run `modelmake lock`")
        self.kind, self.name, self.what = kind, name, what


def may_move(origin: Origin) -> bool:
    """Whether the source's name may stand for other bytes tomorrow, so that it must be locked."""
    return origin.kind == "url" or (origin.kind == "hub" and not re.fullmatch(r"[0-9a-f]{40}", origin.revision or ""))


def hub_key(origin: Origin) -> str:
    return origin.name if origin.revision in (None, "main") else f"{origin.name}@{origin.revision}"


def requirements_key(environment: Environment) -> str:
    return f"{environment.name} + {' '.join(environment.extra)}"


def load(root: Path, problems: Problems) -> Lock:
    document = documents.load(root / FILE, FILE, problems) if os.path.lexists(root / FILE) else None
    if not document:
        return {}
    place, lock = Layers((Layer(document),)).place, dict(document.data)
    version = lock.pop("format", None)
    if version != FORMAT:
        later = type(version) is int and version > FORMAT
        message = "a later modelmake wrote this.\nFix: upgrade" if later else f"it lacks format = {FORMAT}.\n{_REPAIR}"
        problems.add(place("format"), message)
        return {}
    for kind, pins in lock.items():
        for name, pin in pins.items() if isinstance(pins, dict) else [(kind, None)]:
            if not _is_pin(kind, pin):
                problems.add(place(kind, name), f'"{name}" is not a locked entry.\n{_REPAIR}')
                return {}
    return lock


def _is_pin(kind: str, pin: object) -> bool:
    if not isinstance(pin, dict) or not all(type(value) in (str, int) for value in pin.values()):
        return False
    if kind == "requirements":
        return isinstance(pin.get("packages"), str)
    return kind not in _IDENTITY or bool(pin.get(_IDENTITY[kind]))


def encode(lock: Lock) -> bytes:
    """The entries are sorted, and each has a paragraph of its own, so that changes to two of them merge."""
    paragraphs = [f"# Written by modelmake. Commit it; `modelmake lock` updates it.\nformat = {FORMAT}"]
    for kind, pins in sorted(lock.items()):
        for name, pin in sorted(pins.items()):
            lines = (f"{toml_key(key)} = {json.dumps(value, ensure_ascii=False)}" for key, value in sorted(pin.items()))
            paragraphs.append("\n".join([f"[{toml_key(kind)}.{toml_key(name)}]", *lines]))
    return "\n\n".join(paragraphs).encode() + b"\n"


def update(root: Path, guard: Path, entries: Lock, replace: bool) -> None:
    """Keeps every other entry, also one that another run has just added."""
    with locked(guard):
        problems = Problems()
        lock = load(root, problems)
        problems.raise_any()
        new = dict(lock)
        for kind, pins in entries.items():
            old = lock.get(kind, {})
            new |= {kind: {**old, **pins} if replace else {**pins, **old}} if pins else {}
        if new != lock:
            atomic.write(root / FILE, encode(new))
