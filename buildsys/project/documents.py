"""Reads TOML files, finds the line of any key in them, and merges the tables of several."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli

from buildsys.project.problems import Place, Problems
from toolchains.text import PASTING_FAULTS, NotText, read

KeyPath = tuple[str | int, ...]

_STRING = r"""\"\"\"(?:\\.|[^\\])*?\"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'"""
_TOKEN = re.compile(rf"""{_STRING}|#[^\n]*|[\n=,\[\]{{}}]|[^\s=,\[\]{{}}#"']+""", re.DOTALL)
_BARE = re.compile(r"[\w-]+")


def key_lines(text: str) -> dict[KeyPath, int]:
    """The text must be valid TOML. The parser tells no lines. A key that stands on several lines gets its first."""
    found: dict[KeyPath, int] = {}
    for path, line in _keys(text):
        for length in range(1, len(path) + 1):
            found.setdefault(path[:length], line)
    return found


def _keys(text: str) -> Iterator[tuple[KeyPath, int]]:
    table: KeyPath = ()
    key: KeyPath = ()
    brackets: list[tuple[str, KeyPath]] = []  # These are the open lists and inline tables, each with its key.
    words: list[str] = []
    line, in_value = 1, False
    for token in _TOKEN.findall(text):
        if token == "=":
            key, in_value = (*(brackets[-1][1] if brackets else table), *_parts(words)), True
            yield key, line
        elif token in ("[", "{") and in_value:
            brackets.append((token, brackets[-1][1] if brackets and brackets[-1][0] == "[" else key))
            in_value = token == "["
        elif token in ("]", "}") and brackets:
            brackets.pop()
            in_value = True
        elif token == "]" and words:
            yield (table := _parts(words)), line
        elif token == "," or (token == "\n" and not brackets):
            in_value = bool(brackets) and brackets[-1][0] == "["
        elif not in_value and token[0] not in "#[]\n":
            words.append(token)
            continue
        words.clear()
        line += token.count("\n")


def _parts(words: list[str]) -> KeyPath:
    written = "".join(words)
    if _BARE.fullmatch(written):
        return (written,)
    parts, inner = [], tomli.loads(f"{written} = 0")
    while isinstance(inner, dict):
        ((part, inner),) = inner.items()
        parts.append(part)
    return tuple(parts)


_ABSENT: Any = object()
_MOST_MB = 1
_DEEPEST = 32

# What may be wrong with a line that is not TOML, and the cure.
_HINTS = (
    *PASTING_FAULTS,
    (r'"[^"]*\\', "write paths with /, or between single quotes"),
    (r"=\s*(True|False)\b", "write true and false in lower case"),
    (r"=\s*\[?\s*(?!true\b|false\b)[A-Za-z_./]", "put text between quotes"),
    (r"^\s*[\w-]+\s*:", "write key = value"),
)


def read_text(path: Path, name: str, problems: Problems) -> str | None:
    try:
        return read(path, _MOST_MB)
    except NotText as fault:
        problems.add(Place(name, fault.line), str(fault))
        return None


def _at(value: Any, path: KeyPath) -> Any:
    for key in path:
        if not isinstance(value, dict) or key not in value:
            return _ABSENT
        value = value[key]
    return value


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    data: dict[str, Any]

    @cached_property
    def _lines(self) -> dict[KeyPath, int]:
        return key_lines(self.text)

    def line_of(self, path: KeyPath) -> int:
        return self._lines.get(path, 1)


def _is_too_deep(data: dict[str, Any]) -> bool:
    level: list[Any] = [data]
    for _ in range(_DEEPEST + 1):
        inner = (each for holder in level for each in (holder.values() if isinstance(holder, dict) else holder))
        level = [each for each in inner if isinstance(each, dict | list)]
    return bool(level)


def load(path: Path, name: str, problems: Problems) -> Document | None:
    text = read_text(path, name, problems)
    if text is None:
        return None
    try:
        with suppress(RecursionError):
            if not _is_too_deep(data := tomli.loads(text)):
                return Document(name, text, data)
        cause = f"its lists or tables are nested far too deeply: the most is {_DEEPEST} levels"
        problems.add(Place(name), f"{cause}.\nFix: check that it is the file you meant")
        return None
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        hint = next((f"\nFix: {fix}" for pattern, fix in _HINTS if re.search(pattern, line)), "")
        shown = re.sub(r"(?<=://)\S*@", "***@", line.strip())[:200]
        twice = error.msg.startswith(("Cannot overwrite", "Cannot declare"))
        cause = "this is set twice" if twice else error.msg[0].lower() + error.msg[1:]
        problems.add(Place(name, error.lineno), f"not valid TOML: {cause}\n{shown}{hint}")
        return None


@dataclass(frozen=True)
class Layer:
    """One table of a document."""

    document: Document
    prefix: KeyPath = ()

    @property
    def data(self) -> dict[str, Any]:
        table = _at(self.document.data, self.prefix)
        return table if isinstance(table, dict) else {}

    def title(self, path: KeyPath = ()) -> str:
        keys = ".".join(map(str, (*self.prefix, *path)))
        return f"[{keys}]" if keys else ""


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        under = merged.get(key)
        merged[key] = _merge(under if isinstance(under, dict) else {}, value) if isinstance(value, dict) else value
    return merged


@dataclass(frozen=True)
class Layers:
    """Several tables, of which the later ones win. Inner tables merge, and all other values replace."""

    layers: tuple[Layer, ...]

    def __add__(self, over: "Layers") -> "Layers":
        return Layers(self.layers + over.layers)

    def merged(self) -> dict[str, Any]:
        """A fresh copy of every table."""
        result: dict[str, Any] = {}
        for layer in self.layers:
            result = _merge(result, layer.data)
        return result

    def table(self, *path: str) -> "Layers":
        return Layers(tuple(Layer(layer.document, (*layer.prefix, *path)) for layer in self.layers))

    def owner(self, *path: str | int) -> Layer | None:
        """The layer whose value counts."""
        for layer in reversed(self.layers):
            if _at(layer.document.data, (*layer.prefix, *path)) is not _ABSENT:
                return layer
        return None

    def place(self, *path: str | int) -> Place:
        """Where the key is written, or else the nearest table around it."""
        for length in range(len(path), -1, -1):
            if layer := self.owner(*path[:length]):
                return Place(layer.document.name, layer.document.line_of((*layer.prefix, *path[:length])))
        return Place(self.layers[-1].document.name, 1)


def extended(
    document: Document, base_of: Callable[[str, Layers], Document | None], problems: Problems
) -> Layers | None:
    """Lays the document over all those that it extends. `base_of` reports a base that it cannot load."""
    chain: Sequence[Document] = [document]
    while isinstance(name := chain[0].data.get("extends"), str):
        own = Layers((Layer(chain[0]),))
        base = base_of(name, own)
        if base is None:
            return None
        if base.name in [each.name for each in chain]:
            circle = " -> ".join(each.name for each in (*reversed(chain), base))
            problems.add(own.place("extends"), f"extends goes in a circle: {circle}.\nFix: remove one extends")
            return None
        chain = [base, *chain]
    return Layers(tuple(map(Layer, chain)))
